"""Writes files so that an error names the file: Python leaves the name out once it is open."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


def write(path: Path, content: str | bytes) -> None:
    """Text is UTF-8."""
    with naming(path):
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def replace(path: Path, content: str | bytes) -> None:
    """As `write`, but a failure leaves the file as it was."""
    real = path.resolve()
    draft = real.with_name(f".{real.name}.new")
    try:
        write(draft, content)
        os.replace(draft, real)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def append(path: Path, content: bytes | bytearray) -> None:
    """Adds all of it or nothing, so that the file still ends with a whole record."""
    with naming(path), io.FileIO(path, "ab") as file:
        start, rest = file.tell(), memoryview(bytes(content))
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            if file.tell() > start:
                file.truncate(start)
            raise
