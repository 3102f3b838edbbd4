"""Coalescing: a SACK or an ACK that waits for the port may give way to its QP's next one."""

from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import TypeVar

from ...model.codec import Packet
from ...model.framer import Body
from ...model.headers import Seth, Syndrome
from ...model.sack import Trigger, sack_body
from ...model.serial import MASK_16, PSN_MASK, unwrap
from ...model.window import ReorderWindow
from ...model.work import Ack
from .history import Owed
from .mismatch import Mismatch, within

T = TypeVar("T")
CouldWait = Callable[[int, int], bool]
"""Whether a reply that was due at one time may still have been in the NIC at another."""


def _merge(what: str, queue: deque[Owed[T]], matches: list[int], could_wait: CouldWait) -> T:
    """Takes the first of the replies that match a frame. Those before it were merged into it.

    The frame may as well be any later match, so nothing up to the last one need still come.
    """
    first = queue[matches[0]]
    alike = [at for at in matches[1:] if first.optional or could_wait(first.since, queue[at].since)]
    for at in range(matches[0], max(alike, default=0)):
        queue[at + 1].optional = True
    taken = [queue.popleft() for _ in range(matches[0] + 1)]
    for earlier, later in pairwise(taken):
        if not (earlier.optional or could_wait(earlier.since, later.since)):
            due = f"owed {earlier.item} since {earlier.since / 1000:.0f} ns"
            raise Mismatch(what, due, "a later one, which cannot stand for it")
    return taken[-1].item


def merged_ack(what: str, acks: deque[Owed[Ack]], psn: int, could_wait: CouldWait) -> Ack | None:
    """The ACK of a PSN, if it is due and no NAK comes before it."""
    due = takewhile(lambda owed: owed.item.syndrome == Syndrome.ACK, acks)
    matches = [at for at, owed in enumerate(due) if owed.item.psn & PSN_MASK == psn]
    return _merge(what, acks, matches, could_wait) if matches else None


@dataclass(frozen=True, slots=True)
class Drawn:
    trigger: Trigger
    moment: int


class Sacks:
    """One QP's SACKs of one kind: those for probes, or all others. The kinds may pass each other.

    A *moment* is the window as an accepted packet left it. It is numbered by `cack + ooo_count`,
    which each accepted packet raises by one, so a SACK names the moment at which it was built.
    """

    def __init__(self) -> None:
        self.due: deque[Owed[Drawn]] = deque()
        self._moments: deque[ReorderWindow] = deque()
        """Each that the next SACK may be built from, oldest first."""

    def note(self, now: int, window: ReorderWindow, trigger: Trigger | None) -> None:
        """Call after each request."""
        if trigger:
            self.due.append(Owed(now, Drawn(trigger, window.accepted)))
        if self.due and not (self._moments and self._moments[-1].accepted == window.accepted):
            self._moments.append(copy(window))

    def may_cancel(self) -> None:
        """A QP that refuses a request need not send the SACKs that still wait for a bitmap."""
        if any(window.held for window in self._moments):
            for owed in self.due:
                owed.optional = True

    def take(self, what: str, packet: Packet, could_wait: CouldWait, may_penalize: bool) -> Body:
        """The model's SACK for the choices that this one shows, each of which must be legal."""
        seth, cc = packet.seth, packet.cc_state
        assert seth and cc
        if not self.due:
            raise Mismatch(what, "none to send", f"one with cack {seth.cack_psn}")
        moment = unwrap(seth.cack_psn + cc.ooo_count, self._moments[-1].accepted)
        echoed = [at for at, owed in enumerate(self.due) if _echoes(packet, owed.item.trigger)]
        matches = [at for at in echoed if self.due[at].item.moment <= moment]
        # With no match, the comparison with the nearest one names the field that is wrong.
        drawn = _merge(what, self.due, matches or echoed[:1] or [0], could_wait)
        earliest, latest = max(drawn.moment, self._moments[0].accepted), self._moments[-1].accepted
        within(f"{what} cack_psn + ooo_count", earliest, latest, moment & PSN_MASK, 24)
        while self._moments[0].accepted < moment:
            self._moments.popleft()
        window, bitmap = self._moments[0], self._bitmap(what, seth)
        if not self.due:
            self._moments.clear()
        penalty = cc.rcv_cwnd_pen if may_penalize else 0
        return sack_body(drawn.trigger, window, seth.sack_offset, bitmap, penalty)

    def _bitmap(self, what: str, seth: Seth) -> int:
        """The bitmap may be read later than the other fields, as it is in another RAM."""
        cack = self._moments[0].cack
        base = cack + seth.sack_offset
        within(
            f"{what} seth.sack_offset", 0, self._moments[-1].highest_base - cack, base - cack, 16
        )
        bitmaps = (window.bitmap(base) for window in self._moments if base <= window.highest_base)
        first = next(bitmaps)
        return seth.sack_bitmap if seth.sack_bitmap in bitmaps else first


def _echoes(packet: Packet, trigger: Trigger) -> bool:
    seth = packet.seth
    assert seth and packet.cc_state
    psn = seth.ack_psn_offset + (0 if seth.pr else seth.cack_psn)
    echo = seth.entropy, packet.cc_state.tx_timestamp, packet.bth.rtx, seth.m
    fields = trigger.entropy, trigger.timestamp, trigger.rtx, trigger.marked
    return not psn - trigger.psn & MASK_16 and echo == fields
