"""A node's memory as its NIC sees it: scattered pages with nothing mapped between them."""

import mmap
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from struct import Struct

FRAME = 4096
GUARD = 0xA5
PAGE_SIZES = tuple(FRAME << n for n in range(10))

_read_word = Struct("<I").unpack_from
_HUGE_PAGE = 2 << 20
_FIRST_BUS_ADDRESS = 0x3F_F000_0000
_FIRST_ADDRESS = 0x7F00_0000_0000


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def _zeros(size: int) -> memoryview:
    if size < _HUGE_PAGE:
        return memoryview(bytearray(size))
    # Faulting in 4 KiB at a time takes longer than all the copies that a run makes.
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # It is advice, which not every system takes.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)


class Buffer:
    """Zeroed bytes, contiguous in virtual memory. The rest of its 4 KiB frames is guard bytes."""

    def __init__(self, address: int, size: int, page_size: int, pages: list[int]) -> None:
        self.address = address
        self.size = size
        self.page_size = page_size
        self.pages = pages
        """The bus address of each page that it touches."""
        self.for_driver = False
        self.key = 0
        """Set when it is registered."""
        self.lead = address % FRAME
        self.backing = _zeros(round_up(self.lead + size, FRAME))
        self.backing[: self.lead] = bytes([GUARD]) * self.lead
        self.backing[self.lead + size :] = bytes([GUARD]) * (-(self.lead + size) % FRAME)

    @property
    def bus_address(self) -> int:
        return self.bus(0)

    @property
    def view(self) -> memoryview:
        return self.backing[self.lead : self.lead + self.size]

    def bus(self, offset: int) -> int:
        offset += self.address % self.page_size
        return self.pages[offset // self.page_size] + offset % self.page_size

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        size = self.size - offset if size is None else size
        at = self._place(offset, size)
        return self.backing[at : at + size].tobytes()

    def write(self, offset: int, data: bytes) -> None:
        at = self._place(offset, len(data))
        self.backing[at : at + len(data)] = data

    def word(self, index: int) -> int:
        """A flag: the 32-bit word of this index."""
        return _read_word(self.backing, self._place(4 * index, 4))[0]

    def _place(self, offset: int, size: int) -> int:
        if not 0 <= offset <= offset + size <= self.size:
            raise IndexError(f"{size} bytes at {offset} are outside a buffer of {self.size}")
        return self.lead + offset


@dataclass(frozen=True)
class Span:
    """One user's part of a buffer that several share."""

    buffer: Buffer
    start: int

    @property
    def address(self) -> int:
        return self.buffer.address + self.start

    def read(self, offset: int, size: int) -> bytes:
        return self.buffer.read(self.start + offset, size)


Place = tuple[Buffer, int] | None
"""A buffer and an offset in its backing, or None where nothing is mapped."""


@dataclass
class _Range:
    """Bus addresses, given out in turn with a gap after each run."""

    start: int

    def reserve(self, size: int, align: int) -> int:
        base = round_up(self.start, align)
        self.start = base + size + 2 * FRAME
        return base


class _Mapping:
    """A buffer's pages, by their bus addresses. Those of two buffers never interleave."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.start = buffer, min(buffer.pages)
        size = buffer.page_size
        self._first = buffer.lead - buffer.address % size
        self._numbers = array("i", [-1]) * ((max(buffer.pages) - self.start) // size + 1)
        """Of the page at each multiple of its size from `start`, or -1 in a gap."""
        for number, address in enumerate(buffer.pages):
            self._numbers[(address - self.start) // size] = number

    def locate(self, address: int) -> Place:
        buffer, offset = self.buffer, address - self.start
        slot = offset // buffer.page_size
        number: int = self._numbers[slot] if slot < len(self._numbers) else -1
        at = self._first + number * buffer.page_size + offset % buffer.page_size
        is_mapped = number >= 0 and 0 <= at < round_up(buffer.lead + buffer.size, FRAME)
        return (buffer, at) if is_mapped else None


class Memory:
    """Bus addresses are never reused, so an access after `free` finds nothing."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._mappings: list[_Mapping] = []
        """In the order of their addresses."""
        # No two nodes have the same addresses, so that using the wrong node's shows.
        self._host_bus = self._gpu_bus = _Range(_FIRST_BUS_ADDRESS + (rng.getrandbits(16) << 40))
        self._next_address = _FIRST_ADDRESS + (rng.getrandbits(8) << 32)
        self._waiters: dict[int, dict[int, list[Callable[[], None]]]] = {}
        self._poisoned: list[tuple[Buffer, int, int]] = []

    def allocate(
        self, size: int, *, offset: int = 0, page_size: int = FRAME, address: int | None = None
    ) -> Buffer:
        """GPU memory that starts `offset` past a page boundary, or at a virtual `address`."""
        if page_size not in PAGE_SIZES:
            raise ValueError(f"a page is a power of two from 4 KiB to 2 MiB, not {page_size}")
        if address is None:
            address = round_up(self._next_address, page_size) + offset
            self._next_address = address + size + page_size
        count = round_up(address % page_size + max(size, 1), page_size) // page_size
        base = self._gpu_bus.reserve(2 * count * page_size, page_size)
        pages = [base + 2 * n * page_size for n in range(count)]
        self._rng.shuffle(pages)
        return self._map(Buffer(address, size, page_size, pages))

    def place_gpu(self, bar: int) -> None:
        """GPU memory that is allocated from now on lies from this bus address up."""
        self._gpu_bus = _Range(bar)

    def allocate_contiguous(self, size: int, align: int) -> Buffer:
        """Host memory for the driver."""
        base = self._host_bus.reserve(size, max(align, FRAME))
        buffer = Buffer(base, size, FRAME, list(range(base, base + max(size, 1), FRAME)))
        buffer.for_driver = True
        return self._map(buffer)

    def free(self, buffer: Buffer) -> None:
        at = self._mappings_up_to(buffer.pages[0]) - 1
        if at < 0 or self._mappings[at].buffer is not buffer:
            raise KeyError("the buffer is not mapped")
        del self._mappings[at]

    def poison(self, buffer: Buffer, offset: int = 0, size: int | None = None) -> None:
        """DMA that touches these bytes is answered with an error from now on."""
        start = buffer.lead + offset
        self._poisoned.append((buffer, start, start + (buffer.size if size is None else size)))

    def is_poisoned(self, buffer: Buffer, at: int, size: int) -> bool:
        for bad, start, end in self._poisoned:
            if buffer is bad and at < end and start < at + size:
                return True
        return False

    def locate(self, address: int, size: int) -> Place:
        """The buffer and the place in its backing; None if unmapped or across 4 KiB."""
        count = self._mappings_up_to(address)
        if not count or address % FRAME + size > FRAME:
            return None
        return self._mappings[count - 1].locate(address)

    def on_write(self, address: int, wake: Callable[[], None]) -> None:
        """Calls `wake` once, when DMA next changes the word at this bus address."""
        self._waiters.setdefault(address >> 12, {}).setdefault(address, []).append(wake)

    def written(self, address: int, size: int) -> None:
        if waiters := self._waiters.get(address >> 12):
            for word in range(address & ~3, address + size, 4):
                for wake in waiters.pop(word, ()):
                    wake()

    def _map(self, buffer: Buffer) -> Buffer:
        mapping = _Mapping(buffer)
        self._mappings.insert(self._mappings_up_to(mapping.start), mapping)
        return buffer

    def _mappings_up_to(self, address: int) -> int:
        """How many start at or below it. `bisect` would make an object of every address."""
        low, high = 0, len(self._mappings)
        while low < high:
            middle = low + high >> 1
            if self._mappings[middle].start <= address:
                low = middle + 1
            else:
                high = middle
        return low
