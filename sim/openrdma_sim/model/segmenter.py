"""A QP's queue of messages, cut into numbered packets."""

from collections import deque

from .context import OFFSET_UNIT, Descriptor
from .serial import MASK_16, PSN_MASK
from .tables import Entry, mtu_bytes


class Segmenter:
    def __init__(self, index: int, attrs: Entry, start: Entry) -> None:
        self.index, self.attrs = index, attrs
        self.tokens: deque[list[Descriptor]] = deque()
        """What is left of each token's messages."""
        self.psn = start.sq_psn
        self.consumed = start.messages
        self.rqmsn = start.sq_rqmsn

    @property
    def full(self) -> bool:
        return len(self.tokens) >= 1 << self.attrs.queue_bits

    @property
    def head(self) -> Descriptor | None:
        return self.tokens[0][0] if self.tokens else None

    def take(self) -> Descriptor:
        message, mtu = self.tokens[0][0], mtu_bytes(self.attrs)
        packet = Descriptor(message.kind, message.context, message.source, message.destination)
        packet.value, packet.offset = message.value, message.offset
        packet.plain, packet.with_immediate = message.plain, message.with_immediate
        packet.psn, packet.msn = self.psn & PSN_MASK, self.consumed + 1 & MASK_16
        packet.qp, packet.generation = self.index, self.attrs.generation
        self.psn += 1
        if packet.takes_rqmsn:
            packet.rqmsn = self.rqmsn & MASK_16
        if packet.ends_message(mtu):
            self.rqmsn += packet.takes_rqmsn
            self._consume()
        else:
            message.offset += mtu // OFFSET_UNIT
        return packet

    def _consume(self) -> None:
        self.consumed += 1
        del self.tokens[0][0]
        if not self.tokens[0]:
            self.tokens.popleft()
