"""The queue of events, for the world and for the model. Times are picoseconds."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

_Event = tuple[Callable[..., object], tuple[Any, ...]]


class Agenda:
    """Runs events in time order, and those of the same time in the order they were scheduled."""

    def __init__(self) -> None:
        self.now = 0
        # A heap of bare times is much quicker than a heap of whole events.
        self._times: list[int] = []
        self._due: dict[int, list[_Event]] = {}

    def at(self, time: int, action: Callable[..., object], *args: Any) -> None:
        """A time that has passed means now."""
        if time < self.now:
            time = self.now
        if time in self._due:
            self._due[time].append((action, args))
        else:
            self._due[time] = [(action, args)]
            heappush(self._times, time)

    def close(self) -> None:
        """The run is over. Only its twin in `compiled` has anything to free."""

    def run(self, until: int) -> None:
        """If an event raises an exception, those after it stay due."""
        times, due = self._times, self._due
        while times and times[0] <= until:
            self.now = now = heappop(times)
            # What these events schedule for now joins the end of the same list.
            events = iter(due[now])
            try:
                for action, args in events:
                    action(*args)
            except BaseException:
                due[now] = list(events)
                heappush(times, now)
                raise
            del due[now]
        if self.now < until:
            self.now = until
