"""Second names for paths that make, the shell or a linker would split or expand."""

import errno
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from .cache import digest

# Not TMPDIR, which may be as awkward and may change: installed tools keep these names inside them.
_LINKS = Path(f"/tmp/openrdma-links-{os.getuid()}")
_PLAIN = re.compile(r"[\w./+-]+", re.ASCII)


def plain(path: Path) -> Path:
    """The path itself if it needs no quoting, or else a link to it that always has one name."""
    path = path.absolute()
    if _PLAIN.fullmatch(str(path)):
        return path
    link = _LINKS / digest(str(path))
    try:
        _LINKS.mkdir(mode=0o700, exist_ok=True)
        found = _LINKS.lstat()
        # Programs are run through these links, so nobody else may be able to change them.
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
            raise PermissionError(errno.EPERM, "others can write to it")
        with suppress(FileExistsError):
            link.symlink_to(path)
    except OSError as error:
        cause = f"the build tools cannot take this name, and {_LINKS} cannot hold a link to it"
        raise OSError(error.errno, f"{cause}: {error.strerror}", str(path)) from None
    return link
