"""Static timing analysis: the latest arrival at each net, and the slowest path to each end."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from statistics import mode
from typing import Any, NamedTuple

from ..netlist import Bit
from ..toolchain import ToolError
from . import delays
from .netlist import Arc, Cell

Causes = dict[str, float]
"""Nanoseconds, by what they are spent on."""

# What the delay through a cell, and of the net that leaves it, is put down to.
_CAUSES = {"CARRY": "carry chain", "DSP": "DSP", "BRAM": "RAM output", "URAM": "RAM output"}
_LOGIC = "LUT depth"
_CASCADE = "URAM cascade"


class Arrival(NamedTuple):
    """The last step of the slowest path to a net or an end point."""

    time: float
    cell: Cell
    spent: Causes
    """In this step alone."""
    before: "Arrival | None" = None

    def steps(self) -> list["Arrival"]:
        found = [self]
        while before := found[-1].before:
            found.append(before)
        return found[::-1]

    def describe(self) -> dict[str, Any]:
        steps = self.steps()
        start, *between, end = (step.cell for step in steps)
        causes: Causes = defaultdict(float)
        for step in steps:
            for cause, delay in step.spent.items():
                causes[cause] += delay
        largest_first = sorted(causes.items(), key=lambda item: -item[1])
        return {
            "ns": round(self.time, 2),
            "from": f"{start.name} ({start.kind})",
            "to": f"{end.name} ({end.kind})",
            "through": dict(Counter(cell.kind for cell in between)),
            "causes": {cause: round(ns, 2) for cause, ns in largest_first if ns > 0.005},
        }


def slowest_paths(cells: list[Cell]) -> list[Arrival]:
    """One for each clocked pin that a path reaches, with its setup time. The slowest is first."""
    return sorted(_Analysis(cells).end_points(), key=lambda end: -end.time)


class _Analysis:
    def __init__(self, cells: list[Cell]) -> None:
        self._cells = cells
        self._chains = _uram_chains(cells)
        self._loads: Counter[Bit] = Counter()
        self._height: dict[Bit, float] = defaultdict(float)
        """Of all the RAMs and DSPs that a net feeds. It reaches only the first URAM of a chain."""
        for cell in cells:
            nets = [net for nets in cell.inputs.values() for net in nets]
            self._loads.update(nets)
            if cell.kind in delays.HEIGHT:
                for net in set(nets):
                    self._height[net] += delays.HEIGHT[cell.kind] / self._chain(cell)
        self._arrivals: dict[Bit, Arrival] = {}
        self._propagate()

    def end_points(self) -> Iterator[Arrival]:
        for cell in self._cells:
            cause = "clock" if cell.kind == "FF" else "RAM input"
            for pin, nets in cell.inputs.items():
                if (setup := cell.setup(pin)) is not None:
                    timed = (net for net in nets if net in self._arrivals)
                    yield from (self._step(cell, Arc(pin, net, setup), cause) for net in timed)

    def _chain(self, cell: Cell) -> int:
        return self._chains.get(cell.name, 1)

    def _propagate(self) -> None:
        drivers = {
            net: (cell, list(cell.arcs(pin, index)))
            for cell in self._cells
            for pin, nets in cell.outputs.items()
            for index, net in enumerate(nets)
            if self._loads[net]
        }
        sources = {
            net: [arc.net for arc in arcs if arc.net in drivers]
            for net, (_, arcs) in drivers.items()
        }
        try:
            order = list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            cell = drivers[error.args[1][0]][0]
            raise ToolError(f"a combinational loop runs through {cell.name}") from None
        for net in order:
            cell, arcs = drivers[net]
            cause = _CAUSES.get(cell.kind, _LOGIC)
            found = [self._step(cell, arc, cause) for arc in arcs if arc.net in self._arrivals]
            if launch := self._launch(cell):
                found.append(Arrival(sum(launch.values()), cell, launch))
            if found:
                self._arrivals[net] = max(found, key=lambda arrival: arrival.time)

    def _launch(self, cell: Cell) -> Causes:
        """From the clock to a cell's output. Empty if the cell has no clock."""
        if cell.kind not in delays.RAM_OUT:
            out = {"FF": delays.FF_OUT, "LUTRAM": delays.LUTRAM_OUT}.get(cell.kind)
            return {"clock": delays.CLOCK + out} if out else {}
        spent = {"clock": delays.CLOCK, "RAM output": delays.RAM_OUT[cell.kind]}
        if (urams := self._chain(cell)) > 1:
            # The chain replaces the multiplexer that Yosys has made, in which a LUT picks one of 4.
            levels = math.ceil(math.log2(urams) / 2)
            multiplexer = levels * (delays.LUT + delays.NET * delays.WIRES)
            chain = delays.CASCADE_ENDS + (urams - 2) * delays.CASCADE_OUT_HOP
            spent[_CASCADE] = chain - multiplexer
        return spent

    def _step(self, cell: Cell, arc: Arc, cause: str) -> Arrival:
        """Along a net to one pin of a cell, and then the arc's delay."""
        before, delay = self._arrivals[arc.net], arc.delay
        source, pin = before.cell.kind, (cell.kind, arc.pin)
        spent: Causes = {}
        if _stays_in_slice(source, pin, self._loads[arc.net]):
            delay += delays.NET_IN_SLICE
        elif (source, pin) != ("CARRY", ("CARRY", "CI")):  # A chain has wires of its own.
            spent = self._routed(arc.net, source, cell.kind)
            if pin == ("CARRY", "S"):  # The only way to this pin is through a LUT.
                delay += delays.LUT
        spent[cause] = spent.get(cause, 0) + delay
        if hops := self._chain(cell) - 1:
            spent[_CASCADE] = hops * delays.CASCADE_IN_HOP
        return Arrival(before.time + sum(spent.values()), cell, spent, before)

    def _routed(self, net: Bit, source: str, sink: str) -> Causes:
        leaving = delays.NET + delays.NET_TO_BLOCK * math.sqrt(delays.HEIGHT.get(source, 0))
        fan_out = delays.NET_PER_DOUBLING * math.log2(self._loads[net])
        if sink in delays.HEIGHT:
            fan_out += delays.NET_TO_BLOCK * math.sqrt(self._height[net])
        cause = _CAUSES.get(source, _LOGIC)
        return {cause: leaving * delays.WIRES, "fan-out": fan_out * delays.WIRES}


def _stays_in_slice(source: str, sink: tuple[str, str], loads: int) -> bool:
    """`sink` is the kind of a cell, and its pin."""
    if sink == ("CARRY", "S"):
        return source == "LUT"
    if sink == ("FF", "D"):
        return source in ("LUT", "MUXF", "CARRY") and loads == 1
    return sink[0] == "MUXF" and sink[1] != "S" and source in ("LUT", "MUXF")


def _uram_chains(cells: list[Cell]) -> dict[str, int]:
    """How many URAMs deep each memory is. Vivado may chain them, with no register between.

    That is the number of them to which a written bit goes.
    """
    written: dict[str, Counter[Bit]] = defaultdict(Counter)
    for cell in cells:
        if cell.kind == "URAM":
            written[cell.name].update(cell.inputs["DIN_A"] + cell.inputs["DIN_B"])
    return {name: mode(nets.values()) for name, nets in written.items()}
