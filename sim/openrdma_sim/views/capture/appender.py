"""Adds to a file in batches, and holds it open only meanwhile: a run can write thousands."""

from pathlib import Path

from openrdma_flow import files

BATCH_BYTES = 1 << 17


class Appender:
    def __init__(self, path: Path, start: bytes = b"") -> None:
        self._path, self._pending = path, bytearray()
        files.write(path, start)

    def append(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        files.append(self._path, self._pending)
        self._pending.clear()
