"""Checkers for the five promises. They see one NIC's ports and its memory, and nothing inside."""

from .monitor import Checkers
from .promises import BrokenPromise, Promise

__all__ = ["BrokenPromise", "Checkers", "Promise"]
