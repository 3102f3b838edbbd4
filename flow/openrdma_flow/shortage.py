"""Tells a machine that has run out of disk or memory from any other failure."""

import errno
import os
import re
import signal
import tempfile
from pathlib import Path

from .files import naming

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE = bytes(1 << 16)
_NO_MEMORY = re.compile(
    r"out of memory|memory exhausted|[Cc]annot allocate memory|std::bad_alloc|\bMemoryError"
    r"|failed to map segment|can't start new thread"
)
# As g++, Verilator's launcher and make report a child that the kernel has killed.
_KILLED = re.compile(r"Killed signal terminated|threw signal 9\b|\] Killed$")
_QUOTED_SOURCE = re.compile(r"\s*\d+ \|")


def is_out_of_memory(error: BaseException) -> bool:
    """The loader and the starter of threads say so only in words."""
    in_words = isinstance(error, OSError | ImportError | RuntimeError)
    return isinstance(error, MemoryError) or bool(in_words and _NO_MEMORY.search(str(error)))


def require_room(folder: Path) -> None:
    """Raises what a write there would. Verilator and Yosys do not check all of their own."""
    with naming(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.write(_PROBE)


def check_memory(program: str, status: int, output: str = "") -> None:
    """Raises MemoryError if that is why a program ended with this status and output."""
    lines = _own_lines(output)
    if status == -signal.SIGKILL or any(map(_KILLED.search, lines)):
        raise MemoryError(f"{program} was killed, which is what Linux does when it runs short")
    if said := next(filter(_NO_MEMORY.search, lines), None):
        raise MemoryError(f"{program} says: {said}")


def check_disk(program: str, status: int, output: str, path: Path) -> None:
    """Raises OSError if a program that wrote to `path` ended for lack of room, there or not."""
    if status == -signal.SIGXFSZ or "File size limit exceeded" in output:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(path))
    for line in _own_lines(output):
        for code in _NO_ROOM:
            if os.strerror(code) in line:
                raise OSError(code, f"{program} says: {line}", str(path))


def _own_lines(output: str) -> list[str]:
    return [line.strip()[:300] for line in output.splitlines() if not _QUOTED_SOURCE.match(line)]
