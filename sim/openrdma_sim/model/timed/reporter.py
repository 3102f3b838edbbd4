"""What the NIC tells software and the GPU: the send log, events, progress and status lines."""

from dataclasses import asdict

from openrdma.abi.causes import Cause
from openrdma.abi.records import EVENT, AxiId, EventKind

from ...agenda import Agenda
from ..context import Descriptor
from ..node import Node
from ..qp import Qp
from ..requester import Event
from ..serial import MASK_32
from .dma import Dma
from .publisher import Publisher
from .timing import TickClock

_RECORD = AxiId.RECORD


class Reporter:
    """All its writes share one AXI ID, so a log record lands before any report that names it."""

    def __init__(self, node: Node, agenda: Agenda, dma: Dma, clock: TickClock) -> None:
        self.node, self.agenda, self.dma, self._clock = node, agenda, dma, clock
        node.counters.keep("events", "events_dropped", "qp_errors")
        self.issued = self.landed = 0
        own = node.settings
        self.status = Publisher(agenda, lambda: own.status_interval, Qp.status, self._write_status)
        self.progress = Publisher(
            agenda, lambda: own.progress_interval, Qp.progress, self._write_progress
        )
        self._stray_until = 0

    def ticks(self) -> int:
        return self._clock.ticks(self.agenda.now)

    def start(self, qp: Qp) -> None:
        self.status.in_memory[qp.index], self.progress.in_memory[qp.index] = qp.status(), b""

    def stop(self, qp: Qp, cause: Cause) -> None:
        if cause and qp.alive and not qp.error:
            qp.error = cause
            self.node.counters["qp_errors"] += 1
            self.event(qp, Event(EventKind.ERROR, code=cause))
            self.changed(qp)

    def log(self, qp: Qp, packet: Descriptor, ev: int) -> None:
        self._write(qp.log_address(packet.psn), packet.log_record(ev, self.ticks()))
        qp.requester.logged(packet)
        self.progress.mark(qp)

    def stray(self, context: int) -> None:
        if self.landed >= self._stray_until:
            self.event(None, Event(EventKind.STRAY_TOKEN, context))
            self._stray_until = self.issued

    def event(self, qp: Qp | None, event: Event) -> None:
        if self.node.rings.events.room <= 0:
            self.node.counters["events_dropped"] += 1
        elif qp:
            self.write_event(event, qp=qp.index, generation=qp.attrs.generation)
        else:
            self.write_event(event)

    def write_event(self, event: Event, **owner: int) -> None:
        """The ring must have room."""
        rings = self.node.rings
        self.node.counters["events"] += 1
        address = rings.event_address()
        stamps = {"time": self.ticks() & MASK_32, "sequence": rings.events.produced}
        self._write(address, EVENT.encode(**asdict(event), **owner, **stamps))

    def changed(self, qp: Qp) -> None:
        """Has both records written, as soon as their intervals allow, if they then differ."""
        self.status.mark(qp)
        self.progress.mark(qp)

    def _write_status(self, qp: Qp, line: bytes) -> None:
        self._write(qp.status_address, line)

    def _write_progress(self, qp: Qp, _untimed: bytes) -> None:
        self._write(qp.progress_address(self.node.settings), qp.progress(self.ticks()))

    def _write(self, address: int, record: bytes) -> None:
        self.issued += 1
        self.dma.write(_RECORD, address, record, self._landed)

    def _landed(self, _error: bool) -> None:
        self.landed += 1
