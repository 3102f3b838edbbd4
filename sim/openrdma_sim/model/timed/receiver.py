"""The receive path: from a frame to the requester's feedback, or to memory and an answer."""

from functools import partial

from openrdma.abi.causes import Cause
from openrdma.abi.records import AxiId

from ...ports import Admission, AdmissionWatcher
from ..codec import Packet
from ..commit import Commit
from ..headers import FEEDBACK, WRITES
from ..node import Node
from ..parser import Drop, is_for_host, parse
from ..qp import Qp
from ..responder import Response, lost_reply, needs_buffer
from ..translation import locate
from ..work import Ack, Completion, Place, Store
from .ingress import Ingress
from .path_events import PathEvents
from .reporter import Reporter
from .sender import Sender


class Receiver:
    """Also the commit stage's ports."""

    def __init__(self, node: Node, reporter: Reporter, sender: Sender, ingress: Ingress) -> None:
        self.node, self.counters, self.reporter, self.sender = node, node.counters, reporter, sender
        self.dma, self.egress = reporter.dma, sender.egress
        keep = self.counters.keep
        keep("rx_frames", "rx_overruns", "rx_raw_dropped", *(drop.value for drop in Drop))
        keep("rx_bad_qp", "rx_trimmed", "rx_packets", "rx_duplicates", "rx_out_of_window")
        keep("rx_marked", "rx_refused", "rx_no_buffer", "flags")
        keep("rx_sacks", "rx_acks", "rx_nacks", "rx_stale_feedback", "ev_skips")
        self.commit = Commit(self)
        self.path_events = PathEvents(reporter)
        self.ingress, self.replies = ingress, self.egress.replies
        self.replies.penalty = ingress.penalty
        self.watcher: AdmissionWatcher | None = None

    def expect(self, time: int, port: int, frame: bytes, bad: bool) -> None:
        """A frame that will have been parsed by then."""
        self.reporter.agenda.at(time, self.frame, port, frame, bad)

    def frame(self, port: int, frame: bytes, bad: bool) -> None:
        self.counters["rx_frames"] += 1
        parsed = Drop.BAD_FRAME if bad else parse(frame, self.node.settings)
        stored = self.ingress.has_room(len(frame))
        if isinstance(parsed, Packet):
            taken = self._queue_packet(parsed, len(frame) if stored else 0)
        else:
            taken = parsed is not Drop.FOREIGN or (stored and self._queue_foreign(port, frame))
            self.counters[parsed.value] += taken
        self.counters["rx_overruns"] += not taken
        if self.watcher:
            admission = Admission.STORED if stored else Admission.NO_ROOM
            self.watcher(admission if taken else admission | Admission.OVERRUN)

    def _queue_packet(self, packet: Packet, stored_bytes: int) -> bool:
        """False if its queue is full."""
        ingress = self.ingress
        queue = ingress.feedback if packet.bth.opcode in FEEDBACK else ingress.requests
        if queue.full:
            return False
        queue.add(stored_bytes, partial(self._packet, packet, stored_bytes > 0))
        return True

    def _queue_foreign(self, port: int, frame: bytes) -> bool:
        if is_for_host(frame, self.node.settings):
            if self.ingress.requests.full:
                return False
            self.ingress.requests.add(len(frame), partial(self._raw, port, frame))
        return True

    def _raw(self, port: int, frame: bytes) -> None:
        if self.node.rings.raw.room <= 0:
            self.counters["rx_raw_dropped"] += 1
            return
        for store in self.node.rings.raw_frame(port, frame):
            self.commit.add(None, store)

    def _packet(self, packet: Packet, stored: bool) -> None:
        self.counters["rx_trimmed"] += packet.trimmed
        qp = self.node.packet_qp(packet)
        if qp is None:
            self.counters["rx_bad_qp"] += 1
        elif packet.trimmed and packet.bth.opcode not in WRITES:
            return
        elif packet.bth.opcode in FEEDBACK:
            self._feedback(qp, packet)
        else:
            self._request(qp, packet, refused=not stored and needs_buffer(packet))

    def _feedback(self, qp: Qp, packet: Packet) -> None:
        if not qp.sending:
            self.counters["rx_stale_feedback"] += 1
            return
        outcome = qp.requester.feedback(packet, self.reporter.ticks())
        self.counters[outcome.counter] += 1
        if outcome.skip is not None:
            self.counters["ev_skips"] += 1
            self.egress.sprayer.skip(qp.path, outcome.skip)
        for event in outcome.events:
            self.reporter.event(qp, event)
        self.reporter.stop(qp, outcome.cause)
        self.reporter.changed(qp)
        self.sender.consider(qp)

    def _request(self, qp: Qp, packet: Packet, refused: bool) -> None:
        self.counters["rx_no_buffer"] += refused
        if qp.error:
            response = qp.responder.request_in_error(qp.error, self.reporter.ticks(), packet)
        elif refused:
            response = qp.responder.no_buffer(packet)
        else:
            response = qp.responder.arrive(packet)
        response.count(packet, self.counters)
        if response.reply or response.trigger:
            self._reply(qp, response)
            if event := lost_reply(packet, response):
                self.path_events.lost_reply(qp, event)
        self.reporter.stop(qp, response.cause)
        for work in response.work:
            self.commit.add(qp, work)

    def _reply(self, qp: Qp, response: Response) -> None:
        body, trigger = response.reply, response.trigger
        if trigger and trigger.probe:
            body = qp.responder.sack(trigger, self.ingress.penalty())
        elif trigger:
            self.replies.sack(qp, trigger)
        if body:
            self.replies.unmerged(qp, body)
        self.egress.wake()

    def store(self, qp: Qp | None, store: Store) -> Cause:
        if isinstance(store, Completion):
            if qp is None or self.node.rings.completions_of(qp).room <= 0:
                return Cause.COMPLETION_OVERFLOW
            store = self.node.rings.completion(qp, store)
        address = locate(self.node.tables, store.span)
        if address is None:
            return Cause.DMA_WRITE
        if isinstance(store, Place):
            # An ordered QP's payload waits in its own pages of the pool.
            buffered = None if qp and qp.attrs.ordered else len(store.data)
            self.dma.write(AxiId.PAYLOAD, address, store.data, self.commit.payload_done, buffered)
        else:
            self.counters["flags"] += qp is not None
            self.dma.write(AxiId.FLAG, address, store.data, self.commit.flag_done, 0)
        return Cause.NONE

    def acknowledge(self, qp: Qp, ack: Ack) -> None:
        self.replies.ack(qp, ack)
        self.egress.wake()

    def stop(self, qp: Qp, cause: Cause) -> None:
        self.reporter.stop(qp, cause)
