"""The array in which the NIC publishes each requester's state."""

from contextlib import ExitStack
from typing import NamedTuple

from ..abi.causes import Cause
from ..abi.records import PROGRESS
from ..abi.registers import PROGRESS_BASE
from ..control import Control
from ..rings import allocate_aligned

PSN_MASK = (1 << 24) - 1
_RECORD_BITS = 8 * PROGRESS.size
_RECORD_MASK = (1 << _RECORD_BITS) - 1


class Progress(NamedTuple):
    sent: int
    acked: int
    cack: int
    cwnd: int
    consumed: int
    completed: int
    error: Cause


class ProgressArray:
    """Finds the idle QPs that have stirred with one bulk comparison, not a look at each."""

    def __init__(self, control: Control, cleanup: ExitStack) -> None:
        self.buffer = allocate_aligned(control.device, control.config.qps * PROGRESS.size, cleanup)
        control.write(PROGRESS_BASE, self.buffer.bus_address)
        self._idle = 0
        self._seen = b""

    @property
    def any_idle(self) -> bool:
        return self._idle != 0

    def read(self, index: int, generation: int) -> Progress | None:
        """None until the NIC has published something of this life of the QP."""
        fields = PROGRESS.decode(self.buffer.read(index * PROGRESS.size, PROGRESS.size))
        if not fields["published"] or fields["generation"] != generation:
            return None
        counts = (fields[name] for name in Progress._fields[:-1])
        return Progress._make((*counts, Cause(fields["error"])))

    def erase(self, index: int) -> None:
        self.buffer.write(index * PROGRESS.size, bytes(PROGRESS.size))

    def set_idle(self, index: int, idle: bool) -> None:
        mask = _RECORD_MASK << index * _RECORD_BITS
        self._idle = self._idle | mask if idle else self._idle & ~mask

    def stirred(self) -> list[int]:
        """The idle QPs whose records have changed since the last call."""
        seen, self._seen = self._seen, self.buffer.read(0, self._idle.bit_length() // 8)
        if seen == self._seen:
            return []
        changes = int.from_bytes(seen, "little") ^ int.from_bytes(self._seen, "little")
        changes &= self._idle
        indices = []
        while changes:
            indices.append((changes.bit_length() - 1) // _RECORD_BITS)
            changes &= (1 << indices[-1] * _RECORD_BITS) - 1
        return indices[::-1]
