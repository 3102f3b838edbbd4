"""How long flags take, from the GPU's store to memory, in a space that does not grow with a run."""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import accumulate

from ..world.kernel import US

_DIGITS = 3


class FlagTimes:
    """Of one QP, whose flags land in the order in which their tokens reached the doorbell."""

    def __init__(self) -> None:
        self.watchers: list[Callable[[int, int, int], object]] = []
        """Each gets a flag's time of landing, its packet's number and its latency."""
        self.last_landing: int | None = None
        self.longest = 0
        self.latencies = Counter[int]()
        """Each is cut to its leading digits."""
        self._on_their_way: list[tuple[int, int]] = []

    def stored(self, now: int, arrival: int) -> None:
        heapq.heappush(self._on_their_way, (arrival, now))

    def landed(self, now: int, packet: int) -> None:
        if not self._on_their_way:
            return  # No token asked for it, which is the checkers' to report.
        latency = now - heapq.heappop(self._on_their_way)[1]
        self.last_landing, self.longest = now, max(self.longest, latency)
        self.latencies[latency - latency % 10 ** max(0, len(str(latency)) - _DIGITS)] += 1
        for watcher in self.watchers:
            watcher(now, packet, latency)


def percentiles_us(qps: Iterable[FlagTimes]) -> dict[str, float] | None:
    counts, longest = Counter[int](), 0
    for qp in qps:
        counts.update(qp.latencies)
        longest = max(longest, qp.longest)
    if not counts:
        return None
    latencies = sorted(counts)
    ranks = list(accumulate(counts[latency] for latency in latencies))

    def at(share: float) -> float:
        return latencies[bisect_left(ranks, math.ceil(share * ranks[-1]))] / US

    return {"median": at(0.5), "p99": at(0.99), "max": longest / US}
