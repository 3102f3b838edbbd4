"""Words the failures that are not the NIC's. It loads little, as memory may be what is short."""

import io
import sys
import traceback
from typing import Any, TextIO

from openrdma_flow.files import naming
from openrdma_flow.shortage import is_out_of_memory

BAD_INPUT = 2


def describe(error: Exception) -> str:
    text = str(error)
    if is_out_of_memory(error):
        # The frames still hold what filled the memory, and printing needs a little.
        traceback.clear_frames(error.__traceback__)
        text = f"out of memory: {text}" if text else "out of memory"
    elif isinstance(error, OSError) and error.strerror and error.filename is not None:
        text = f"{error.filename}: {error.strerror}"
    return f"error: {text}"


class _Stream(io.FileIO):
    """Names itself in its first error, and then drops what Python would flush at exit."""

    title, failed = "", False

    def write(self, data: Any) -> int:
        if self.failed:
            return len(data)
        try:
            with naming(self.title):
                return super().write(data)
        except OSError:
            self.failed = True
            raise


def name_standard_streams() -> None:
    if sys.stdout and sys.stdout is sys.__stdout__:
        sys.stdout = _named(sys.__stdout__, "standard output")
    if sys.stderr and sys.stderr is sys.__stderr__:
        sys.stderr = _named(sys.__stderr__, "standard error")


def _named(stream: io.TextIOWrapper, title: str) -> TextIO:
    stream.flush()
    raw = _Stream(stream.fileno(), "w", closefd=False)
    raw.title = title
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, stream.errors, None, by_line)
