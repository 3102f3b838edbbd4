"""Deadlines for many objects, at no cost for those that have none."""

from collections.abc import Hashable
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


def earliest(*times: int | None) -> int | None:
    first = None
    for time in times:
        if time is not None and (first is None or time < first):
            first = time
    return first


class Timers(Generic[T]):
    """One deadline for each owner. Owners that are due together keep their order."""

    def __init__(self) -> None:
        self._deadlines: dict[T, int] = {}
        self._heap: list[tuple[int, int, T]] = []
        self._order = count()

    def __len__(self) -> int:
        return len(self._deadlines)

    def set(self, owner: T, deadline: int | None) -> None:
        if deadline is None:
            self._deadlines.pop(owner, None)
        elif self._deadlines.get(owner) != deadline:
            self._deadlines[owner] = deadline
            heappush(self._heap, (deadline, next(self._order), owner))

    def next_deadline(self) -> int | None:
        while self._heap:
            deadline, _, owner = self._heap[0]
            if self._deadlines.get(owner) == deadline:
                return deadline
            heappop(self._heap)
        return None

    def pop_due(self, now: int) -> list[T]:
        due = []
        while (deadline := self.next_deadline()) is not None and deadline <= now:
            owner = heappop(self._heap)[2]
            del self._deadlines[owner]
            due.append(owner)
        return due
