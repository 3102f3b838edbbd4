"""One direction of a QP, and what it has carried."""

from array import array
from collections.abc import Callable

from openrdma.abi.causes import Cause

from ..checkers.placement import Window
from ..world.frames import psn_distance
from ..world.node import Endpoint


def gbps(size: int, time: int) -> float | None:
    return round(size * 8000 / time, 3) if time > 0 else None


class FlagTimes:
    """A QP's flags land in the order of their tokens, so entry n of each array is of one flag."""

    def __init__(self) -> None:
        self.arrivals, self.stores = array("q"), array("q")
        """At the doorbell, and at the GPU. These two are in the GPU's order."""
        self.packets, self.landings = array("q"), array("q")

    def latencies(self) -> list[int]:
        """From the GPU's store to the flag in memory."""
        tokens = sorted(zip(self.arrivals, self.stores, strict=True))
        return [landed - store for (_, store), landed in zip(tokens, self.landings, strict=False)]


class Transfer:
    def __init__(self, sender: Endpoint, receiver: Endpoint, size: int = 0) -> None:
        self.sender, self.receiver = sender, receiver
        self.src, self.dst = sender.node.index, receiver.node.index
        self.address = (self.dst, receiver.qp.qpn)
        """What tells its writes from all others in the fabric."""
        self.size = size
        self.first_doorbell: int | None = None
        self.last_flag: int | None = None
        """Set once everything is delivered."""
        self.on_delivered: Callable[[], object] = lambda: None
        self.flags = FlagTimes()
        self.first_psn = sender.qp.info().psn
        self._recent = 0

    @property
    def window(self) -> Window:
        """What the checkers have seen reach the receiver's memory."""
        return self.receiver.node.checkers.placement.windows[self.receiver.qp.index]

    @property
    def delivered(self) -> int:
        return self.window.payload

    def number(self, psn: int) -> int:
        """Counts from the first packet, and on past a wrap. `psn` must be a recent one."""
        self._recent += psn_distance(psn, self.first_psn + self._recent)
        return self._recent

    def problem(self) -> str | None:
        for side, end in (("receiver", self.receiver), ("sender", self.sender)):
            if (cause := end.queue.error or end.qp.cause) != Cause.NONE:
                return f"the {side}'s QP stopped: {cause.name}"
        if self.delivered < self.size:
            return f"only {self.delivered} of {self.size} bytes were delivered"
        return None
