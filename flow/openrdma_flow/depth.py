"""The longest combinational paths of a netlist. A DSP block always counts as a register."""

from collections.abc import Callable, Container
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from .netlist import Bit, Cell, Netlist
from .toolchain import ToolError

_LOGIC = {"LUT", "carry chain", "multiplexer"}
_LOOKUPS = {"LUT RAM", "shift register"}
_LEVELS = {"LUT", *_LOOKUPS}


class Route(NamedTuple):
    luts: int
    carries: int
    start: Cell
    end: Cell

    @property
    def owner(self) -> str:
        return self.end.owner

    def describe(self) -> dict[str, Any]:
        ends = {"from": self.start.label, "to": self.end.label}
        return {"luts": self.luts, "carries": self.carries, **ends}


Score = Callable[[Route], tuple[int, int]]


def survey(netlist: Netlist) -> dict[str, list[Route]]:
    """For each kind of path, the worst one to each end point, worst first."""

    def by_luts(route: Route) -> tuple[int, int]:
        return route.luts, route.carries

    def by_carries(route: Route) -> tuple[int, int]:
        return route.carries, route.luts

    runs, whole = _Graph(netlist, {"LUT"}), _Graph(netlist, _LOGIC | _LOOKUPS)
    return {
        "lut_runs": runs.longest(by_luts),
        "whole": whole.longest(by_luts),
        "carry_chains": [route for route in whole.longest(by_carries) if route.carries],
        "ram_outputs": whole.longest(by_luts, starts={"block RAM", "UltraRAM"}),
    }


class _Graph:
    """Paths pass through the kinds of cell in `through`, and start and end at all others."""

    def __init__(self, netlist: Netlist, through: set[str]) -> None:
        self._netlist, self._through = netlist, through
        self._sources = {
            bit: [b for b in _sources(cell, port, index) if b in netlist.drivers]
            for bit, (cell, port, index) in netlist.drivers.items()
            if cell.kind in through
        }
        try:
            self._order = list(TopologicalSorter(self._sources).static_order())
        except CycleError as error:
            cell = netlist.drivers[error.args[1][0]][0]
            raise ToolError(f"a combinational loop runs through a {cell.label}") from None

    def longest(self, score: Score, starts: Container[str] | None = None) -> list[Route]:
        routes = {
            bit: Route(0, 0, cell, cell)
            for bit, (cell, _, _) in self._netlist.drivers.items()
            if cell.kind not in self._through & _LOGIC and (starts is None or cell.kind in starts)
        }
        for bit in self._order:
            if arriving := [routes[b] for b in self._sources.get(bit, ()) if b in routes]:
                cell = self._netlist.drivers[bit][0]
                luts, carries, start, _ = max(arriving, key=score)
                luts, carries = (
                    luts + (cell.kind in _LEVELS),
                    carries + (cell.kind == "carry chain"),
                )
                routes[bit] = Route(luts, carries, start, cell)
        worst: dict[str, Route] = {}
        for cell in self._netlist.cells:
            if cell.kind not in self._through & _LOGIC:
                found = [routes[b] for bits in cell.inputs.values() for b in bits if b in routes]
                found += [worst[cell.label]] if cell.label in worst else []
                if found:
                    worst[cell.label] = max(found, key=score)._replace(end=cell)
        return sorted(worst.values(), key=score, reverse=True)


def _sources(cell: Cell, port: str, index: int) -> list[Bit]:
    """The inputs that reach one output without a clock edge."""
    pins = cell.inputs
    if cell.kind == "carry chain":
        carried = pins.get("CI", []) + pins.get("CYINIT", [])
        return carried + pins["S"][: index + 1] + pins["DI"][: index + (port == "CO")]
    prefix = ""
    if cell.kind in _LOOKUPS:
        prefix = {"DPO": "DPRA", **{f"DO{n}": f"ADDR{n}" for n in "ABCDEFGH"}}.get(port, "A")
    return [bit for name, bits in pins.items() if name.startswith(prefix) for bit in bits]
