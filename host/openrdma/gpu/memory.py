"""What setting up needs from a GPU, real or simulated."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..driver.memory import ProtectionDomain, Region
from ..driver.nic import Driver


class GpuBuffer(Protocol):
    """Memory that both kernels and the NIC reach."""

    @property
    def address(self) -> int:
        """A kernel's pointer to it."""

    @property
    def size(self) -> int: ...

    @property
    def page_size(self) -> int: ...

    @property
    def pages(self) -> Sequence[int]:
        """The bus address of each page that it touches."""

    def read(self, offset: int, size: int) -> bytes: ...

    def write(self, offset: int, data: bytes) -> None: ...


class Gpu(Protocol):
    def allocate(self, size: int) -> GpuBuffer:
        """Zeroed, and aligned to a page."""

    def doorbell(self, offset: int) -> int:
        """A kernel's pointer to this offset of the doorbell space."""


def register(driver: Driver, pd: ProtectionDomain, buffer: GpuBuffer, **options: Any) -> Region:
    """`options` are those of `Driver.register`."""
    return driver.register(
        pd, buffer.address, buffer.size, buffer.pages, page_size=buffer.page_size, **options
    )
