"""Holds any back end to the golden model, watching only its ports."""

from .mismatch import Mismatch, Unsupported
from .wrapper import LockStep

__all__ = ["LockStep", "Mismatch", "Unsupported"]
