"""The health of the paths to one destination: a state machine with no I/O and no clock."""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import cycle

from ..abi.wire import Mark
from ..driver.timers import Timers

LONGEST_PROBE_GAP_NS = 500_000
_MISSES_BEFORE_SPARE = 2
_SKIP_FACTOR = 2
"""A slow EV rests for this many times its excess delay."""


class EvState(Enum):
    GOOD = auto()
    SKIP = auto()
    """Slow or congested: it rests for a while. The NIC's own one-pass SKIP is not seen here."""
    ASSUMED_BAD = auto()
    """It lost a packet, and no probe on it has been answered since."""
    DENIED = auto()
    SPARE = auto()


class PathHealth:
    """EVs are named by their index in the list, and `usable` has a bit for each."""

    def __init__(
        self,
        active: Iterable[int],
        spares: Iterable[int],
        floor: int,
        base_rtt_ns: int,
        probe_gap_ns: int,
    ) -> None:
        self.states = dict.fromkeys(active, EvState.GOOD)
        self.wanted = len(self.states)
        self.usable = sum(1 << ev for ev in self.states)
        self._spares = list(spares)
        self._next_spare = cycle(self._spares)
        self.states |= dict.fromkeys(self._spares, EvState.SPARE)
        self._floor = floor
        self._base_rtt = self._rtt = base_rtt_ns
        self._probe_gap = probe_gap_ns
        self._timers = Timers[int]()
        self._misses: dict[int, int] = {}
        self._slow: dict[int, tuple[int, int]] = {}

    @property
    def deadline(self) -> int | None:
        return self._timers.next_deadline()

    @property
    def settled(self) -> bool:
        """Only probes of paths that have long been dead are left, and they can wait for traffic."""
        return len(self._timers) == sum(n > _MISSES_BEFORE_SPARE for n in self._misses.values())

    def excess_delay(self, ev: int, now: int) -> int:
        """How much longer than the others this path has lately taken."""
        delay, until = self._slow.get(ev, (0, 0))
        return delay if now < until else 0

    def on_rtt(self, rtt_ns: int) -> None:
        """A round trip on some path that works."""
        self._rtt += (max(rtt_ns, self._base_rtt) - self._rtt) // 8

    def suspect(self, ev: int, now: int) -> None:
        if self.states.get(ev) != EvState.GOOD or self.usable.bit_count() <= self._floor:
            return
        if ev in self._spares:
            self._enter(ev, EvState.SPARE)
        else:
            self._enter(ev, EvState.ASSUMED_BAD, until=now)
            self._misses[ev] = 0

    def on_probe_reply(self, ev: int, now: int, rtt_ns: int, mark: int) -> None:
        state = self.states.get(ev)
        if mark == Mark.ALWAYS_SKIP:
            return
        excess = max(0, rtt_ns - self._rtt)
        if state == EvState.ASSUMED_BAD:
            rest = _SKIP_FACTOR * max(excess, self._base_rtt if mark else 0)
            self._slow[ev] = (excess, now + rest + LONGEST_PROBE_GAP_NS)
            if rest:
                self._enter(ev, EvState.SKIP, until=now + min(rest, LONGEST_PROBE_GAP_NS))
            else:
                self._restore(ev)
        elif state == EvState.SPARE and not excess and not mark and self._short:
            self._enter(ev, EvState.GOOD)

    def advance(self, now: int) -> list[int]:
        """Ends the rests that are over, and returns the EVs to probe."""
        probes = []
        for ev in self._timers.pop_due(now):
            if self.states[ev] == EvState.SKIP:
                self._restore(ev)
                continue
            misses = self._misses[ev]
            self._misses[ev] += 1
            gap = min(self._probe_gap << min(misses, 16), LONGEST_PROBE_GAP_NS)
            self._timers.set(ev, now + gap)
            probes.append(ev)
            # A spare may lie on the same dead path, so it too must answer a probe first.
            if misses >= _MISSES_BEFORE_SPARE and self._spares and self._short:
                spare = next(self._next_spare)
                if self.states[spare] == EvState.SPARE:
                    probes.append(spare)
        return probes

    def deny(self, ev: int) -> None:
        self._enter(ev, EvState.DENIED)
        if not self.usable:
            # The NIC would fall back on a port's first EV, denied or not.
            others = (at for at, state in self.states.items() if state != EvState.DENIED)
            self._enter(next(others), EvState.GOOD)

    def allow(self, ev: int) -> None:
        if self.states[ev] != EvState.DENIED:
            return
        if ev in self._spares:
            self._enter(ev, EvState.SPARE)
        else:
            self._restore(ev)

    @property
    def _short(self) -> bool:
        return self.usable.bit_count() < self.wanted

    def _restore(self, ev: int) -> None:
        if not self._short:
            borrowed = [spare for spare in self._spares if self.usable >> spare & 1]
            self._enter(borrowed[0], EvState.SPARE)
        self._enter(ev, EvState.GOOD)

    def _enter(self, ev: int, state: EvState, until: int | None = None) -> None:
        self.states[ev] = state
        self.usable = self.usable & ~(1 << ev) | (state == EvState.GOOD) << ev
        self._misses.pop(ev, None)
        self._timers.set(ev, until)
