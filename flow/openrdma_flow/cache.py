"""Folders that are built once and then shared by every process of this user."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from .progress import step

_COMPLETE = ".complete"
_KEEP_NEWEST = 32
_KEEP_SECONDS = 24 * 3600


def cache_root() -> Path:
    named = os.environ.get("OPENRDMA_CACHE") or platformdirs.user_cache_dir("openrdma")
    return Path(os.path.realpath(os.path.expanduser(named)))


def digest(*parts: object, files: Iterable[Path] = ()) -> str:
    """A key for the `repr` of some values and the contents of some files, wherever they lie."""
    contents = [(file.name, hashlib.sha256(file.read_bytes()).digest()) for file in files]
    return hashlib.sha256(repr((parts, contents)).encode()).hexdigest()[:20]


def cached(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder for `key`, which `build` fills unless an earlier call has finished doing so.

    What a failed or killed build left stays to be looked at, until the next try replaces it.
    """
    folder = cache_root() / kind / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock(folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        with step(f"Waiting for another process to build {kind}"):
            lock.acquire()
    try:
        if not (folder / _COMPLETE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _prune(folder.parent)
            build(folder)
            (folder / _COMPLETE).touch()
        os.utime(folder)
    finally:
        lock.release()
    return folder


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _prune(kind: Path) -> None:
    """Removes entries that are neither among the newest nor used lately."""
    used = {}
    for folder in kind.iterdir():
        try:
            if folder.is_dir():
                used[folder] = folder.stat().st_mtime
        except FileNotFoundError:
            continue
    for folder in sorted(used, key=used.__getitem__)[:-_KEEP_NEWEST]:
        if time.time() - used[folder] > _KEEP_SECONDS:
            try:
                with _lock(folder).acquire(blocking=False):
                    (folder / _COMPLETE).unlink(missing_ok=True)
                    shutil.rmtree(folder, ignore_errors=True)
            except Timeout:
                continue
