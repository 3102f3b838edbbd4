"""The driver's `Device` for a card."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from ..abi import card, registers
from ..abi.registers import Register
from ..driver.closing import Closing
from ..driver.control import WORD_MASK, Control
from ..driver.device import DmaBuffer
from ..driver.memory import PAGE_BYTES
from ..errors import CardError, check_range
from .dma import DmaSpace, HostBuffer
from .linux import Linux
from .pci import find_card
from .vfio import Vfio

GPU_PAGE_BYTES = 64 << 10
LINK_TIMEOUT_NS = 5_000_000_000
_RESET_TIMEOUT_NS = 1_000_000_000
_NAP_NS = 1_000_000

# PCI configuration space.
_COMMAND, _MEMORY_SPACE, _BUS_MASTER = 0x04, 1 << 1, 1 << 2
_FIRST_CAPABILITY, _MOST_CAPABILITIES, _PCI_EXPRESS = 0x34, 48, 0x10
_DEVICE_CONTROL, _RELAXED_ORDERING, _NO_SNOOP = 0x08, 1 << 4, 1 << 11


class Card(Closing):
    """Opens the card at a PCI address, or the only one, and resets its core.

    With `reset` off it changes nothing and can do no DMA: that is for looking at it.
    It is also a `Gpu` for C++ threads of this process.
    """

    def __init__(
        self, address: str | None = None, linux: Linux | None = None, *, reset: bool = True
    ) -> None:
        self.linux = linux = linux or Linux()
        self.pci = find_card(linux, address)
        self.now_ns, self.sleep = linux.now_ns, linux.sleep
        with ExitStack() as cleanup:
            self._vfio = vfio = Vfio(linux, self.pci, cleanup)
            vfio.change_config(_COMMAND, on=_MEMORY_SPACE)
            self._registers = vfio.map_bar(card.CONTROL_BAR, card.CONTROL_BAR_BYTES).words
            if (identity := self.read(card.CARD_ID)) != card.CARD_IDENTITY:
                raise CardError(
                    f"{self.pci.address} has no OpenRDMA shell: its ID reads {identity:#010x}"
                )
            self.clock_mhz = self.read(card.CLOCK_KHZ) / 1000
            self._dma = DmaSpace(linux, vfio, self.pci, cleanup)
            if reset:
                self._take_over(cleanup)
            self.config = Control(self).config
            size = card.doorbell_bar_bytes(self.config)
            self._doorbells = vfio.map_bar(card.DOORBELL_BAR, size)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Stops the card's DMA, and only then frees the memory that it could reach."""
        self._cleanup.close()

    def read_register(self, offset: int) -> int:
        value = self._registers[offset // 4]
        # PCIe answers with all ones for a device that has gone, and a counter may hold them too.
        if value == WORD_MASK == self._registers[registers.ID.offset // 4]:
            raise CardError(f"{self.pci.address} does not answer: its registers read all ones")
        return value

    def write_register(self, offset: int, value: int) -> None:
        self._registers[offset // 4] = value

    def ring(self, offset: int, token: int) -> None:
        self._doorbells.tokens[offset // 8] = token

    def allocate(self, size: int, align: int = PAGE_BYTES) -> HostBuffer:
        return self._dma.allocate(size, align)

    def free(self, buffer: DmaBuffer) -> None:
        self._dma.free(buffer)

    def doorbell(self, offset: int) -> int:
        """This process's pointer to an offset of the doorbell space."""
        check_range("offset", offset, 0, card.doorbell_bar_bytes(self.config) - 1)
        # VFIO maps a page at its first use, and CUDA takes only pages that are mapped.
        _ = self._doorbells.tokens[offset // 8]
        return self._doorbells.address + offset

    def map_peer(self, pages: Sequence[int], page_size: int = GPU_PAGE_BYTES) -> None:
        """Lets the card reach pinned pages in a GPU's BAR. `Driver.register` takes this list."""
        self._dma.map_peer(pages, page_size)

    def unmap_peer(self, pages: Sequence[int], page_size: int = GPU_PAGE_BYTES) -> None:
        """Deregister them first."""
        self._dma.unmap_peer(pages, page_size)

    def read(self, register: Register) -> int:
        offsets = range(register.offset, register.offset + 4 * register.words, 4)
        return sum(self.read_register(at) << 32 * n for n, at in enumerate(offsets))

    @property
    def all_ports(self) -> int:
        return (1 << self.config.ports) - 1

    def set_links(self, *, loopback: bool | None = None, fec: bool | None = None) -> None:
        """For every port. A change restarts the links."""
        for register, on in ((card.LOOPBACK, loopback), (card.RS_FEC, fec)):
            if on is not None:
                self.write_register(register.offset, self.all_ports if on else 0)

    def wait_for_links(self, timeout_ns: int = LINK_TIMEOUT_NS) -> int:
        """Waits until every port has a link. Returns the mask of those that do."""
        self._wait(lambda: self.read(card.LINK_UP) == self.all_ports, timeout_ns)
        return self.read(card.LINK_UP)

    def _take_over(self, cleanup: ExitStack) -> None:
        # With either of these, a flag could land before its data or be missed by a cache.
        control, unsafe = self._device_control(), _RELAXED_ORDERING | _NO_SNOOP
        self._vfio.change_config(control, off=unsafe)
        if self._vfio.read_config(control) & unsafe:
            raise CardError(f"{self.pci.address} keeps relaxed ordering or no-snoop turned on")
        self._vfio.change_config(_COMMAND, on=_BUS_MASTER)
        cleanup.callback(self._vfio.change_config, _COMMAND, off=_BUS_MASTER)
        self._reset()
        cleanup.callback(self._stop)
        if self.read(card.LOOPBACK):  # Left by a self-test that was killed.
            self.write_register(card.LOOPBACK.offset, 0)

    def _reset(self) -> None:
        self.write_register(card.CARD_RESET.offset, 1)
        if not self._wait(lambda: not self.read(card.CARD_RESET), _RESET_TIMEOUT_NS):
            raise CardError(f"{self.pci.address} does not finish its reset: its DMA is unanswered")

    def _stop(self) -> None:
        """A card that cannot be reset still loses its right to DMA."""
        with suppress(CardError):
            self._reset()

    def _wait(self, done: Callable[[], bool], timeout_ns: int) -> bool:
        deadline = self.now_ns() + timeout_ns
        while self.now_ns() < deadline and not done():
            self.sleep(_NAP_NS)
        return done()

    def _device_control(self) -> int:
        at = self._vfio.read_config(_FIRST_CAPABILITY) & 0xFC
        for _ in range(_MOST_CAPABILITIES):
            following, kind = divmod(self._vfio.read_config(at), 256)
            if at and kind == _PCI_EXPRESS:
                return at + _DEVICE_CONTROL
            at = following & 0xFC if at else 0
        raise CardError(f"{self.pci.address} has no PCI Express capability")
