"""A NIC's ports as whole transactions: the seam between a back end and the world around it.

Times are picoseconds. The simulation moves in short steps: first the world runs up to the end of
the step and hands each NIC its inputs, then the NICs run up to the same time and hand back their
outputs. No output can have an effect sooner than a step later, so nothing is seen late.

Each channel keeps its order and moves one beat a cycle, no sooner than the time given.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag
from typing import Protocol

from openrdma.abi.config import NicConfig

from .wire import WIRE_OVERHEAD as WIRE_OVERHEAD
from .wire import wire_time as wire_time


@dataclass(frozen=True)
class Board:
    """What surrounds the core: its clock, and a MAC with a store-and-forward queue on each port."""

    clock_mhz: float = 250
    link_gbps: float = 100
    port_full_bytes: int = 8192
    """`port_full` is high while this much waits to start on the wire."""
    port_queue_bytes: int = 32768
    """No frame is begun (`tready` is low) while this much waits at its port."""
    stall: float = 0.0
    """The chance that each channel of each bus pauses in a cycle; for RX, a quarter of it."""
    seed: int = 1

    @property
    def cycle_ps(self) -> int:
        return round(1e6 / self.clock_mhz)


@dataclass
class Window:
    """The span of time that an RTL back end puts in its waves. It may be moved between steps."""

    start: int = 0
    end: int = 1 << 62


class Admission(Flag):
    """What a NIC's ingress did with a frame. No port shows it, so lock step has to be told."""

    STORED = 0
    NO_ROOM = 1
    """It is not in the receive buffer."""
    OVERRUN = 2
    """It was dropped, and counts in `rx_overruns`."""


AdmissionWatcher = Callable[[Admission], None]
"""Is told of every frame, in order. A NIC that can tell has `watch_admissions(watcher) -> True`."""


class NicOutputs(Protocol):
    """Where a NIC's outputs go."""

    def transmit(self, time: int, port: int, frame: bytes) -> None:
        """Called once the MAC has the whole frame; `time` is its start on the wire."""

    def dma_read(self, time: int, address: int, size: int) -> None:
        """A burst from `address`, of whole aligned beats. Answer in order with `read_done`."""

    def dma_write(self, time: int, axi_id: int, address: int, data: bytes) -> None:
        """The strobed bytes of a burst, at its last beat. Answer with `write_done`."""

    def register_done(self, time: int, value: int, error: bool) -> None:
        """The answer to each register read or write, in order. A write's value is 0."""


class Nic(Protocol):
    """A NIC's inputs."""

    def doorbell(self, time: int, offset: int, data: bytes) -> None:
        """One burst. Anything but whole aligned 8-byte words is a torn write."""

    def write_register(self, time: int, offset: int, value: int) -> None: ...

    def read_register(self, time: int, offset: int) -> None: ...

    def receive(self, time: int, port: int, frame: bytes, bad: bool) -> None:
        """A frame that has fully arrived at the MAC; `bad` if its FCS failed."""

    def read_done(self, time: int, data: bytes, error: bool) -> None: ...

    def write_done(self, time: int, axi_id: int, error: bool) -> None: ...

    def set_port_up(self, time: int, mask: int) -> None:
        """All ports start up."""


class Backend(Protocol):
    """NICs of one kind, built as `Backend(config, board, outputs)` with a NicOutputs for each."""

    @property
    def nics(self) -> list[Nic]: ...

    def advance(self, until: int) -> None: ...

    def close(self) -> None: ...


BackendFactory = Callable[[NicConfig, Board, list[NicOutputs]], Backend]
