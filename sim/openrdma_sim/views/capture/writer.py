"""Writes pcap files with nanosecond stamps."""

import struct
from pathlib import Path

from .appender import Appender

NANOSECOND_MAGIC = 0xA1B23C4D
ETHERNET = 1

_PS_PER_NS = 1000
_RECORD = struct.Struct("<IIII")


class PcapWriter:
    """Sorts frames by time, given that none comes more than `disorder_ns` late."""

    def __init__(self, path: Path, disorder_ns: int = 0) -> None:
        self._disorder = disorder_ns
        self._held: list[tuple[int, bytes]] = []
        self._next_release = 0
        header = struct.pack("<IHHiIII", NANOSECOND_MAGIC, 2, 4, 0, 0, 0xFFFF, ETHERNET)
        self._file = Appender(path, header)

    def write(self, time_ns: int, frame: bytes) -> None:
        held = self._held
        place = len(held)
        while place and held[place - 1][0] > time_ns:
            place -= 1
        held.insert(place, (time_ns, frame))
        if time_ns >= self._next_release:
            self._next_release = time_ns + self._disorder
            self._release(time_ns - self._disorder)

    def close(self) -> None:
        self._release(1 << 62)
        self._file.flush()

    def _release(self, before: int) -> None:
        count = 0
        for time, frame in self._held:
            if time >= before:
                break
            header = _RECORD.pack(time // 10**9, time % 10**9, len(frame), len(frame))
            self._file.append(header, frame)
            count += 1
        del self._held[:count]


class Capture:
    """A tap on a node's ports that feeds a writer. Its time 0 is `origin`, in picoseconds."""

    def __init__(self, writer: PcapWriter, origin: int) -> None:
        self._writer, self._origin = writer, origin

    def tap(self, time: int, port: int, frame: bytes) -> None:
        self._writer.write(max(0, time - self._origin) // _PS_PER_NS, frame)
