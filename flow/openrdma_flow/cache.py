"""Folders that are built once and then shared by every process of this user."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from . import manifest
from .files import naming
from .progress import console, step

_KEEP_NEWEST = 32
_KEEP_SECONDS = 24 * 3600


def cache_root() -> Path:
    named = os.environ.get("OPENRDMA_CACHE") or platformdirs.user_cache_dir("openrdma")
    return Path(os.path.realpath(os.path.expanduser(named)))


def digest(*parts: object, files: Iterable[Path] = ()) -> str:
    """A key for the `repr` of some values and the contents of some files, wherever they lie."""
    contents = [(file.name, hashlib.sha256(file.read_bytes()).digest()) for file in files]
    return hashlib.sha256(repr((parts, contents)).encode()).hexdigest()[:20]


def cached(
    kind: str,
    key: str,
    build: Callable[[Path], None],
    vouch: Callable[[Path], bool] = lambda folder: False,
) -> Path:
    """The folder for `key`, which `build` fills unless it is whole from an earlier call.

    What a failed or killed build left stays to be looked at, until the next try replaces it.
    An entry that is older than manifests is kept only if `vouch` finds it whole.
    """
    folder = cache_root() / kind / key
    with _locked(folder), naming(folder):
        if not _is_whole(folder, vouch):
            _remove(folder)
            folder.mkdir()
            _prune(folder.parent)
            build(folder)
            manifest.record(folder)
        os.utime(folder)
    return folder


def _is_whole(folder: Path, vouch: Callable[[Path], bool]) -> bool:
    listing = folder / manifest.NAME
    if not listing.is_file():
        return False
    if not listing.stat().st_size and vouch(folder):
        manifest.record(folder)
    if name := manifest.damaged(folder):
        why = "is damaged or missing" if listing.stat().st_size else "lists no files to check"
        console.print(f"note: {folder / name} {why}, so this cache entry is built again")
    return name is None


def _remove(folder: Path) -> None:
    if folder.is_dir():
        (folder / manifest.NAME).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
    else:
        folder.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = _lock(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        with step(f"Waiting for another process to build {folder.parent.name}"):
            lock.acquire()
    except OSError as error:
        cause = f"cannot hold the cache: {error.strerror}. Set OPENRDMA_CACHE to another folder"
        raise OSError(error.errno, cause, str(cache_root())) from None
    try:
        yield
    finally:
        lock.release()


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
                    _remove(folder)
            except Timeout:
                continue
