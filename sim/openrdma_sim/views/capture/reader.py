"""Reads Ethernet frames from pcap and pcapng files, plain or gzipped."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from openrdma_flow.inputs import InputError

from .writer import ETHERNET, NANOSECOND_MAGIC

_PCAP_UNITS = {0xA1B2C3D4: 10**6, NANOSECOND_MAGIC: 10**9}
_SECTION = b"\n\r\r\n"
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _ENHANCED_PACKET = 1, 2, 3, 6
_TSRESOL, _FCSLEN, _TSOFFSET = 9, 13, 14
_PCAP_HAS_FCS = 1 << 26
_MAX_RECORD = 1 << 24
_LINK_NAMES = {
    0: "BSD loopback",
    101: "raw IP",
    105: "802.11",
    113: "Linux cooked, as `-i any` gives",
    127: "802.11 radiotap",
    197: "ERF",
    228: "raw IPv4",
    229: "raw IPv6",
    247: "InfiniBand",
    276: "Linux cooked v2, as `-i any` gives",
}


class CaptureError(InputError):
    """The message names the file and the cause."""


@dataclass(frozen=True)
class Captured:
    number: int
    """Counts from 1 over all of the file's packets, as Wireshark does."""
    time_ns: int
    frame: bytes
    """Without its FCS."""
    bad_fcs: bool
    cut: bool
    """The snapshot length cut it short."""


@dataclass
class _Link:
    kind: int
    units_per_second: int = 10**6
    offset_s: int = 0
    has_fcs: bool = False


def read(path: Path) -> Iterator[Captured]:
    """Yields the frames up to any damage, then raises `CaptureError`."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            yield from _Reader(cast(IO[bytes], source)).frames()
    except (CaptureError, OSError, EOFError, zlib.error) as error:
        raise CaptureError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except (struct.error, IndexError):
        raise CaptureError(f"{path}: damaged: a block is too short for its type") from None


def _unsupported(kind: int) -> CaptureError:
    name = f" ({_LINK_NAMES[kind]})" if kind in _LINK_NAMES else ""
    return CaptureError(f"unsupported link type {kind}{name}; capture on an Ethernet interface")


class _Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._order = "<"
        self._count = 0
        self._time_ns = 0

    def frames(self) -> Iterator[Captured]:
        magic = self._file.read(4)
        if magic == _SECTION:
            return self._pcapng()
        for order, name in (("<", "little"), (">", "big")):
            if units := _PCAP_UNITS.get(int.from_bytes(magic, name)):  # type: ignore[arg-type]
                self._order = order
                return self._pcap(units)
        raise CaptureError("not a pcap or pcapng file" if magic else "the file is empty")

    def _take(self, size: int, may_end: bool = False) -> bytes:
        if not 0 <= size <= _MAX_RECORD:
            raise CaptureError(f"damaged after packet {self._count}: a record claims {size} bytes")
        data = self._file.read(size)
        if len(data) < size and (data or not may_end):
            raise CaptureError(f"truncated: the file is cut off after {self._count} whole packets")
        return data

    def _unpack(self, fields: str, data: bytes) -> tuple[int, ...]:
        return struct.unpack_from(self._order + fields, data)

    def _pcap(self, units: int) -> Iterator[Captured]:
        (kind,) = self._unpack("16xI", self._take(20))
        link = _Link(kind & 0xFFFF, units, has_fcs=bool(kind & _PCAP_HAS_FCS and kind >> 28))
        if link.kind != ETHERNET:
            raise _unsupported(link.kind)
        while header := self._take(16, may_end=True):
            seconds, fraction, size, original = self._unpack("IIII", header)
            yield self._captured(link, seconds * units + fraction, self._take(size), original)

    def _blocks(self) -> Iterator[tuple[int | None, bytes]]:
        """Each block's type and body; None is the type of a section header."""
        kind = _SECTION
        while kind:
            head = self._take(8)
            if kind == _SECTION:
                if head[4:] not in _BYTE_ORDERS:
                    raise CaptureError("not a pcapng file: its byte-order mark is wrong")
                self._order = _BYTE_ORDERS[head[4:]]
            body = head[4:] + self._take(self._unpack("I", head)[0] - 12)
            if body[-4:] != head[:4]:
                raise CaptureError(f"damaged after packet {self._count}: block lengths disagree")
            yield None if kind == _SECTION else self._unpack("I", kind)[0], body[:-4]
            kind = self._take(4, may_end=True)

    def _pcapng(self) -> Iterator[Captured]:
        """Passes over interfaces that are not Ethernet, unless they have all the packets."""
        links: list[_Link] = []
        kinds: set[int] = set()
        for kind, body in self._blocks():
            if kind is None:
                links = []
            elif kind == _INTERFACE:
                links.append(self._interface(body))
            elif kind in (_OLD_PACKET, _SIMPLE_PACKET, _ENHANCED_PACKET):
                interface, time, data, original = self._packet(kind, body)
                if interface >= len(links):
                    raise CaptureError(f"damaged: packet {self._count + 1} has no interface")
                captured = self._captured(links[interface], time, data, original)
                kinds.add(links[interface].kind)
                if links[interface].kind == ETHERNET:
                    yield captured
        if kinds and ETHERNET not in kinds:
            raise _unsupported(min(kinds))

    def _packet(self, kind: int, body: bytes) -> tuple[int, int | None, bytes, int]:
        if kind == _SIMPLE_PACKET:
            (original,) = self._unpack("I", body)
            return 0, None, body[4 : 4 + original], original
        fields = "H2xIIII" if kind == _OLD_PACKET else "IIIII"
        interface, high, low, size, original = self._unpack(fields, body)
        if 20 + size > len(body):
            raise CaptureError(f"damaged: packet {self._count + 1} is longer than its block")
        return interface, high << 32 | low, body[20 : 20 + size], original

    def _interface(self, body: bytes) -> _Link:
        link, options = _Link(self._unpack("H", body)[0]), body[8:]
        while len(options) >= 4:
            code, size = self._unpack("HH", options)
            value, options = options[4 : 4 + size], options[4 + size + -size % 4 :]
            if code == _TSRESOL:
                link.units_per_second = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
            elif code == _FCSLEN:
                link.has_fcs = value[0] != 0
            elif code == _TSOFFSET:
                (link.offset_s,) = self._unpack("q", value)
        return link

    def _captured(self, link: _Link, time: int | None, data: bytes, original: int) -> Captured:
        self._count += 1
        if time is not None:
            self._time_ns = time * 10**9 // link.units_per_second + link.offset_s * 10**9
        cut = len(data) < original
        # Most files do not say that they kept the FCS, but a right one gives itself away.
        good = len(data) > 4 and zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
        strip = not cut and (good or link.has_fcs)
        frame = data[:-4] if strip else data
        return Captured(self._count, self._time_ns, frame, strip and not good, cut)
