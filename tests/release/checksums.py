"""A release's folder is frozen. Its checksums catch an edit, such as a renaming across the tree."""

import hashlib

FILE = "SHA256SUMS"


def of(release):
    """As `sha256sum` prints them."""
    return "".join(
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(release)}\n"
        for file in sorted(release.rglob("*"))
        if file.is_file() and file.name != FILE and "__pycache__" not in file.parts
    )
