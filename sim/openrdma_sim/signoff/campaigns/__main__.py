"""Started by `scripts/signoff`, in the repository's root."""

from pathlib import Path

from .command import application
from .parts import PARTS

if __name__ == "__main__":
    application(PARTS, Path.cwd())(prog_name="scripts/signoff")
