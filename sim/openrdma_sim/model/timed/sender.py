"""The start of the send path: tokens and commands are scheduled, and their payload fetched."""

from collections import deque
from dataclasses import replace
from functools import partial

from openrdma.abi.causes import Cause
from openrdma.abi.config import BACKLOG_TOKENS, RESENDS_IN_A_ROW
from openrdma.abi.records import PacketKind
from openrdma.abi.registers import COMMAND_QUEUE

from ...ports import Board, NicOutputs
from ..context import Descriptor
from ..doorbell import Ring
from ..framer import nominal_size, request_body
from ..node import Node
from ..qp import Qp
from ..tables import mtu_bytes
from ..translation import payload_reads
from .arbiter import Arbiter
from .egress import Egress, Job
from .reporter import Reporter
from .timing import (
    COMMAND_CYCLES,
    FETCH_OVERSHOOT,
    PACKET_CYCLES,
    READ_AHEAD,
    READ_TO_FRAME,
    Alarm,
    Bus,
)


class Sender:
    def __init__(
        self, node: Node, board: Board, outputs: NicOutputs, reporter: Reporter, bus: Bus
    ) -> None:
        self.node, self.reporter, self.agenda = node, reporter, reporter.agenda
        self.cycle_ps = board.cycle_ps
        node.counters.keep("tokens", "tokens_refused", "tokens_stray")
        node.counters.keep("commands_cancelled", "commands_dropped")
        self.egress = Egress(node, board, outputs, reporter, bus, self._sent)
        self.scheduled = self.finished = 0
        self._arbiter = Arbiter()
        self._commands: deque[Descriptor] = deque()
        self._commands_in_a_row = self._command_due = 0
        self._fetching = 0
        """Beats of the transmit buffer."""
        config = node.config
        self._beat_bytes, self._most_reads = config.beat_bytes, config.reads - FETCH_OVERSHOOT
        spare = FETCH_OVERSHOOT * self._beats(config.mtu)
        self._most_beats = config.fetch_bytes // config.beat_bytes - spare
        self._next_slot = 0
        self._alarm = Alarm(self.agenda, self._run)

    def ring(self, ring: Ring) -> None:
        node = self.node
        if ring.context >= node.config.contexts:
            ring = replace(ring, context=ring.context % node.config.contexts)
        qp, context = node.token_qp(ring), node.tables.contexts[ring.context]
        if qp is None:
            node.counters["tokens_stray"] += 1
            self.reporter.stray(ring.context)
        elif cause := qp.refusal or qp.refuses(ring, context):
            qp.refusal = cause
            node.counters["tokens_refused"] += 1
            self.reporter.stop(qp, cause)
        else:
            node.counters["tokens"] += 1
            qp.enqueue(ring, context)
            if len(qp.segmenter.tokens) <= BACKLOG_TOKENS:
                self.consider(qp, express=True)

    def command(self, word: int) -> None:
        if len(self._commands) >= COMMAND_QUEUE:
            self.node.counters["commands_dropped"] += 1
        else:
            self._commands.append(Descriptor.from_command(word))
            self.wake()

    def consider(self, qp: Qp, *, express: bool = False) -> None:
        """Call whenever the QP's send gate may have opened."""
        self._arbiter.wake(qp, express=express)
        self.wake()

    def wake(self) -> None:
        if self._arbiter.busy and self._has_room():
            self._alarm.set(self._next_slot)
        elif self._commands and self._has_room():
            self._alarm.set(max(self._next_slot, self._command_due))

    def _has_room(self) -> bool:
        held = self._fetching
        has_beats = held * self._beat_bytes <= self.node.settings.fetch_limit
        has_reads = self.scheduled - self.finished <= self._most_reads
        return has_beats and held <= self._most_beats and has_reads

    def _beats(self, size: int) -> int:
        """What a packet holds of the transmit buffer: room for its payload at any alignment."""
        return size // self._beat_bytes + 2

    def _run(self) -> None:
        qp, now, had_room = self._arbiter.choose(), self.agenda.now, self._has_room()
        command = self._commands and now >= self._command_due
        if qp or command:
            self._next_slot = now + PACKET_CYCLES * self.cycle_ps
        if command and (self._commands_in_a_row < RESENDS_IN_A_ROW or not qp):
            self._commands_in_a_row += 1
            self._command_due = now + COMMAND_CYCLES * self.cycle_ps
            self._execute(self._commands.popleft())
        elif qp:
            self._commands_in_a_row = 0
            self._send(qp)
        # A packet counts against the buffer only after the next has been let in. So on a full link
        # packets go in pairs, which are too close together for both to be commands.
        if had_room and self._arbiter.busy:
            self._alarm.set(self._next_slot)
        else:
            self.wake()

    def _send(self, qp: Qp) -> None:
        packet = qp.segmenter.take()
        ar = qp.requester.schedule(packet, queue_empty=not qp.segmenter.tokens)
        self._request(qp, packet, ar)
        self.reporter.status.mark(qp)
        self._arbiter.charge(qp, nominal_size(packet, mtu_bytes(qp.attrs)))
        if (tokens := qp.segmenter.tokens) and not qp.may_send():
            self._next_slot += min(len(tokens), READ_AHEAD) * PACKET_CYCLES * self.cycle_ps

    def _execute(self, command: Descriptor) -> None:
        node, qp = self.node, self.node.qp(command.qp)
        if command.kind == PacketKind.RAW:
            fits = command.value <= node.config.mtu
            if fits and (reads := payload_reads(node.tables, command, qp.attrs)):
                return self._fetch(Job(qp, None, command), reads)
        elif qp.takes(command):
            if command.is_write:
                qp.requester.resend(command)
            if qp.wants(command):
                return self._request(qp, command, ar=True)
        node.counters["commands_cancelled"] += 1

    def _request(self, qp: Qp, packet: Descriptor, ar: bool) -> None:
        reads = payload_reads(self.node.tables, packet, qp.attrs)
        if reads is None:
            return self.reporter.stop(qp, Cause.LOCAL_ACCESS)
        body = request_body(packet, self.node.tables.contexts[packet.context], qp.attrs, ar)
        self._fetch(Job(qp, body, packet), reads)

    def _fetch(self, job: Job, reads: list[tuple[int, int]]) -> None:
        job.reads_left, fetched = len(reads), partial(self._fetched, job)
        self.scheduled += 1
        self.egress.packets.append(job)
        for address, size in reads:
            job.size += size
            self.reporter.dma.read(address, size, fetched)
        self._fetching += self._beats(job.size)
        if not reads:
            self._make_ready(job)

    def _fetched(self, job: Job, data: bytes, error: bool) -> None:
        job.pieces.append(data)
        job.reads_left -= 1
        if error:
            self._read_failed(job)
        if not job.reads_left:
            self._make_ready(job)

    def _read_failed(self, job: Job) -> None:
        was_dropped, job.dropped = job.dropped, True
        if job.body:
            self.reporter.stop(job.qp, Cause.DMA_READ)
            for other in self.egress.packets:
                other.dropped |= other.qp is job.qp and other.body is not None
        elif not was_dropped:
            self.node.counters["commands_cancelled"] += 1

    def _make_ready(self, job: Job) -> None:
        job.ready_at = self.agenda.now + READ_TO_FRAME * self.cycle_ps
        self.egress.wake(job.ready_at)

    def _sent(self, job: Job) -> None:
        self.finished += 1
        self._fetching -= self._beats(job.size)
        self.wake()
