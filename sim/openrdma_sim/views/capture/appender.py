"""Adds to a file in batches, and holds it open only meanwhile: a run can write thousands."""

from pathlib import Path

BATCH_BYTES = 1 << 17


class Appender:
    def __init__(self, path: Path, start: bytes = b"") -> None:
        self._path, self._pending = path, bytearray()
        path.write_bytes(start)

    def append(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        with self._path.open("ab") as file:
            file.write(self._pending)
        self._pending.clear()
