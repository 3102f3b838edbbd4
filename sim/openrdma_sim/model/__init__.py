"""The golden model: OCP MRC and this NIC as plain Python."""

from .timed.nic import ModelBackend

__all__ = ["ModelBackend"]
