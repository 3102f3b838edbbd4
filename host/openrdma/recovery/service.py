"""The recovery loop: reads reports, runs each QP that has news or a deadline, and sleeps."""

import math
from collections import deque
from contextlib import ExitStack

from ..abi.causes import Cause
from ..abi.records import EventKind
from ..abi.tables import QP_STOP
from ..driver.control import Control
from ..driver.rings import EventRing
from ..driver.settings import Settings
from ..driver.timers import Timers, earliest
from ..driver.tuning import PROGRESS_INTERVAL_NS, Tuning, nominal_size
from ..paths.profiles import Profile
from .progress import ProgressArray
from .requester import Record, Requester, StopQp
from .rounds import RoundClock

_STRAYS_KEPT = 1024


class RecoveryService:
    def __init__(
        self, control: Control, settings: Settings, tuning: Tuning, cleanup: ExitStack
    ) -> None:
        self.progress = ProgressArray(control, cleanup)
        self.events = EventRing(control, settings.event_entries, settings.ring_start, cleanup)
        self.reports = 0
        self.stray_tokens: deque[int] = deque(maxlen=_STRAYS_KEPT)
        self.causes: dict[tuple[int, int], Cause] = {}
        """Why QPs stopped, by index and generation, where progress may not show it yet."""
        self._control = control
        packet_ns = math.ceil(nominal_size(control.config.mtu) / tuning.port_rate)
        self._rounds = RoundClock(settings.base_rtt_ns + PROGRESS_INTERVAL_NS + 2 * packet_ns)
        self._longest_turn_ns = 0
        self._requesters: dict[int, Requester] = {}
        self._busy: dict[Profile, dict[Requester, None]] = {}
        self._timers = Timers[Requester]()
        self._profile_timers = Timers[Profile]()
        self._next_sweep = 0

    def add(self, requester: Requester) -> None:
        self._requesters[requester.index] = requester
        self.progress.watch(requester.index, requester.first_psn)

    def remove(self, index: int) -> None:
        if requester := self._requesters.pop(index, None):
            self._schedule(requester, None)
            self.progress.set_idle(index, False)

    def forget(self, index: int, generation: int) -> None:
        """Erases what an ended life left, which would come true again 256 generations on."""
        self.causes.pop((index, generation), None)
        self.progress.erase(index)

    def stop(self, index: int, generation: int, cause: Cause) -> None:
        self._control.write_entry(QP_STOP, index, cause=cause)
        self.causes.setdefault((index, generation), cause)
        self.remove(index)

    def turn_ns(self, now: int) -> int:
        return self._rounds.turn_ns(now)

    def poll(self, now: int) -> int | None:
        work = self._take_events()
        sweep_at = self._sweep(now, work)
        turn_ns = self.turn_ns(now)
        for requester in self._due(now, turn_ns):
            work.setdefault(requester, [])
        for requester, events in work.items():
            try:
                self._run(requester, events, now, turn_ns)
            except StopQp as stop:
                self.stop(requester.index, requester.generation, stop.cause)
        profiles = [requester.profile for requester in work] + self._profile_timers.pop_due(now)
        for profile in dict.fromkeys(profiles):
            self._tend(profile, now)
        return earliest(
            sweep_at, self._timers.next_deadline(), self._profile_timers.next_deadline()
        )

    def _take_events(self) -> dict[Requester, list[Record]]:
        work: dict[Requester, list[Record]] = {}
        for event in self.events.take():
            self.reports += 1
            requester = self._requesters.get(event["qp"])
            if event["kind"] == EventKind.STRAY_TOKEN:
                self.stray_tokens.append(event["psn"])
            elif event["kind"] == EventKind.ERROR:
                self.causes[event["qp"], event["generation"]] = Cause(event["code"])
                if requester and requester.generation == event["generation"]:
                    self.remove(requester.index)
                    work.pop(requester, None)
            elif requester and requester.generation == event["generation"]:
                work.setdefault(requester, []).append(event)
        return work

    def _sweep(self, now: int, work: dict[Requester, list[Record]]) -> int | None:
        """Adds the idle QPs that have begun to send, and returns when it must look again."""
        if not self._requesters:
            return None
        if now < self._next_sweep:
            return self._next_sweep
        self._next_sweep = now + PROGRESS_INTERVAL_NS
        senders = self.progress.senders()
        self._rounds.observe(now, senders)
        for index in self.progress.idle_among(senders):
            work.setdefault(self._requesters[index], [])
        return self._rounds.quiet_at if self._rounds.sending else None

    def _due(self, now: int, turn_ns: int) -> list[Requester]:
        """When rounds get much shorter, deadlines that allowed for long ones are too late."""
        if 2 * turn_ns >= self._longest_turn_ns:
            self._longest_turn_ns = max(self._longest_turn_ns, turn_ns)
            return self._timers.pop_due(now)
        self._longest_turn_ns = turn_ns
        return [requester for busy in self._busy.values() for requester in busy]

    def _run(self, requester: Requester, events: list[Record], now: int, turn_ns: int) -> None:
        progress = self.progress.read(requester.index, requester.generation)
        if progress and progress.error:
            self.remove(requester.index)
            return
        if progress:
            requester.on_progress(now, progress)
        for event in events:
            requester.on_event(now, event)
        self._schedule(requester, requester.decide(now, turn_ns))

    def _schedule(self, requester: Requester, wake_at: int | None) -> None:
        self._timers.set(requester, wake_at)
        busy = self._busy.setdefault(requester.profile, {})
        if wake_at is None and requester in busy:
            del busy[requester]
            self.progress.set_idle(requester.index, True)
        elif wake_at is not None and requester not in busy:
            busy[requester] = None
            self.progress.set_idle(requester.index, False)
        if not busy:
            del self._busy[requester.profile]

    def _tend(self, profile: Profile, now: int) -> None:
        """Sends the path probes that are due, on any QP of the profile that can carry them."""
        health, wake_at = profile.health, None
        if health.deadline is not None and (profile in self._busy or not health.settled):
            sharing = filter(None, map(self._requesters.get, profile.peers))
            if carrier := next(sharing, None):
                for ev in health.advance(now):
                    carrier.probe_path(ev)
                wake_at = health.deadline
        if profile.peers:
            profile.sync()
        self._profile_timers.set(profile, wake_at)
