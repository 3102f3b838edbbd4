"""Allocators for the NIC's tables and shared RAMs."""

from bisect import bisect
from typing import Generic, TypeVar

from ..errors import CapacityError

T = TypeVar("T")


def log2_ceil(count: int) -> int:
    return max(count - 1, 0).bit_length()


class Slices:
    """Runs of entries in a shared RAM.

    The smallest gap that fits is split and freed neighbours merge, so aligned powers of two
    pack as buddies do, while a run of pages takes no more than its length.
    """

    def __init__(self, setting: str, what: str, size: int) -> None:
        self._setting = setting
        self._what = what
        self._size = size
        self._gaps = [(0, size)] if size else []

    @property
    def free_entries(self) -> int:
        return sum(end - start for start, end in self._gaps)

    def allocate(self, count: int, align: int = 1) -> range:
        fits = [
            (end - start, at)
            for at, (start, end) in enumerate(self._gaps)
            if start + -start % align + count <= end
        ]
        if not fits:
            raise CapacityError(
                self._setting,
                f"no room for {count} {self._what} in a row "
                f"({self.free_entries} of {self._size} are free)",
            )
        _, at = min(fits)
        start, end = self._gaps[at]
        base = start + -start % align
        rest = ((start, base), (base + count, end))
        self._gaps[at : at + 1] = [(low, high) for low, high in rest if low < high]
        return range(base, base + count)

    def allocate_aligned(self, count: int) -> range:
        """At least `count` entries: a power of two, at a multiple of itself."""
        size = 1 << log2_ceil(count)
        return self.allocate(size, size) if count else range(0)

    def free(self, run: range) -> None:
        if not run:
            return
        start, end = run.start, run.stop
        at = bisect(self._gaps, (start, end))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, end))


class Slots(Generic[T]):
    """Who holds each entry of a table."""

    def __init__(self, setting: str, what: str, size: int) -> None:
        self._setting = setting
        self._what = what
        self._size = size
        self._lowest_free = 0
        self.holders: dict[int, T] = {}

    def vacancy(self) -> int:
        """The lowest free index. It stays free until `fill`."""
        while self._lowest_free in self.holders:
            self._lowest_free += 1
        if self._lowest_free >= self._size:
            raise CapacityError(self._setting, f"all {self._size} {self._what} are in use")
        return self._lowest_free

    def fill(self, index: int, holder: T) -> None:
        self.holders[index] = holder

    def free(self, index: int) -> None:
        del self.holders[index]
        self._lowest_free = min(self._lowest_free, index)
