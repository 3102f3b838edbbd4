"""The requester's record of which packets have arrived, and its search for holes."""

from dataclasses import dataclass

from openrdma.abi.tables import WINDOW_WORD

from .serial import MASK_64, PSN_MASK, signed


@dataclass(slots=True)
class Mark:
    psn: int
    timestamp: int


class Scoreboard:
    """acked <= cack <= sent."""

    def __init__(self, sq_psn: int) -> None:
        self.acked = self.cack = self.sent = sq_psn - 1
        self.arrived = 0
        """Bit i is set if PSN cack + 1 + i has arrived."""
        self.mark: Mark | None = None

    def unwrap(self, wire_psn: int) -> int:
        """The latest PSN with these low bits that is not above `sent`."""
        return self.sent - (self.sent - wire_psn & PSN_MASK)

    def has_arrived(self, psn: int) -> bool:
        return psn <= self.cack or bool(self.arrived >> psn - self.cack - 1 & 1)

    def needs(self, wire_psn: int, force: bool) -> bool:
        """Whether a resend is still of use. Only a transport ACK cancels a forced one."""
        psn = self.unwrap(wire_psn)
        return psn > self.acked and (force or not self.has_arrived(psn))

    def advance(self, cack: int) -> None:
        if cack > self.cack:
            self.arrived >>= cack - self.cack
            self.cack = cack

    def set_arrived(self, base: int, bitmap: int) -> None:
        shift = base - self.cack - 1
        bitmap = bitmap << shift if shift >= 0 else bitmap >> -shift
        self.arrived |= bitmap & (1 << self.sent - self.cack) - 1

    def holes(self, below: int) -> list[tuple[int, int]]:
        """The first PSN and the missing bits of each aligned word with a hole below a PSN."""
        first = self.cack + 1
        lead = first % WINDOW_WORD
        missing = (~self.arrived & (1 << max(0, below - first)) - 1) << lead
        words = range(0, missing.bit_length(), WINDOW_WORD)
        return [(first - lead + at, bits) for at in words if (bits := missing >> at & MASK_64)]

    def late_below(self, first_send: int | None, timestamp: int, hole_age: int) -> int:
        """Moves the mark for a SACK, and returns the PSN below which anything missing is late.

        `first_send` is the SACK's trigger, unless that was a resend or a probe.
        """
        mark, late = self.mark, self.cack
        if mark and mark.psn > self.cack:
            if signed(timestamp - mark.timestamp, 16) < hole_age:
                return late
            late, mark.timestamp = mark.psn, timestamp
        if first_send is not None and self.cack < first_send <= self.sent:
            self.mark = Mark(first_send, timestamp)
        return late
