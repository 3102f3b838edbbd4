"""Keeps one kind of record current in memory for every QP: its status line, or its progress."""

from collections.abc import Callable

from ...agenda import Agenda
from ..qp import Qp
from .timing import TICK_PS, Alarm


class Publisher:
    """Writes in rounds: every QP that has changed, then a pause of `interval` ticks.

    The pause is the NIC's and not each QP's. So when many QPs are busy, software reads an event
    together with a record that is up to an interval older.
    """

    def __init__(
        self,
        agenda: Agenda,
        interval: Callable[[], int],
        read: Callable[[Qp], bytes],
        write: Callable[[Qp, bytes], None],
    ) -> None:
        self._agenda, self._interval, self._read, self._write = agenda, interval, read, write
        self.in_memory: dict[int, bytes] = {}
        """By QP index."""
        self._changed: dict[Qp, None] = {}
        self._next_round = 0
        self._alarm = Alarm(agenda, self._round)

    def mark(self, qp: Qp) -> None:
        if not self._changed:
            self._alarm.set(self._next_round)
        self._changed[qp] = None

    def _round(self) -> None:
        changed, self._changed = self._changed, {}
        for qp in changed:
            record = self._read(qp)
            if qp.alive and record != self.in_memory.get(qp.index):
                self.in_memory[qp.index] = record
                self._write(qp, record)
                self._next_round = self._agenda.now + self._interval() * TICK_PS
