"""Keeps a second run from writing to a folder or a log that a first one is writing to.

The lock is on the folder or file itself. So it holds under any name, leaves no file of its own
among the results, and ends with the process however that ends.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .inputs import InputError

_held: set[int] = set()


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    """Makes the folder if there is none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        cause = "this is a file, not a folder" if folder.is_file() else error.strerror
        raise InputError(f"--out {folder}: {cause}") from None
    with _locked(descriptor, f"--out {folder}", "folder"):
        yield


@contextmanager
def claim_log(log: Path) -> Iterator[None]:
    """Makes an empty log if there is none."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT, 0o666)
    except OSError as error:
        cause = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"--log {log}: {cause}") from None
    with _locked(descriptor, f"--log {log}", "log"):
        yield


@contextmanager
def _locked(descriptor: int, name: str, kind: str) -> Iterator[None]:
    _held.add(descriptor)
    try:
        # Some network file systems have no locks, and one run must still work there.
        with suppress(OSError):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"{name}: another run is writing to this {kind}; wait for it, or name another"
                ) from None
        yield
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            os.close(descriptor)


def _let_go() -> None:
    """A forked worker shares its parent's locks, and may outlive a parent that is killed."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go)
