"""The driver's public names."""

from .abi.causes import Cause
from .abi.tables import Envelope
from .contexts import Binding
from .driver import Completion, Driver
from .errors import ArgumentError, CapacityError, DriverError, DriverTimeoutError, QpError
from .memory import Access, ProtectionDomain, Region
from .paths.entropy import Paths, structured_evs, usid_address
from .paths.health import EvState
from .posting import Work
from .qp import Context, QueuePair, State
from .recovery.progress import Progress
from .recovery.requester import RecoveryStats
from .recovery.selective import SelectiveRepeat
from .settings import PeerInfo, QpAttributes, Settings

__all__ = [
    "Access",
    "ArgumentError",
    "Binding",
    "CapacityError",
    "Cause",
    "Completion",
    "Context",
    "Driver",
    "DriverError",
    "DriverTimeoutError",
    "Envelope",
    "EvState",
    "Paths",
    "PeerInfo",
    "Progress",
    "ProtectionDomain",
    "QpAttributes",
    "QpError",
    "QueuePair",
    "RecoveryStats",
    "Region",
    "SelectiveRepeat",
    "Settings",
    "State",
    "Work",
    "structured_evs",
    "usid_address",
]
