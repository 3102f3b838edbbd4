"""What a cache entry held when it was built, and whether it still does.

Files that are added later are not its concern. A checksum finds accidents, not attacks.
"""

import json
import os
import stat
import zlib
from pathlib import Path
from typing import NamedTuple

from . import files

NAME = ".complete"
_LARGE_BYTES = 128 << 20
"""In an entry of this size, such as a compiler, only a file with a new time is read."""
_CHUNK = 1 << 20


class _File(NamedTuple):
    size: int
    kind: int
    modified_ns: int
    checksum: int


_checksums: dict[tuple[str, int, int, int, int], int] = {}
"""Of the files that this process has read, by name and by all that a write would change."""


def record(folder: Path) -> None:
    listed = {}
    for path in folder.rglob("*"):
        found = path.lstat()
        # An installed Python writes its bytecode again whenever it likes.
        if not stat.S_ISDIR(found.st_mode) and path.name != NAME and path.suffix != ".pyc":
            file = _File(found.st_size, _kind(found), found.st_mtime_ns, _checksum(path, found))
            listed[str(path.relative_to(folder))] = file
    files.replace(folder / NAME, json.dumps(listed))


def damaged(folder: Path) -> str | None:
    """The name of a file that is not as it was recorded, which may be the manifest itself."""
    try:
        listed = json.loads((folder / NAME).read_bytes())
        expected = {name: _File(*fields) for name, fields in listed.items()}
        large = sum(file.size for file in expected.values()) >= _LARGE_BYTES
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return NAME
    retimed = False
    for name, file in expected.items():
        path = f"{folder}/{name}"
        try:
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return name
        if (found.st_size, _kind(found)) != (file.size, file.kind):
            return name
        if large and found.st_mtime_ns == file.modified_ns:
            continue
        state = path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        if state not in _checksums:
            _checksums[state] = _checksum(Path(path), found)
        if _checksums[state] != file.checksum:
            return name
        listed[name], retimed = file._replace(modified_ns=found.st_mtime_ns), large
    if retimed:
        # A cache that was copied or restored is then read once, and not by every process.
        files.replace(folder / NAME, json.dumps(listed))
    return None


def _kind(found: os.stat_result) -> int:
    return stat.S_IFMT(found.st_mode) | found.st_mode & stat.S_IXUSR


def _checksum(path: Path, found: os.stat_result) -> int:
    if stat.S_ISLNK(found.st_mode):
        return zlib.crc32(os.fsencode(os.readlink(path)))
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
