"""Plays a capture into one NIC as responder."""

from .player import replay
from .setup import Setup, load_setup

__all__ = ["Setup", "load_setup", "replay"]
