"""A proof, and its three runs: on the RTL, for cover traces, and on the RTL with a fault."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from amaranth.hdl import Fragment

from openrdma.abi.config import NicConfig
from openrdma_flow import export, sby

from .harness import Harness

ROOT = Path(__file__).parents[2]
RTL = ROOT / "rtl" / "openrdma_rtl"
TINY = NicConfig(qps=4, contexts=16, regions=4, pages=16, tokens=64, window_packets=256, flags=4)
SECONDS = 300
"""Each run's limit, with room for a busy machine."""

# No `opt`: it would take a table that nothing writes for undefined, and not for constant.
_PREPARE = """hierarchy -top proof
proc
flatten
chtype -map assert $assert
chtype -map assume $assume
setattr -unset init w:*
chformal -assert -remove {unchecked}
opt_clean
memory_collect
memory_map -formal
opt_expr -keepdc
opt_clean
wreduce -keepdc
splitcells
opt_clean"""


class Edit(NamedTuple):
    """A change to a copy of one source file, whose path is from `rtl/openrdma_rtl`."""

    file: str
    old: str
    new: str


class Fault(NamedTuple):
    edit: Edit
    breaks: str
    """The promise that must notice."""


@dataclass(frozen=True)
class Proof:
    """`induction` is the depth of k-induction; without it, PDR finds the invariants itself.

    `depth` is enough cycles to reach each cover and each fault. `sizes` shrink constants.
    """

    harness: Callable
    faults: tuple[Fault, ...]
    depth: int
    induction: int = 0
    sizes: tuple[Edit, ...] = ()

    @property
    def name(self):
        return self.harness.__name__

    @property
    def _last_cycle(self):
        """To find a trace is easy. To rule out each shorter one first is not."""
        return range(self.depth - 1, self.depth)

    def prove(self, folder):
        """Yields the verdicts that must all be PASS."""
        design, others = self._design(folder, "design"), "c:cover_*"
        if not self.induction:
            yield _check(design, "pdr", others)
            return
        yield _check(design, "base_case", others, range(self.induction + 1))
        step = self._design(folder, "any_state", step=self.induction)
        yield _check(step, "induction_step", others, range(self.induction + 1))

    def cover(self, folder):
        """Yields each cover's name and verdict. Its negation is asserted, so FAIL gives a trace."""
        design = self._design(folder, "design")
        for name in outline(self.harness).covers:
            yield name, _check(design, name, f"c:* c:{name} %d", self._last_cycle)

    def refute(self, folder, fault):
        """Only the promise is checked, so the trace shows real harm and not a broken lemma."""
        design = self._design(folder, f"without_{fault.breaks}", fault.edit)
        return _check(design, design.stem, f"c:* c:{fault.breaks} %d", self._last_cycle)

    def _design(self, folder, name, *faults, step=0):
        """Elaborates in a process of its own, which imports an edited copy of the RTL."""
        folder.mkdir(parents=True, exist_ok=True)
        design, harness = folder / f"{name}.il", self.harness
        with tempfile.TemporaryDirectory(prefix="openrdma-") as scratch, design.open("w") as out:
            copy = shutil.copytree(RTL, Path(scratch) / RTL.name)
            for edit in (*self.sizes, *faults):
                file = copy / edit.file
                file.write_text(edited(file.read_text("utf-8"), edit), "utf-8")
            command = [sys.executable, "-m", __name__, harness.__module__, self.name, str(step)]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([scratch, str(ROOT)])}
            subprocess.run(command, env=environment, stdout=out, check=True)
        return design


def _check(design, name, unchecked, cycles=None):
    script = _PREPARE.format(unchecked=unchecked)
    return sby.check(design, script, design.with_name(name), cycles=cycles, seconds=SECONDS)


def edited(text, edit):
    if text.count(edit.old) != 1:
        raise LookupError(f"{edit.file} has {edit.old!r} {text.count(edit.old)} times, not once")
    return text.replace(edit.old, edit.new)


def built(describe, step=0):
    harness = Harness(step)
    describe(harness)
    return harness


def outline(describe):
    """A harness to read the names of promises and covers from."""
    harness = built(describe)
    # Amaranth warns of whatever is never elaborated.
    Fragment.get(harness, None)
    return harness


if __name__ == "__main__":
    _, module, name, step = sys.argv
    print(export.rtlil(built(getattr(importlib.import_module(module), name), int(step)), "proof"))
