"""What the report knows of a run beyond its results: its writes, as columns of integers."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from itertools import accumulate

from .links import LinkSamples


class Kind(IntFlag):
    RESENT = 1
    FLAG = 2
    FIRST = 4
    """The first copy of its packet to arrive intact."""
    DROPPED = 8
    TRIMMED = 16
    CORRUPTED = 32


NOT_ARRIVED = -1


class Table:
    """Its rows lie end to end, so that adding one touches memory in one place."""

    def __init__(self, *names: str) -> None:
        self.names = names
        self._values = array("q")

    def __len__(self) -> int:
        return len(self._values) // len(self.names)

    def __getitem__(self, name: str) -> "array[int]":
        """A copy of a column."""
        return self._values[self.names.index(name) :: len(self.names)]

    def __setitem__(self, name: str, column: "array[int]") -> None:
        self._values[self.names.index(name) :: len(self.names)] = column

    def add(self, *values: int) -> None:
        if len(values) != len(self.names):
            raise ValueError(f"a row has {len(self.names)} values, not {len(values)}")
        self._values.fromlist(list(values))

    def set(self, row: int, name: str, value: int) -> None:
        self._values[row * len(self.names) + self.names.index(name)] = value

    def sort(self) -> None:
        """By time. Frames of different ports start on their wires a little out of order."""
        order = sorted(range(len(self)), key=self["time"].__getitem__)
        if order != list(range(len(self))):
            for name in self.names:
                self[name] = array("q", map(self[name].__getitem__, order))


class FlowTrace:
    """Times are nanoseconds from the end of setting up. `packet` counts PSNs from the first."""

    def __init__(self, first_psn: int) -> None:
        self.first_psn = first_psn
        self.writes = Table("time", "packet", "path", "entropy", "size", "kind", "flight", "depth")
        self.flags = Table("time", "packet", "latency")
        self.windows = Table("time", "size")
        self.health = Table("time", "path", "suspended", "known")
        """Of the EVs seen on a path, how many the driver keeps out of use."""

    def finish(self) -> None:
        self.writes.sort()
        self._find_depths()

    def _find_depths(self) -> None:
        """A packet's depth is how far past the oldest missing one it arrived."""
        time, packet, flight = (self.writes[name] for name in ("time", "packet", "flight"))
        count = max(packet, default=-1) + 1
        rows, arrivals = [-1] * count, [-1] * count
        for row, (sent, number, took) in enumerate(zip(time, packet, flight, strict=True)):
            if took != NOT_ARRIVED and (rows[number] < 0 or sent + took < arrivals[number]):
                rows[number], arrivals[number] = row, sent + took
        all_there = list(accumulate(arrivals, max))
        kind, depth, first = self.writes["kind"], self.writes["depth"], int(Kind.FIRST)
        for number, (row, arrival) in enumerate(zip(rows, arrivals, strict=True)):
            if row >= 0:
                kind[row] |= first
                if arrival < all_there[number]:
                    depth[row] = number - bisect_right(all_there, arrival, 0, number)
        self.writes["kind"], self.writes["depth"] = kind, depth


@dataclass
class Completions:
    """Of the messages of one `[[traffic]]` that were delivered."""

    name: str
    times_us: Sequence[float]
    slowdowns: Sequence[float]


@dataclass
class Trace:
    setup_ps: int
    cycle_ps: int
    ports: int
    paths: int
    """On each plane. A write's `path` is its port times this, plus its path there."""
    link_gbps: float
    flows: list[FlowTrace] = field(default_factory=list)
    full_at: int | None = None
    """When the first write was left out."""
    links: LinkSamples | None = None
    """None if the run is too simple to need the cluster view."""
    completions: list[Completions] = field(default_factory=list)
