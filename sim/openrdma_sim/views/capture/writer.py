"""Writes pcap files with nanosecond stamps."""

import struct
from heapq import heappop, heappush
from itertools import count
from pathlib import Path

from .appender import Appender

NANOSECOND_MAGIC = 0xA1B23C4D
ETHERNET = 1

_RECORD = struct.Struct("<IIII")


class PcapWriter:
    """Sorts frames by time, given that none comes more than `disorder_ns` late."""

    def __init__(self, path: Path, disorder_ns: int = 0) -> None:
        self._disorder = disorder_ns
        self._held: list[tuple[int, int, bytes]] = []
        self._order = count()
        header = struct.pack("<IHHiIII", NANOSECOND_MAGIC, 2, 4, 0, 0, 0xFFFF, ETHERNET)
        self._file = Appender(path, header)

    def write(self, time_ns: int, frame: bytes) -> None:
        heappush(self._held, (time_ns, next(self._order), frame))
        self._release(time_ns - self._disorder)

    def close(self) -> None:
        self._release(1 << 62)
        self._file.flush()

    def _release(self, before: int) -> None:
        while self._held and self._held[0][0] < before:
            time, _, frame = heappop(self._held)
            self._file.append(_RECORD.pack(*divmod(time, 10**9), len(frame), len(frame)) + frame)
