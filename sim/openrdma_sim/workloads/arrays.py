"""A job's memory, and the channels that join it across ranks."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Slots:
    """An array of equal slots. Every rank has its own, zeroed at the start."""

    count: int
    size: int

    def offset(self, index: int) -> int:
        if not 0 <= index < self.count:
            raise IndexError(f"{index} is outside an array of {self.count} {type(self).__name__}")
        return index * self.size


class Flags(Slots):
    """Slots of 32 bits. A flag that another rank signals must have no other writer."""


@dataclass(frozen=True, eq=False)
class Channel:
    """A context for each of `pairs`, from `source` on one rank to the arrays of another."""

    source: Slots
    destination: Slots
    flags: Flags | None
    pairs: tuple[tuple[int, int], ...]
    unit: int
