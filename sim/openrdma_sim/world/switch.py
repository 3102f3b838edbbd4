"""Switch ports: finite queues with two priorities, ECN marking and trimming."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random

from openrdma.abi import registers
from openrdma.abi.wire import Ecn

from ..ports import wire_time
from . import frames
from .faults import Outage, condition
from .frames import Headers, peek
from .kernel import Kernel
from .settings import FabricSettings

TRIMMED = registers.DSCP_TRIMMED.reset
TRIMMED_LAST_HOP = registers.DSCP_LASTHOP.reset
_URGENT = (registers.DSCP_CONTROL.reset, TRIMMED, TRIMMED_LAST_HOP)


class Fate(StrEnum):
    CARRIED = "carried"
    DROPPED = "dropped"
    TRIMMED = "trimmed"
    CORRUPTED = "corrupted"


@dataclass(slots=True)
class Transit:
    """A frame on its way. A hook may set `drop`, `delay_ns` and `bad`, or call `replace`."""

    time: int
    src: int
    dst: int
    port: int
    path: int
    frame: bytes
    headers: Headers | None
    drop: bool = False
    delay_ns: float = 0
    bad: bool = False
    """Its FCS fails."""
    counted: bool = False
    """Its loss needs no further count: it is spoilt already, or an extra copy."""
    arrived: bool = False

    def replace(self, frame: bytes) -> None:
        self.frame, self.headers = frame, peek(frame)

    @property
    def urgent(self) -> bool:
        return self.headers is None or self.headers.dscp in _URGENT

    @property
    def fate(self) -> Fate:
        """What the fabric has done so far to a write that entered it."""
        headers = None if self.bad else self.headers
        if not self.counted:
            return Fate.CARRIED
        if headers and headers.dscp in (TRIMMED, TRIMMED_LAST_HOP):
            return Fate.TRIMMED
        return Fate.DROPPED if headers and headers.icrc_is_good() else Fate.CORRUPTED


@dataclass
class QueueStats:
    frames: int = 0
    bytes: int = 0
    dropped: int = 0
    trimmed: int = 0
    marked: int = 0
    deepest: int = 0


@dataclass
class Switch:
    """What the queues of one node, or of a Clos's core, have in common."""

    kernel: Kernel
    settings: FabricSettings
    rng: Random
    lost: Callable[[Transit], None]

    def overflow(self, transit: Transit, stats: QueueStats, dscp: int) -> bool:
        """Trims or drops a frame that found its queue full. Returns whether it goes on."""
        self.lost(transit)
        headers = transit.headers
        if self.settings.trim and headers and headers.is_write and not transit.urgent:
            transit.replace(frames.trim(headers, dscp))
            stats.trimmed += 1
            return True
        stats.dropped += 1
        return False

    def mark(self, transit: Transit, stats: QueueStats, depth: int) -> None:
        chance = (depth / self.settings.queue - 0.2) / 0.6
        headers = transit.headers
        if chance > 0 and headers and headers.ecn == Ecn.ECT0 and self.rng.random() < chance:
            transit.replace(frames.mark(headers))
            stats.marked += 1


@dataclass
class Path:
    """One way between two nodes on one plane.

    A single NIC port feeds it, in time order, so each frame's departure is known on entry.
    """

    switch: Switch
    gbps: float
    delay: int
    outages: list[Outage]
    stats: QueueStats = field(default_factory=QueueStats)
    _free: int = 0
    _urgent_free: int = 0
    _depth: int = 0
    _waiting: deque[tuple[int, int, int]] = field(default_factory=deque)
    _sending_until: int = 0

    def carry(self, transit: Transit, time: int, gbps: float) -> int | None:
        """Returns when the frame's last bit leaves the queue, or None if it never does."""
        waiting, stats, switch = self._waiting, self.stats, self.switch
        while waiting and waiting[0][0] <= time:
            _, self._sending_until, size = waiting.popleft()
            self._depth -= size
        urgent = transit.urgent
        if not urgent and self._depth + len(transit.frame) > switch.settings.queue:
            if not switch.overflow(transit, stats, TRIMMED):
                return None
            urgent = True
        size = len(transit.frame)
        duration = wire_time(size, gbps)
        if urgent:
            start = max(time, self._sending_until, self._urgent_free)
            if start - time > wire_time(switch.settings.queue, gbps):
                switch.overflow(transit, stats, TRIMMED)
                return None
            self._urgent_free = start + duration
            self._free = max(self._free, time) + duration
        else:
            start = time if time > self._free else self._free
            self._free = start + duration
            if self._depth:
                switch.mark(transit, stats, self._depth)
                stats.deepest = max(stats.deepest, self._depth)
            waiting.append((start, self._free, size))
            self._depth += size
        stats.frames += 1
        stats.bytes += size
        return start + duration


class SharedPort(ABC):
    """A switch's output port, which many senders feed. Control and trimmed frames go first."""

    def __init__(self, switch: Switch, gbps: float, trimmed_dscp: int) -> None:
        self.gbps = gbps
        self.outages: list[Outage] = []
        self.stats = QueueStats()
        self.busy_ps = 0
        self._switch = switch
        self._trimmed_dscp = trimmed_dscp
        self._queues: tuple[deque[Transit], deque[Transit]] = (deque(), deque())
        self._depths = [0, 0]
        self._peak = 0
        self._sending = False

    def take_peak(self) -> int:
        """The most bytes of data that have waited since the last call."""
        peak, self._peak = self._peak, self._depths[0]
        return peak

    def expect(self, time: int, transit: Transit) -> None:
        self._switch.kernel.at(time, self.arrive, transit)

    def arrive(self, transit: Transit) -> None:
        if not self._sending:
            self._send(transit)
            return
        switch, depths, urgent = self._switch, self._depths, transit.urgent
        while depths[urgent] + len(transit.frame) > switch.settings.queue:
            if not switch.overflow(transit, self.stats, self._trimmed_dscp):
                return
            urgent = True
        self._queues[urgent].append(transit)
        depths[urgent] += len(transit.frame)
        if depths[0] > self._peak:
            self._peak = depths[0]
            self.stats.deepest = max(self.stats.deepest, depths[0])

    @abstractmethod
    def _carry(self, transit: Transit, start: int, end: int) -> None:
        """Takes the frame to the link's far end, and has `_send_next` called at `end`."""

    def _send(self, transit: Transit) -> None:
        switch = self._switch
        now, gbps, loss = switch.kernel.now, self.gbps, 0.0
        if self.outages:
            loss, gbps = condition(self.outages, now, gbps)
        if loss and switch.rng.random() < loss:
            transit.drop = True
            switch.lost(transit)
        duration = wire_time(len(transit.frame), gbps)
        self._sending = True
        self.busy_ps += duration
        self._carry(transit, now, now + duration)

    def _send_next(self) -> None:
        urgent = bool(self._queues[True])
        if self._queues[urgent]:
            following = self._queues[urgent].popleft()
            self._depths[urgent] -= len(following.frame)
            if not urgent:
                self._switch.mark(following, self.stats, self._depths[0])
            self._send(following)
        else:
            self._sending = False


class LastHop(SharedPort):
    """The switch port in front of one NIC port. It delivers a frame when its last bit has gone."""

    def __init__(self, switch: Switch, deliver: Callable[[int, Transit], None]) -> None:
        super().__init__(switch, switch.settings.link_gbps, TRIMMED_LAST_HOP)
        self._deliver = deliver

    def _carry(self, transit: Transit, start: int, end: int) -> None:
        self._switch.kernel.at(end, self._sent, start, transit)

    def _sent(self, start: int, transit: Transit) -> None:
        if not transit.drop:
            self.stats.frames += 1
            self.stats.bytes += len(transit.frame)
            self._deliver(start, transit)
        self._send_next()


class CoreLink(SharedPort):
    """One direction of a link between two switches.

    The next switch cuts through, so `forward` gets a frame as it starts, with its start and end.
    """

    def __init__(
        self, switch: Switch, gbps: float, forward: Callable[[Transit, int, int], None]
    ) -> None:
        super().__init__(switch, gbps, TRIMMED)
        self._forward = forward

    def _carry(self, transit: Transit, start: int, end: int) -> None:
        self._switch.kernel.at(end, self._send_next)
        if transit.drop:
            self.stats.dropped += 1
        else:
            self.stats.frames += 1
            self.stats.bytes += len(transit.frame)
            self._forward(transit, start, end)
