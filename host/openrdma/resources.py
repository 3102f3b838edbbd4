"""The parts of an open NIC that its QPs share, and the slices that each QP holds."""

from collections.abc import Callable
from contextlib import ExitStack
from random import Random

from .abi import registers
from .abi.records import PACKET
from .abi.tables import MPR_PACKETS, SCOREBOARD, WINDOW, WINDOW_WORD
from .addresses import parse_mac
from .allocator import Slices, log2_ceil
from .commands import CommandQueue
from .contexts import ContextTable
from .control import Control
from .memory import PAGE_BYTES, PageTable, RegionTable, pages_of
from .paths.profiles import ProfileTable
from .recovery.policy import PolicyFactory
from .recovery.service import RecoveryService
from .rings import allocate_aligned
from .settings import QpAttributes, Settings
from .tuning import Tuning


class Resources:
    def __init__(
        self,
        control: Control,
        settings: Settings,
        policy: PolicyFactory,
        poll: Callable[[], object],
        cleanup: ExitStack,
    ) -> None:
        config = control.config
        self.control = control
        self.settings = settings
        self.policy = policy
        self.poll = poll
        self.tuning = Tuning(config, settings, control.device.clock_mhz)
        self._write_registers()
        self.pages = PageTable(control)
        self.regions = RegionTable(control, self.pages, Random(f"{settings.seed} {settings.mac}"))
        self.contexts = ContextTable(control)
        self.profiles = ProfileTable(control, settings)
        self.commands = CommandQueue(control, self.tuning)
        self.recovery = RecoveryService(control, settings, self.tuning, cleanup)
        self.logs: set[int] = set()
        """The bus address of each page of every send log."""
        self.tokens = Slices("tokens", "queued tokens", config.tokens)
        self.windows = Slices("window_packets", "packets of PSN window", config.window_packets)
        self.scoreboards = Slices("window_packets", "packets of PSN window", config.window_packets)
        self.credits = Slices("flags", "flag credits", config.flags)
        self.stashes = Slices("flags", "stashed immediates", config.flags)
        self.pool = Slices("reorder_pages", "pages for ordered placement", config.reorder_pages)

    def wait_until(self, done: Callable[[], bool], what: str, timeout_ns: int) -> None:
        """Blocks, and keeps recovery going meanwhile."""

        def poll_and_test() -> bool:
            self.poll()
            return done()

        self.control.wait_until(poll_and_test, what, timeout_ns)

    def _write_registers(self) -> None:
        settings = self.settings
        values = {
            registers.MAC: parse_mac(settings.mac),
            registers.IPV4_ADDRESS: settings.ips.get(4, 0),
            registers.IPV6_ADDRESS: settings.ips.get(6, 0),
            registers.TIME: settings.start_time,
            **self.tuning.registers(),
        }
        for register, value in values.items():
            self.control.write(register, value)


class QpSlices:
    """A QP's share of each RAM, and its send log. `cleanup` gives them back."""

    def __init__(self, shared: Resources, attributes: QpAttributes, cleanup: ExitStack) -> None:
        def take(ram: Slices, count: int) -> range:
            run = ram.allocate_aligned(count)
            cleanup.callback(ram.free, run)
            return run

        self._control = shared.control
        self.queue = take(shared.tokens, attributes.queue_depth)
        sending = take(shared.scoreboards, attributes.mpr * MPR_PACKETS)
        receiving = take(shared.windows, attributes.responder_mpr * MPR_PACKETS)
        self._credits = take(shared.credits, attributes.max_wimm)
        self._stash = take(shared.stashes, attributes.responder_wimm)
        self._pool = take(shared.pool, len(receiving) if attributes.ordered else 0)
        self._scoreboard = range(sending.start // WINDOW_WORD, sending.stop // WINDOW_WORD)
        self._window = range(receiving.start // WINDOW_WORD, receiving.stop // WINDOW_WORD)
        # Two windows, so that a late resend's record cannot land on a live one.
        self.log = allocate_aligned(self._control.device, 2 * len(sending) * PACKET.size, cleanup)
        log_pages = pages_of(self.log)
        shared.logs.update(log_pages)
        cleanup.callback(shared.logs.difference_update, log_pages)

    def clear(self) -> None:
        self._control.clear_entries(WINDOW, self._window)
        self._control.clear_entries(SCOREBOARD, self._scoreboard)

    def fields(self) -> dict[str, int]:
        """Their places, as the QP table names them."""
        sized = {
            "queue": self.queue,
            "scoreboard": self._scoreboard,
            "window": self._window,
            "stash": self._stash,
        }
        return {
            **{f"{name}_base": run.start for name, run in sized.items()},
            **{f"{name}_bits": log2_ceil(len(run)) for name, run in sized.items()},
            "credit_base": self._credits.start,
            "pool_base": self._pool.start,
            "log_base": self.log.bus_address // PAGE_BYTES,
            "log_bits": log2_ceil(self.log.size // PACKET.size),
        }
