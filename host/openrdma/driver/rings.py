"""The event ring's memory, and the consuming ends of the completion and raw frame rings."""

from contextlib import ExitStack

from ..abi import registers, tables
from ..abi.layout import Layout
from ..abi.records import CANCELLED_COMPLETION, COMPLETION, EVENT, RAW_SLOT, RAW_TRAILER
from ..abi.registers import Register
from .allocator import log2_ceil
from .control import WORD_MASK, Control
from .device import DmaBuffer
from .memory import PageTable, allocate_aligned, pages_of


class _Ring:
    """Slots that end in a record whose `sequence` shows that it is new."""

    record: Layout
    slot_bytes: int
    never_zero: str
    """A field that tells a record from zeroed memory when the sequence wraps to 0."""
    consumed_register: Register

    def __init__(self, control: Control, entries: int, start: int, cleanup: ExitStack) -> None:
        self.buffer = allocate_aligned(control.device, entries * self.slot_bytes, cleanup)
        self._control = control
        self._entries = entries
        self._consumed = self._released = start
        self._record_at = self.slot_bytes - self.record.size
        self._sequence_at, bits = self.record.spans["sequence"]
        self._sequence_mask = (1 << bits) - 1
        self._write_consumed(start)

    def _write_consumed(self, count: int) -> None:
        self._control.write(self.consumed_register, count)

    def _slot(self, ahead: int = 0) -> int:
        return (self._consumed + ahead) % self._entries * self.slot_bytes

    def _peek(self, ahead: int = 0) -> dict[str, int] | None:
        raw = self.buffer.read(self._slot(ahead) + self._record_at, self.record.size)
        word = int.from_bytes(raw, "little")
        # The sequence is the top field, and most looks find nothing: test it before unpacking.
        if word >> self._sequence_at != self._consumed + ahead + 1 & self._sequence_mask:
            return None
        fields = self.record.unpack(word)
        return fields if fields[self.never_zero] else None

    def _take(self) -> list[dict[str, int]]:
        records: list[dict[str, int]] = []
        while len(records) < self._entries and (record := self._peek()):
            records.append(record)
            self._consumed += 1
        return records

    def _release(self) -> None:
        if self._consumed != self._released:
            self._released = self._consumed
            self._write_consumed(self._consumed & WORD_MASK)


def open_event_ring(control: Control, entries: int, start: int, cleanup: ExitStack) -> DmaBuffer:
    """Turns the ring on. The recovery loop reads it."""
    buffer = allocate_aligned(control.device, entries * EVENT.size, cleanup)
    control.write(registers.EVENT_CONSUMED, start)
    control.write(registers.EVENT_BASE, buffer.bus_address)
    control.write(registers.EVENT_BITS, log2_ceil(entries))
    cleanup.callback(control.fence)
    cleanup.callback(control.write, registers.EVENT_BITS, 0)
    return buffer


class _PagedRing(_Ring):
    ring_register: Register

    def __init__(
        self, control: Control, pages: PageTable, entries: int, start: int, cleanup: ExitStack
    ) -> None:
        super().__init__(control, entries, start, cleanup)
        mapping = pages.map(pages_of(self.buffer))
        cleanup.callback(pages.unmap, mapping)
        self._place(first_page=mapping.entries.start, size_bits=log2_ceil(entries), tag=mapping.tag)
        cleanup.callback(control.fence)
        cleanup.callback(self._place)

    def _place(self, **fields: int) -> None:
        """Without fields, it turns the ring off."""
        ring = registers.PAGED_RING.pack(**fields)
        if ring:
            # The low word turns the ring on, so the rest of the tag must be there first.
            self._control.device.write_register(self.ring_register.offset + 4, ring >> 32)
        self._control.write(self.ring_register, ring)


class CompletionRing(_PagedRing):
    record = COMPLETION
    slot_bytes = COMPLETION.size
    never_zero = "written"
    consumed_register = registers.COMPLETION_CONSUMED
    ring_register = registers.COMPLETION_RING

    def take(self) -> list[dict[str, int]]:
        completions = self._take()
        self._release()
        return [entry for entry in completions if entry["written"] != CANCELLED_COMPLETION]


class NumberedCompletionRing(CompletionRing):
    """Any ring but the first has table entries in place of registers."""

    def __init__(
        self,
        number: int,
        control: Control,
        pages: PageTable,
        entries: int,
        start: int,
        cleanup: ExitStack,
    ) -> None:
        self._number, self._start = number, start
        super().__init__(control, pages, entries, start, cleanup)

    def _place(self, **fields: int) -> None:
        self._control.write_entry(tables.RING, self._number, start=self._start, **fields)

    def _write_consumed(self, count: int) -> None:
        self._control.write_entry(tables.RING_CONSUMED, self._number, consumed=count)


class RawRing(_PagedRing):
    record = RAW_TRAILER
    slot_bytes = RAW_SLOT
    never_zero = "length"
    consumed_register = registers.RAW_CONSUMED
    ring_register = registers.RAW_RING

    def take(self) -> list[tuple[int, bytes]]:
        """Each new frame, after the port that it came in on. One that was lost is empty."""
        frames = [(0, b"")] * self._skip_lost()
        while len(frames) < self._entries and (trailer := self._peek()):
            frames.append((trailer["port"], self.buffer.read(self._slot(), trailer["length"])))
            self._consumed += 1
        self._release()
        return frames

    def _skip_lost(self) -> int:
        """A frame whose write failed gets no trailer. Trailers land in order, so a later one shows
        that: the next, or after several failures the last that the ring has room for.
        """
        if not (self._peek(1) or self._peek(self._entries - 1)):
            return 0
        lost = next(ahead for ahead in range(self._entries) if self._peek(ahead))
        self._consumed += lost
        return lost
