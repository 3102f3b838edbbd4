"""The default policy: resend what is shown to be lost, probe a silence, and time out last."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ..abi.wire import NackReason
from ..driver.timers import earliest
from .policy import (
    Action,
    Decision,
    GiveUp,
    Limits,
    Missing,
    Resend,
    Suspect,
    TailProbe,
    Window,
)

LONGEST_TIMEOUT_NS = 1024 << 24
_LOOKS_PER_RTT = 3
_MAX_ALLOWANCE_RTTS = 16
_HALF_LIFE_RTTS = 128
_MAX_REFUSAL_DOUBLINGS = 5


@dataclass
class _Repair:
    retries: int = 0
    asked_at: int = 0
    suspected: bool = False
    lag_ns: int | None = None
    """The evidence on which its first copy was called lost."""
    refusals: int = 0
    refused_until: int | None = None
    """The peer had no buffer for its latest copy. The next one waits until this time."""


class SelectiveRepeat:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.allowance_ns = limits.reorder_ns
        """A packet that is overtaken by more than this is lost."""
        self._adapted_at = 0
        self._rtt = limits.base_rtt_ns
        self._window: Window | None = None
        self._repairs: dict[int, _Repair] = {}
        self._lost: dict[int, int] = {}
        """The size of each packet that waits for its resend."""
        self._paced: deque[tuple[int, int]] = deque()
        self._suspects: list[Action] = []
        self._ack_retries = 0
        self._quiet_since = 0
        self._probe_times: list[int] = []

    def on_progress(self, now: int, window: Window) -> None:
        if now - self._adapted_at >= _HALF_LIFE_RTTS * self._limits.base_rtt_ns:
            self._adapted_at = now
            self._narrow(2)
        old, self._window = self._window, window
        if old is None or window.sent != old.sent:
            self._restart(now)
        if old is None or (window.cack, window.acked) == (old.cack, old.acked):
            return
        if window.acked != old.acked:
            self._ack_retries = 0
        self._lost = {psn: size for psn, size in self._lost.items() if psn > window.cack}
        self._restart(now)

    def on_rtt(self, now: int, rtt_ns: int) -> None:
        self._rtt += (max(rtt_ns, self._limits.base_rtt_ns) - self._rtt) // 4

    def on_missing(self, now: int, packets: Sequence[Missing]) -> None:
        for packet in packets:
            # An old packet lies outside the bitmaps of other SACKs, so a resend is known to have
            # arrived only by its own SACK, which may take a slow path too.
            lag = packet.lag_ns - packet.resent * self._limits.reorder_ns
            if lag < self._limits.reorder_ns:
                continue
            # Lost or only late, its path should take no more until a probe has timed it.
            repair = self._repairs.setdefault(packet.psn, _Repair())
            if not repair.suspected and repair.refused_until is None:
                repair.suspected = True
                self._suspects.append(Suspect(packet.psn))
            lag -= packet.excess_ns
            if lag >= self.allowance_ns and self._queue(packet):
                repair.lag_ns = None if packet.resent else lag

    def on_nack(self, now: int, packet: Missing, reason: int) -> None:
        if reason == NackReason.NO_PKT_BUFFER:
            self._refused(now, packet.psn)
        self._queue(packet)

    def on_repaired(self, now: int, psn: int, needed: bool) -> None:
        repair = self._repairs.pop(psn, None)
        if repair is None or repair.lag_ns is None:
            return
        if needed:
            self._narrow(32)
        else:
            wider = min(repair.lag_ns * 3 // 2, _MAX_ALLOWANCE_RTTS * self._limits.base_rtt_ns)
            self.allowance_ns = max(self.allowance_ns, wider)
            self._adapted_at = now

    def decide(self, now: int, turn_ns: int) -> Decision:
        window = self._window
        actions, self._suspects = self._suspects, []
        if window is None:
            return Decision([], None)
        self._repairs = {psn: it for psn, it in self._repairs.items() if psn > window.cack}
        resend_at = self._resend_lost(now, window.cwnd, actions)
        if window.acked == window.sent:
            return Decision(actions, resend_at)
        if window.cack == window.sent:
            timer = self._await_ack(now, turn_ns, window, actions)
        else:
            timer = self._await_sack(now, turn_ns, window, actions)
        # Progress is not an event, so look for it: sooner while it is fresh.
        look = now + turn_ns + max(self._rtt // _LOOKS_PER_RTT, (now - self._quiet_since) // 4)
        return Decision(actions, earliest(resend_at, timer, look))

    def _narrow(self, divisor: int) -> None:
        self.allowance_ns -= (self.allowance_ns - self._limits.reorder_ns) // divisor

    def _restart(self, now: int) -> None:
        self._quiet_since = now
        self._probe_times.clear()

    def _refused(self, now: int, psn: int) -> None:
        """The path and the peer both work, and only the peer's memory is slow.

        So the packet has all its retries again, and its resend spends none. MRC 7.4.4 would
        spend one, and so let a busy memory stop a QP.
        """
        repair = self._repairs.setdefault(psn, _Repair())
        if repair.refused_until is None:
            repair.refused_until = now + (self._rtt << min(repair.refusals, _MAX_REFUSAL_DOUBLINGS))
            repair.refusals += 1
        repair.retries, repair.lag_ns = 0, None
        if repair.suspected:
            # The report of its hole came before the NACK.
            self._suspects = [it for it in self._suspects if it != Suspect(psn)]

    def _queue(self, packet: Missing) -> bool:
        repair = self._repairs.setdefault(packet.psn, _Repair())
        spent = repair.refused_until is None and self._exhausted(repair.retries)
        if packet.psn in self._lost or spent:
            return False
        self._lost[packet.psn] = packet.size
        return True

    def _resend_lost(self, now: int, cwnd: int, actions: list[Action]) -> int | None:
        """Resends, oldest first, a window's worth each round trip. Returns when more can go."""
        while self._paced and self._paced[0][0] <= now:
            self._paced.popleft()
        room = cwnd - sum(size for _, size in self._paced)
        wake_at = None
        for psn in sorted(self._lost):
            if room <= 0 and self._paced:
                return earliest(wake_at, self._paced[0][0])
            if now < (allowed_at := self._resend_allowed_at(self._repairs[psn])):
                wake_at = earliest(wake_at, allowed_at)
                continue
            size = self._lost.pop(psn)
            room -= size
            self._paced.append((now + self._rtt, size))
            actions.append(self._retry(now, psn))
        return wake_at

    def _resend_allowed_at(self, repair: _Repair) -> int:
        if repair.refused_until is not None:
            return repair.refused_until
        # Back-off holds for every kind of resend, so NACKs cannot burn the retries quickly.
        if repair.retries > self._limits.linear_retries:
            return repair.asked_at + self._timeout(repair.retries)
        return 0

    def _retry(self, now: int, psn: int) -> Resend:
        repair = self._repairs.setdefault(psn, _Repair())
        repair.retries += repair.refused_until is None
        repair.asked_at, repair.suspected, repair.refused_until = now, False, None
        self._restart(now)
        return Resend(psn)

    def _await_sack(self, now: int, turn_ns: int, window: Window, actions: list[Action]) -> int:
        """Probes at growing gaps, and resends the oldest packet if nothing comes of it."""
        probes, oldest = self._probe_times, window.cack + 1
        if probes and oldest not in self._lost and now >= self._timeout_at(turn_ns, oldest):
            if self._exhausted(self._retries(oldest)):
                actions.append(GiveUp())
            else:
                actions += [Suspect(oldest), self._retry(now, oldest)]
        elif now >= self._probe_at(turn_ns):
            probes.append(now)
            actions.append(TailProbe())
        if not probes or oldest in self._lost:
            return self._probe_at(turn_ns)
        return min(self._probe_at(turn_ns), self._timeout_at(turn_ns, oldest))

    def _probe_at(self, turn_ns: int) -> int:
        if not self._probe_times:
            return self._quiet_since + turn_ns + self._patience
        gap = self._patience + self._limits.cpu_latency_ns
        return self._probe_times[-1] + (gap << len(self._probe_times) - 1)

    def _timeout_at(self, turn_ns: int, psn: int) -> int:
        # Counting from the first probe too keeps a paused CPU from mistaking its own silence
        # for the peer's.
        return max(
            self._quiet_since + turn_ns + self._timeout(self._retries(psn)),
            self._probe_times[0] + self._patience + self._limits.cpu_latency_ns,
        )

    def _await_ack(self, now: int, turn_ns: int, window: Window, actions: list[Action]) -> int:
        """Everything has arrived. Probes draw only SACKs, so a lost ACK takes a duplicate."""
        if now >= self._ack_due_at(turn_ns):
            if self._exhausted(self._ack_retries):
                actions.append(GiveUp())
            else:
                actions.append(Resend(window.acked + 1, force=True))
                self._ack_retries += 1
                self._restart(now)
        return self._ack_due_at(turn_ns)

    def _ack_due_at(self, turn_ns: int) -> int:
        wait = self._patience
        if self._ack_retries or self._exhausted(0):
            wait = max(wait + self._limits.cpu_latency_ns, self._timeout(self._ack_retries))
        return self._quiet_since + turn_ns + wait

    @property
    def _patience(self) -> int:
        """The longest that an answer takes when nothing is lost."""
        return self._rtt + self.allowance_ns

    def _retries(self, psn: int) -> int:
        return self._repairs[psn].retries if psn in self._repairs else 0

    def _timeout(self, retries: int) -> int:
        """The wait after a packet's first send and this many retries."""
        doublings = min(max(0, retries - self._limits.linear_retries), 24)
        return min(self._limits.timeout_ns << doublings, LONGEST_TIMEOUT_NS)

    def _exhausted(self, retries: int) -> bool:
        exponential = self._limits.exponential_retries
        return exponential is not None and retries >= self._limits.linear_retries + exponential
