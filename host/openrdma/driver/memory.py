"""Protection domains, registered regions and the page table."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Flag, auto
from random import Random

from ..abi.tables import PAGE, PAGE_BITS, REGION
from ..errors import (
    ArgumentError,
    DriverError,
    check_aligned,
    check_bits,
    check_power_of_two,
    check_range,
)
from .allocator import Slices, Slots
from .control import Control
from .device import Device, DmaBuffer

PAGE_BYTES = 1 << PAGE_BITS
LARGEST_PAGE = 2 << 20
_TAGS = (1 << PAGE.spans["tag"][1]) - 1


class Access(Flag):
    LOCAL_READ = auto()
    REMOTE_WRITE = auto()


@dataclass(frozen=True, eq=False)
class ProtectionDomain:
    """A QP reaches only the regions of its own domain."""

    number: int


@dataclass(frozen=True)
class Mapping:
    """A run of page entries, and the tag that they carry."""

    entries: range
    tag: int


@dataclass(eq=False)
class Region:
    """Registered memory. `key` is both its local and its remote key."""

    pd: ProtectionDomain
    key: int
    address: int
    length: int
    access: Access
    page_size: int
    mapping: Mapping = field(repr=False)
    on_move: Callable[[], None] | None = field(default=None, repr=False)
    """Set on the driver's own region, which takes a new key if a user chooses its entry."""

    def covers(self, address: int, length: int) -> bool:
        return self.address <= address and address + length <= self.address + self.length


def allocate_aligned(device: Device, size: int, cleanup: ExitStack) -> DmaBuffer:
    """Whole pages, aligned to their size, which `cleanup` frees."""
    size = max(size, PAGE_BYTES)
    buffer = device.allocate(size, size)
    cleanup.callback(device.free, buffer)
    return buffer


def pages_of(buffer: DmaBuffer) -> range:
    return range(buffer.bus_address, buffer.bus_address + buffer.size, PAGE_BYTES)


class PageTable:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._entries = Slices("pages", "page entries", control.config.pages)
        self._tags: set[int] = set()
        self._last_tag = 0

    def map(self, pages: Sequence[int]) -> Mapping:
        tag = self._next_tag()
        entries = self._entries.allocate(len(pages))
        self._tags.add(tag)
        for index, page in zip(entries, pages, strict=True):
            self._control.write_entry(PAGE, index, frame=page >> PAGE_BITS, tag=tag)
        return Mapping(entries, tag)

    def unmap(self, mapping: Mapping) -> None:
        """Returns once the NIC touches these pages no more."""
        self._control.clear_entries(PAGE, mapping.entries)
        self._control.fence()
        self._entries.free(mapping.entries)
        self._tags.remove(mapping.tag)

    def _next_tag(self) -> int:
        """Tags go round, so that a stashed flag does not find its old tag on a new page."""
        for _ in range(_TAGS):
            self._last_tag = self._last_tag % _TAGS + 1
            if self._last_tag not in self._tags:
                return self._last_tag
        raise DriverError(f"at most {_TAGS} regions and rings can be mapped at once")


class RegionTable:
    def __init__(self, control: Control, pages: PageTable, rng: Random) -> None:
        self._control = control
        self._pages = pages
        self._size = control.config.regions
        self._slots = Slots[Region]("regions", "regions", self._size)
        self._serial = rng.getrandbits(32)

    @property
    def regions(self) -> list[Region]:
        return list(self._slots.holders.values())

    def register(
        self,
        pd: ProtectionDomain,
        address: int,
        length: int,
        pages: Sequence[int],
        page_size: int,
        access: Access,
        key: int | None,
    ) -> Region:
        _check_pages(address, length, pages, page_size)
        if not isinstance(access, Access):
            raise ArgumentError(f"access must be made of Access flags, not {access!r}")
        key = self._new_key() if key is None else self._claim(key)
        region = Region(pd, key, address, length, access, page_size, self._pages.map(pages))
        self._install(region)
        return region

    def deregister(self, region: Region) -> None:
        self.check(region)
        self._control.write_entry(REGION, region.key % self._size)
        self._pages.unmap(region.mapping)
        self._slots.free(region.key % self._size)

    def check(self, region: Region) -> None:
        if self._slots.holders.get(region.key % self._size) is not region:
            raise ArgumentError(f"region {region.key:#x} is not registered with this NIC")

    def check_source(self, region: Region, pd: ProtectionDomain) -> None:
        self.check(region)
        if region.pd is not pd:
            raise ArgumentError(f"region {region.key:#x} is not in the QP's protection domain")
        if Access.LOCAL_READ not in region.access:
            raise ArgumentError(f"region {region.key:#x} was registered without LOCAL_READ")

    def _new_key(self) -> int:
        index = self._slots.vacancy()
        self._serial += 1
        return (self._serial * self._size + index) % (1 << 32)

    def _claim(self, key: int) -> int:
        check_bits("key", key, 32)
        index = key % self._size
        holder = self._slots.holders.get(index)
        if holder is None:
            return key
        if holder.on_move is None:
            raise ArgumentError(
                f"key {key:#x} needs the table entry that key {holder.key:#x} holds: choose keys "
                f"that differ modulo {self._size}, or raise the NIC setting `regions`"
            )
        holder.key = self._new_key()
        self._install(holder)
        holder.on_move()
        self._control.fence()
        self._control.write_entry(REGION, index)
        self._slots.free(index)
        return key

    def _install(self, region: Region) -> None:
        index = region.key % self._size
        bias = region.mapping.entries.start - region.address // region.page_size
        self._slots.fill(index, region)
        self._control.write_entry(
            REGION,
            index,
            key=region.key,
            pd=region.pd.number,
            local_read=Access.LOCAL_READ in region.access,
            remote_write=Access.REMOTE_WRITE in region.access,
            first=region.address,
            last=region.address + region.length - 1,
            page_size=region.page_size.bit_length() - 1 - PAGE_BITS,
            page_bias=bias % self._control.config.pages,
            tag=region.mapping.tag,
        )


def _check_pages(address: int, length: int, pages: Sequence[int], page_size: int) -> None:
    check_bits("address", address, 64)
    check_range("length", length, 1, (1 << 64) - address)
    check_power_of_two("page_size", page_size, PAGE_BYTES, LARGEST_PAGE)
    needed = (address + length - 1) // page_size - address // page_size + 1
    if len(pages) != needed:
        raise ArgumentError(
            f"{length} bytes at {address:#x} touch {needed} pages of {page_size} bytes, "
            f"but {len(pages)} were given"
        )
    for page in pages:
        check_bits("a page's bus address", page, 64)
        check_aligned("a page's bus address", page, page_size)
