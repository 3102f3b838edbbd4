"""What the NIC may still be acting on, and what it has yet to show."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

PIPELINE_PS = 10_000_000
"""The longest that a NIC is taken to hold a choice before its ports show it."""


class History(Generic[T]):
    """A setting that may change under traffic."""

    def __init__(self, value: T) -> None:
        self.now = value
        self._ended: list[tuple[int, T]] = []

    def set(self, time: int, value: T) -> None:
        self._ended.append((time, self.now))
        self.now = value

    def since(self, time: int) -> list[T]:
        """Each value that has held since a time, latest first."""
        values = [self.now]
        for ended, value in reversed(self._ended):
            if ended < time:
                break
            values.append(value)
        return values


@dataclass(slots=True)
class Owed(Generic[T]):
    """An output that the model has made and the NIC has not."""

    since: int
    item: T
    optional: bool = False
    """Its ring may have been full."""
