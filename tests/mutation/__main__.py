"""Mutation testing: `uv run python -m tests.mutation`."""

import os
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import hypothesis
import pytest
import typer

from openrdma_cli.common import BAD_INPUT, FOUND_FAULT, usage_errors
from openrdma_flow.cache import cached, digest
from openrdma_flow.design import Design
from openrdma_sim.backends import native
from openrdma_sim.model import ModelBackend
from openrdma_sim.signoff.campaigns.parts import MUTATION_JUDGES
from openrdma_sim.signoff.mutation import build
from openrdma_sim.signoff.mutation.record import Record, table, title
from tests.common import ROOT

from .campaign import Campaign
from .files import RESULTS, reasons

GOAL = 0.93
_TESTS = ["tests/system", "tests/rtl"]
_LEFT_OUT = (
    # These need a simulator of their own for the whole NIC, or run none.
    *("cocotb", "export", "smaller"),
    # Icarus cannot read a mutant's switch.
    *("four_state", "known_outputs"),
    # It takes longer than a run may.
    "wide_incast",
)


def main(
    tests: Annotated[list[str] | None, typer.Argument(help="Only these, as for pytest.")] = None,
    seed: Annotated[int, typer.Option(help="Draws the sample.")] = 2612,
    each: Annotated[int, typer.Option(min=1, help="Mutants of each kind.")] = 32,
    results: Annotated[
        Path | None, typer.Option(help="The record to go on from and write, if not the seed's.")
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="MUTANT", help="Run pytest as usual, with this one on.")
    ] = None,
    cpu_seconds: Annotated[int, typer.Option(min=2, help="Limit of one run of a test.")] = 120,
    again: Annotated[bool, typer.Option("--again", help="Judge every mutant anew.")] = False,
):
    """Seed the RTL with generated faults, and see which of them the tests catch.

    Stop it at any time: the same command goes on from there.
    """
    with usage_errors():
        verilog, sample = build.sampled(Design(), seed, each)
        rtl, judges = digest(files=[Design().verilog()]), MUTATION_JUDGES.digest(ROOT)
    if only and only not in [mutant.name for mutant in sample]:
        raise typer.BadParameter(f"the sample has no mutant {only}")

    def mutated(design):
        if not design.block:
            return verilog if design == Design() else pytest.skip("needs another build of the NIC")
        block, present = build.with_mutants(design, sample)
        if _any_on(sample) and not _any_on(present):
            pytest.skip("no mutant that is on is in this block")
        return block

    wanted = " and ".join(f"not {word}" for word in _LEFT_OUT)
    arguments = [*(tests or _TESTS), "-q", "-m", "", "-k", wanted, "-p", "no:cacheprovider"]
    os.environ["COCOTB_MAX_FAILURES"] = "1"
    # Shrinking a failure would only cost time, and a saved one would leak into other runs.
    hypothesis.settings.register_profile(
        "mutation", phases=["explicit", "generate"], database=None, derandomize=True, deadline=None
    )
    hypothesis.settings.load_profile("mutation")
    # Forked runs inherit the built simulator, and need not look it up.
    with (
        patch.object(Design, "verilog", mutated),
        patch.object(native, "build", cache(native.build)),
        patch.object(ModelBackend, "__init__", lambda *_: pytest.skip("the model has no mutants")),
    ):
        with usage_errors():
            native.build(Design(), waves=False, coverage=False)
        if only:
            os.environ[build.variable(only)] = "1"
            raise typer.Exit(pytest.main(arguments))
        file = results or RESULTS / f"seed-{seed}.json"
        record = Record(file, rtl, seed, sample, None if tests else judges)
        passes = cached("mutation", digest(rtl, judges, seed), lambda folder: None) / "passes"
        if again:
            record.revive()
            shutil.rmtree(passes, ignore_errors=True)
        passes.mkdir(exist_ok=True)
        campaign = Campaign(record, passes, cpu_seconds, partial(print, flush=True))
        if pytest.main(arguments, [campaign]):
            raise typer.Exit(BAD_INPUT)
    record.save()
    raise typer.Exit(0 if _report(record, campaign.broken) else FOUND_FAULT)


def _any_on(mutants):
    return any(build.variable(mutant.name) in os.environ for mutant in mutants)


def _report(record, broken):
    """Whether enough are caught, and the others explained."""
    explained = reasons()
    for name in record.alive:
        print(f"{title(name, record.mutants[name])}\n  {explained.get(name, 'NOT EXPLAINED')}")
    for test in broken:
        print(f"Left out, because it does not pass with every mutant off: {test}")
    print(table(record.mutants))
    enough = len(record.alive) <= (1 - GOAL) * len(record.mutants)
    return enough and not broken and explained.keys() >= set(record.alive)


if __name__ == "__main__":
    typer.run(main)
