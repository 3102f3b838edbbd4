"""Each proof holds, reaches its covers and notices its seeded faults. Traces go to out/formal."""

from pathlib import Path

import pytest

from . import commit, credits, dirty, protection, reorder, streams, table
from .proof import RTL, edited, outline

PROOFS = [
    proof
    for part in (streams, table, credits, dirty, reorder, commit, protection)
    for proof in part.PROOFS
]
FAULTS = [(proof, fault) for proof in PROOFS for fault in proof.faults]

each_proof = pytest.mark.parametrize("proof", PROOFS, ids=lambda proof: proof.name)


def folder(proof):
    return Path("out/formal", proof.name).resolve()


@pytest.mark.slow
@each_proof
def test_it_holds_for_all_time(proof):
    for verdict in proof.prove(folder(proof)):
        assert verdict.status == "PASS", f"{sorted(verdict.failed)}: see {verdict.trace}"


@pytest.mark.signoff
@each_proof
def test_each_cover_has_a_trace(proof):
    verdicts = dict(proof.cover(folder(proof)))
    assert verdicts
    for name, verdict in verdicts.items():
        assert verdict.failed == {name} and verdict.trace.exists(), f"{name}: {verdict.status}"


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("proof", "fault"), FAULTS, ids=[f"{p.name}-{f.breaks}" for p, f in FAULTS]
)
def test_a_seeded_fault_breaks_its_promise(proof, fault):
    assert proof.refute(folder(proof), fault).failed == {fault.breaks}


@each_proof
def test_it_still_fits_the_rtl(proof):
    """Without a solver: the signals that it names exist, and so do the lines that it edits."""
    promises = outline(proof.harness).promises
    assert proof.faults and all(fault.breaks in promises for fault in proof.faults)
    for edit in (*proof.sizes, *(fault.edit for fault in proof.faults)):
        assert edit.new in edited((RTL / edit.file).read_text("utf-8"), edit)
