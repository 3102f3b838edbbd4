"""The header for kernels, and the CPU's part in setting them up."""

from .header import headers, write_headers
from .memory import Gpu, GpuBuffer, register
from .queue import HANDLE, QUEUE_BYTES, GpuQueue, describe

__all__ = [
    "HANDLE",
    "QUEUE_BYTES",
    "Gpu",
    "GpuBuffer",
    "GpuQueue",
    "describe",
    "headers",
    "register",
    "write_headers",
]
