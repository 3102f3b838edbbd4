"""Writes pcap files with nanosecond stamps."""

import struct
from heapq import heappop, heappush
from itertools import count
from pathlib import Path

NANOSECOND_MAGIC = 0xA1B23C4D
ETHERNET = 1

_RECORD = struct.Struct("<IIII")


class PcapWriter:
    """Sorts frames by time, given that none comes more than `disorder_ns` late."""

    def __init__(self, path: Path, disorder_ns: int = 0) -> None:
        self._path = path
        self._disorder = disorder_ns
        self._held: list[tuple[int, int, bytes]] = []
        self._order = count()
        self._pending = bytearray()
        path.write_bytes(struct.pack("<IHHiIII", NANOSECOND_MAGIC, 2, 4, 0, 0, 0xFFFF, ETHERNET))

    def write(self, time_ns: int, frame: bytes) -> None:
        heappush(self._held, (time_ns, next(self._order), frame))
        self._release(time_ns - self._disorder)
        if len(self._pending) > 1 << 18:
            self._flush()

    def close(self) -> None:
        self._release(1 << 62)
        self._flush()

    def _release(self, before: int) -> None:
        while self._held and self._held[0][0] < before:
            time, _, frame = heappop(self._held)
            self._pending += _RECORD.pack(*divmod(time, 10**9), len(frame), len(frame))
            self._pending += frame

    def _flush(self) -> None:
        # Hundreds of nodes would run out of file handles if each stayed open.
        with self._path.open("ab") as file:
            file.write(self._pending)
        self._pending.clear()
