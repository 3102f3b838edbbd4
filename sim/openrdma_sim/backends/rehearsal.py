"""Completes a waveform in a child first: Verilator aborts the process if a write to it failed."""

import faulthandler
import fcntl
import os
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def can_complete(waves: Path, complete: Callable[[], object]) -> bool:
    """If so, `complete` is safe to call: the file is as it was, and the disk had room for it."""
    # The child shares this process's place in the file, and moves it.
    before = [(f, os.lseek(f, 0, os.SEEK_CUR), os.fstat(f).st_size) for f in _descriptors(waves)]
    if not (child := os.fork()):
        completed = False
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            completed = bool(complete())
        finally:
            os._exit(0 if completed else 1)
    _, status = os.waitpid(child, 0)
    if status:
        return False
    for file, place, size in before:
        os.ftruncate(file, size)
        os.lseek(file, place, os.SEEK_SET)
    return True


def _descriptors(path: Path) -> list[int]:
    found = []
    for file in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            writes = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if writes and path.is_file() and os.path.samestat(os.fstat(file), path.stat()):
                found.append(file)
    return found
