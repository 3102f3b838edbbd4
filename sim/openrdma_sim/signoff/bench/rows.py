"""A bench's result, and how hard it tries."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Source(StrEnum):
    SIMULATED = "simulated"
    """The RTL."""
    MODELLED = "modelled"
    SYNTHESIZED = "synthesized"
    ESTIMATED = "estimated"
    """From the synthesized netlist and a table of delays."""
    COUNTED = "counted"
    """From the elaborated design, or its Verilog."""
    TIMED = "timed"
    """On this machine's CPU, so not repeatable."""


@dataclass(frozen=True)
class Effort:
    backend: str = "native"
    quick: bool = False
    """Short runs, whose rate is that of the steady state."""

    @property
    def seeds(self) -> range:
        """For a row that depends on chance, which shows their median."""
        return range(1, 2 if self.quick else 6)

    @property
    def source(self) -> Source:
        return Source.MODELLED if self.backend == "model" else Source.SIMULATED


@dataclass(frozen=True)
class Row:
    """`limit`, `must` and `goal` are in the unit of `value`."""

    name: str
    measure: str
    value: float
    unit: str
    source: Source
    limit: float | None = None
    must: float | None = None
    goal: float | None = None
    less_is_better: bool = False
    buses: dict[str, dict[str, float]] = field(default_factory=dict)
    """Where the cycles went."""
    parts: dict[str, float] = field(default_factory=dict)
    """What the value is made of."""
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def share(self) -> float | None:
        if self.limit is None:
            return None
        return self.limit / self.value if self.less_is_better else self.value / self.limit

    @property
    def verdict(self) -> str:
        if self.must is not None and not self.reaches(self.must):
            return "missed"
        if self.goal is not None and self.reaches(self.goal):
            return "goal"
        return "" if self.must is None else "met"

    @property
    def statement(self) -> str:
        return f"{self.name} is {self.value:g} {self.unit}"

    def reaches(self, target: float) -> bool:
        return self.value <= target if self.less_is_better else self.value >= target

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"share": self.share, "verdict": self.verdict}


Bench = Callable[[Effort], list[Row]]
"""Its docstring is its line in `openrdma bench --list`."""
