"""The rings in host memory that the NIC fills and software empties."""

from openrdma.abi.records import COMPLETION, EVENT, RAW_SLOT, RAW_TRAILER
from openrdma.abi.registers import PAGED_RING
from openrdma.abi.tables import PAGE_BITS

from .qp import Qp
from .registers import Settings
from .serial import MASK_16, MASK_32
from .tables import Entry
from .translation import Span
from .work import Completion, Flag, Place


class HostRing:
    def __init__(self) -> None:
        self.size = self.produced = self.consumed = 0

    def configure(self, size_bits: int, consumed: int) -> None:
        self.size, self.consumed = 1 << size_bits if size_bits else 0, consumed
        if not self.size:
            self.produced = consumed

    @property
    def room(self) -> int:
        return self.size - (self.produced - self.consumed & MASK_32)

    @property
    def next_slot(self) -> int:
        return self.produced % max(self.size, 1)

    def claim(self) -> int:
        """The next slot. `produced` is then its sequence number."""
        slot, self.produced = self.next_slot, self.produced + 1 & MASK_32
        return slot


class Rings:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.events, self.completions, self.raw = HostRing(), HostRing(), HostRing()

    def configure(self) -> None:
        """Call after any register changes."""
        settings = self.settings
        self.events.configure(settings.event_bits, settings.event_consumed)
        completions, raw = map(_paged, (settings.completion_ring, settings.raw_ring))
        self.completions.configure(completions.size_bits, settings.completion_consumed)
        self.raw.configure(raw.size_bits, settings.raw_consumed)

    def event_address(self) -> int:
        """Claims a slot."""
        return self.settings.event_base + EVENT.size * self.events.claim()

    def completion(self, qp: Qp, completion: Completion, sequence: int | None = None) -> Flag:
        """Claims a slot, unless it is given the sequence number of one that is claimed."""
        if sequence is None:
            self.completions.claim()
            sequence = self.completions.produced
        offset = COMPLETION.size * ((sequence - 1) % self.completions.size)
        entry = COMPLETION.encode(
            immediate=completion.immediate,
            length=completion.length,
            qp=qp.index,
            generation=qp.attrs.generation,
            written=1,
            sequence=sequence,
        )
        return Flag(_span(self.settings.completion_ring, offset, entry), entry)

    def next_raw(self) -> Span:
        """The start of the slot that the next raw frame takes."""
        return _span(self.settings.raw_ring, RAW_SLOT * self.raw.next_slot, b"")

    def raw_frame(self, port: int, frame: bytes) -> tuple[Place, Flag]:
        """Claims a slot."""
        ring, offset = self.settings.raw_ring, RAW_SLOT * self.raw.claim()
        room = RAW_SLOT - RAW_TRAILER.size
        frame, sequence = frame[:room], self.raw.produced & MASK_16
        trailer = RAW_TRAILER.encode(length=len(frame), port=port, sequence=sequence)
        vouch = Flag(_span(ring, offset + room, trailer), trailer)
        return Place(_span(ring, offset, frame), frame), vouch


def _paged(register: int) -> Entry:
    return Entry(PAGED_RING, register)


def _span(register: int, offset: int, data: bytes) -> Span:
    ring, (page, offset) = _paged(register), divmod(offset, 1 << PAGE_BITS)
    return Span(ring.first_page + page, ring.tag, offset, len(data))
