"""What one QP holds of the NIC's shared RAMs and of host memory."""

from contextlib import ExitStack

from ..abi.records import PACKET
from ..abi.tables import MPR_PACKETS, SCOREBOARD, WINDOW, WINDOW_WORD
from .allocator import Slices, log2_ceil
from .memory import PAGE_BYTES, allocate_aligned, pages_of
from .resources import Resources
from .settings import QpAttributes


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
