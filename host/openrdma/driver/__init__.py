"""The driver: an open NIC, its QPs and its memory. `openrdma.verbs` has the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .nic import Completion, Driver

__all__ = ["Completion", "Driver"]


def __getattr__(name: str) -> Any:
    # Recovery uses this package's rings and tables, and `nic` uses recovery, so `nic` loads late.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".nic", __name__), name)
