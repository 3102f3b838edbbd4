"""The batches of bytes that cross to a simulator and back, once each way in a step."""

import struct
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import NamedTuple

RESET_CYCLES = 4
PAGE = 4096
RX_STALL_SHARE = 0.25
"""RX pauses less often than the other buses, so that their stalls still back frames up."""
DOORBELL_RESPONSES = 8
"""Under stalls, the host leaves up to this many of the doorbell's responses waiting."""

BUSES = (
    *("doorbell_aw", "doorbell_w", "doorbell_b"),
    *("ctrl_aw", "ctrl_w", "ctrl_b", "ctrl_ar", "ctrl_r"),
    *("dma_ar", "dma_r", "dma_aw", "dma_w", "dma_b"),
    *("tx", "rx"),
)
COUNTS = struct.Struct("<QQ")
"""Busy and stalled cycles of one bus. The answer to COUNT has one for each of BUSES."""


class Kind(IntEnum):
    # To the simulator.
    DOORBELL = auto()
    WRITE_REGISTER = auto()
    READ_REGISTER = auto()
    RECEIVE = auto()
    READ_DONE = auto()
    WRITE_DONE = auto()
    PORT_UP = auto()
    RESET = auto()
    # There and back.
    COUNT = auto()
    PROBE = auto()
    # From the simulator.
    TRANSMIT = auto()
    DMA_READ = auto()
    DMA_WRITE = auto()
    REGISTER_DONE = auto()
    ADMISSION = auto()
    FAULT = auto()


class Message(NamedTuple):
    kind: int
    node: int
    time: int
    address: int = 0
    value: int = 0
    """A register's value, a size, a port, a mask of ports, an AXI ID or an `Admission`."""
    error: bool = False
    data: bytes = b""

    def encode(self) -> bytes:
        return HEADER.pack(*self[:-1], len(self.data)) + self.data


# `struct Header` in harness/link.h reads this.
HEADER = struct.Struct("<BIQQI?I")


def split(batch: bytes) -> Iterator[tuple[int, int, int, int, int, bool, bytes]]:
    """The fields of each message: plain tuples are much quicker to make."""
    at = 0
    while at < len(batch):
        kind, node, time, address, value, error, length = HEADER.unpack_from(batch, at)
        at += HEADER.size + length
        yield kind, node, time, address, value, error, batch[at - length : at]


def decode(batch: bytes) -> Iterator[Message]:
    return map(Message._make, split(batch))
