"""The array in which the NIC publishes each requester's state."""

from contextlib import ExitStack
from typing import NamedTuple

from ..abi.causes import Cause
from ..abi.records import PROGRESS
from ..abi.registers import PROGRESS_BASE
from ..abi.wire import PSN_MASK
from ..driver.control import Control
from ..driver.memory import allocate_aligned

_SENT = slice(PROGRESS.spans["sent"][0] // 8, sum(PROGRESS.spans["sent"]) // 8)
_NONZERO = bytes([0] + [1] * 255)


class Progress(NamedTuple):
    sent: int
    acked: int
    cack: int
    cwnd: int
    consumed: int
    completed: int
    error: Cause


class ProgressArray:
    """Finds the QPs that have sent with one bulk comparison, not a look at each.

    A set of QPs is an integer with a byte for each, so that bytes convert to it at once.
    """

    def __init__(self, control: Control, cleanup: ExitStack) -> None:
        self.buffer = allocate_aligned(control.device, control.config.qps * PROGRESS.size, cleanup)
        control.write(PROGRESS_BASE, self.buffer.bus_address)
        self._idle = 0
        self._seen = bytearray()

    def read(self, index: int, generation: int) -> Progress | None:
        """None until the NIC has published something of this life of the QP."""
        fields = PROGRESS.decode(self.buffer.read(index * PROGRESS.size, PROGRESS.size))
        if not fields["published"] or fields["generation"] != generation:
            return None
        counts = (fields[name] for name in Progress._fields[:-1])
        return Progress._make((*counts, Cause(fields["error"])))

    def erase(self, index: int) -> None:
        self.buffer.write(index * PROGRESS.size, bytes(PROGRESS.size))

    def watch(self, index: int, first_psn: int) -> None:
        """Sets `sent` as the NIC starts it, so that only a packet counts as a change."""
        at, sent = index * PROGRESS.size, PROGRESS.encode(sent=first_psn - 1 & PSN_MASK)[_SENT]
        self.buffer.write(at + _SENT.start, sent)
        self._seen += bytes(max(0, at + PROGRESS.size - len(self._seen)))
        self._seen[at + _SENT.start : at + _SENT.stop] = sent
        self.set_idle(index, True)

    def set_idle(self, index: int, idle: bool) -> None:
        self._idle = self._idle | 1 << 8 * index if idle else self._idle & ~(1 << 8 * index)

    def senders(self) -> int:
        """The set of QPs whose `sent` has changed since the last call."""
        array = bytearray(self.buffer.read(0, len(self._seen)))
        seen, self._seen = self._seen, array
        if seen == array:
            return 0
        changes = 0
        for at in range(_SENT.start, _SENT.stop):
            old, new = (int.from_bytes(it[at :: PROGRESS.size], "little") for it in (seen, array))
            changes |= old ^ new
        flags = changes.to_bytes(len(array) // PROGRESS.size, "little").translate(_NONZERO)
        return int.from_bytes(flags, "little")

    def idle_among(self, qps: int) -> list[int]:
        qps &= self._idle
        indices = []
        while qps:
            indices.append((qps & -qps).bit_length() // 8)
            qps &= qps - 1
        return indices
