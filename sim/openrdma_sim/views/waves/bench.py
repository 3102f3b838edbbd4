"""Lays out the waves of a block's bench: each port in a group, and the state machines."""

from itertools import groupby
from pathlib import Path

from openrdma_flow.design import Design

from . import gtkw, names
from .fst import Fst, Scope
from .gtkw import Group, Trace

_SHOWN_CYCLES = 40


def write(path: Path, design: Design, cycle_ps: int, failed_at: int | None) -> None:
    scope = Scope(Fst(path, cycle_ps, end=0), design.top)
    machines = names.states(design.component()).items()
    own = [Trace(scope, name, name) for name in ("clk", "rst")]
    own += [Trace(scope, name, name, texts=texts) for name, texts in machines]
    groups = [Group(design.top, [*own])]
    for port, pins in groupby(design.ports(), lambda pin: pin.path.partition(".")[0]):
        ordered = sorted(pins, key=lambda pin: not pin.path.endswith((".valid", ".ready")))
        labels = {pin.name: pin.path.replace(".payload.", ".") for pin in ordered}
        traces = [Trace(scope, name, label) for name, label in labels.items()]
        groups.append(Group(port, [*traces], closed=port in ("tables", "settings", "counts")))
    span = _SHOWN_CYCLES * cycle_ps
    if failed_at is None:
        gtkw.save(path, groups, {}, (0, scope.changes("clk")[-1][0]))
    else:
        # Just before the edge, the signals have the values that the bench saw.
        start = max(failed_at - span, 0)
        gtkw.save(
            path, groups, {"failure": max(failed_at - 1, 0)}, (start, start + span + span // 8)
        )
