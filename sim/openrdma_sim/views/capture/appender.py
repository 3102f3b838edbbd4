"""Adds to a file in batches, and holds it open only meanwhile: a run can write thousands."""

from pathlib import Path

from openrdma_flow import files

BATCH_BYTES = 1 << 17


class Appender:
    def __init__(self, path: Path, start: bytes = b"") -> None:
        self._path = path
        self._pending: list[bytes] = []
        self._size = 0
        files.write(path, start)

    def append(self, data: bytes, more: bytes = b"") -> None:
        """The two reach the file together."""
        self._pending.append(data)
        self._pending.append(more)
        self._size += len(data) + len(more)
        if self._size >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        files.append(self._path, b"".join(self._pending))
        self._pending, self._size = [], 0
