"""The end of the send path: replies and fetched packets are sprayed, logged and framed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ...ports import Board, NicOutputs
from ..context import Descriptor
from ..framer import Body, build_frame
from ..node import Node
from ..qp import Qp
from ..sprayer import Sprayer, ev_entry
from ..translation import beats
from .mac import Mac
from .replies import Replies
from .reporter import Reporter
from .timing import EMPTY_WORD_CYCLES, PACKET_CYCLES, Alarm, Bus

REPLIES_IN_A_ROW = 8
"""Replies go first, but a waiting packet gets its turn after this many."""


@dataclass(slots=True)
class Job:
    """A frame to send. A raw frame has no body, and a reply no descriptor."""

    qp: Qp
    body: Body | None
    descriptor: Descriptor | None = None
    size: int = 0
    reads_left: int = 0
    pieces: list[bytes] = field(default_factory=list)
    ready_at: int = 0
    dropped: bool = False

    @property
    def counter(self) -> str:
        return self.body.counter if self.body else "tx_raw"


class Egress:
    def __init__(
        self,
        node: Node,
        board: Board,
        outputs: NicOutputs,
        reporter: Reporter,
        bus: Bus,
        on_sent: Callable[[Job], None],
    ) -> None:
        self.node, self.outputs, self.reporter = node, outputs, reporter
        self.agenda, self.bus, self.on_sent = reporter.agenda, bus, on_sent
        node.counters.keep("tx_packets", "tx_resent", "tx_probes", "tx_raw", "tx_no_port")
        node.counters.keep("tx_sacks", "tx_acks", "tx_naks", "tx_nacks")
        self.sprayer = Sprayer(node.config, node.tables)
        self.macs = [Mac(board) for _ in range(node.config.ports)]
        self.replies = Replies()
        self.packets: deque[Job] = deque()
        self._full_bytes = min(board.port_full_bytes, board.port_queue_bytes)
        self._replies_in_a_row = 0
        self._fenced = 0
        """Packets that a fence waits for, and that must therefore not wait for a link."""
        self._alarm = Alarm(self.agenda, self._run)

    def wake(self, time: int = 0) -> None:
        self._alarm.set(time if time > self.bus.free_at else self.bus.free_at)

    def fence(self) -> None:
        self._fenced = len(self.packets)
        self.wake()

    def _run(self) -> None:
        settings = self.node.settings
        if not settings.port_up and settings.hold_frames and not self._fenced:
            return
        ready = bool(self.packets) and not self.packets[0].reads_left
        if ready and self.packets[0].ready_at > self.agenda.now:
            ready = False
            self.wake(self.packets[0].ready_at)
        if not self.replies:
            sent = ready and self._send_packet()
        elif ready and self._replies_in_a_row >= REPLIES_IN_A_ROW:
            sent = self._send_packet() or self._send_reply()
        else:
            sent = self._send_reply() or (ready and self._send_packet())
        if sent and (self.packets or self.replies):
            self.wake()

    def _send_reply(self) -> bool:
        """It is built only once a port can take it, and until then a later one may replace it."""
        qp = self.replies.next_qp
        up = qp.path.port_mask & self.node.settings.port_up
        if qp.alive and up and not self._with_room(up):
            return False
        self._replies_in_a_row += 1
        return self._try_to_send(Job(qp, self.replies.take()))

    def _send_packet(self) -> bool:
        if sent := self._try_to_send(self.packets[0]):
            self._replies_in_a_row = 0
            self._fenced = max(0, self._fenced - 1)
            # Its room in the transmit buffer is free once its last beat has left.
            self.agenda.at(self.bus.free_at, self.on_sent, self.packets.popleft())
        return sent

    def _try_to_send(self, job: Job) -> bool:
        if job.dropped or (job.body and not job.qp.alive):
            return True
        ev, wanted = None, job.qp.path.port_mask
        if job.descriptor and (job.descriptor.pinned or job.body is None):
            ev = job.descriptor.ev
            wanted = 1 << self.node.config.port_of(ev)
        up = wanted & self.node.settings.port_up
        if not up:
            self.node.counters["tx_no_port"] += 1
            self._account(job, ev or 0)
            return True
        if not (free := self._with_room(up)):
            return False
        port = self.sprayer.pick_port(free)
        least_cycles = PACKET_CYCLES
        if ev is None:
            ev = self.sprayer.pick_ev(job.qp.path, port)
            least_cycles += EMPTY_WORD_CYCLES * self.sprayer.empty_words
        self._send(job, port, ev, least_cycles)
        return True

    def _with_room(self, ports: int) -> int:
        """Of a mask of ports, those that are not full. If all are, wakes when one may not be."""
        free, soonest = 0, None
        for port, mac in enumerate(self.macs):
            if not ports >> port & 1:
                continue
            if mac.waiting(self.agenda.now) < self._full_bytes:
                free |= 1 << port
            elif soonest is None or mac.next_start < soonest:
                soonest = mac.next_start
        if soonest is not None and not free:
            self.wake(soonest)
        return free

    def _account(self, job: Job, ev: int) -> None:
        self.node.counters[job.counter] += 1
        if job.descriptor and job.descriptor.is_write:
            self.reporter.log(job.qp, job.descriptor, ev)

    def _send(self, job: Job, port: int, ev: int, least_cycles: int) -> None:
        node, qp, frame = self.node, job.qp, b"".join(job.pieces)
        if job.body:
            job.body.payload += frame
            entry, hop = ev_entry(node.tables, qp.path, ev), node.tables.next_hops[port]
            now = self.reporter.ticks()
            frame = build_frame(
                job.body, node.settings, qp.attrs, qp.path, entry, now, qp.options, hop
            )
        self._account(job, ev)
        self.sprayer.charge(port, len(frame))
        cycles = max(least_cycles, beats(0, len(frame), self.reporter.dma.beat_bytes))
        whole_at = self.bus.occupy(self.agenda.now, cycles)
        start = self.macs[port].enqueue(whole_at, len(frame))
        self.agenda.at(whole_at, self.outputs.transmit, start, port, frame)
