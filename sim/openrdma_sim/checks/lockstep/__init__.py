"""Holds any back end to the golden model, watching its ports and which frames it has room for."""

from .mismatch import Mismatch, Unsupported
from .wrapper import LockStep

__all__ = ["LockStep", "Mismatch", "Unsupported"]
