"""The receive path: from a frame to the requester's feedback, or to memory and an answer."""

from openrdma.abi.causes import Cause
from openrdma.abi.records import AxiId
from openrdma.abi.tables import WINDOW_WORD

from ..codec import Packet
from ..commit import Commit
from ..headers import FEEDBACK, WRITES
from ..node import Node
from ..parser import Drop, is_for_host, parse
from ..qp import Qp
from ..translation import locate
from ..work import Ack, Completion, Place, Store
from .reporter import Reporter
from .sender import Sender
from .timing import ANSWER_CYCLES, BITMAP_CYCLES, FILL_CYCLES, WORD_CYCLES, Bus


class Receiver:
    """Also the commit stage's ports."""

    def __init__(self, node: Node, reporter: Reporter, sender: Sender, turns: Bus) -> None:
        self.node, self.counters, self.reporter, self.sender = node, node.counters, reporter, sender
        self.dma, self.egress = reporter.dma, sender.egress
        keep = self.counters.keep
        keep("rx_frames", "rx_overruns", "rx_raw_dropped", *(drop.value for drop in Drop))
        keep("rx_bad_qp", "rx_trimmed", "rx_packets", "rx_duplicates", "rx_out_of_window")
        keep("rx_marked", "rx_refused", "rx_no_buffer", "flags")
        keep("rx_sacks", "rx_acks", "rx_nacks", "rx_stale_feedback", "ev_skips")
        self.commit = Commit(self)
        self.turns = turns
        """Frames take it one at a time."""

    def frame(self, port: int, frame: bytes, bad: bool) -> None:
        self.counters["rx_frames"] += 1
        if not bad and self.dma.buffered + len(frame) > self.node.config.rx_buffer_bytes:
            self.counters["rx_overruns"] += 1
            return
        parsed = Drop.BAD_FRAME if bad else parse(frame, self.node.settings)
        if isinstance(parsed, Packet):
            return self._packet(parsed)
        self.counters[parsed.value] += 1
        if parsed is Drop.FOREIGN and is_for_host(frame, self.node.settings):
            self._raw(port, frame)

    def _raw(self, port: int, frame: bytes) -> None:
        if self.node.rings.raw.room <= 0:
            self.counters["rx_raw_dropped"] += 1
            return
        for store in self.node.rings.raw_frame(port, frame):
            self.commit.add(None, store)

    def _packet(self, packet: Packet) -> None:
        self.counters["rx_trimmed"] += packet.trimmed
        qp = self.node.packet_qp(packet)
        if qp is None:
            self.counters["rx_bad_qp"] += 1
        elif packet.trimmed and packet.bth.opcode not in WRITES:
            return
        elif packet.bth.opcode in FEEDBACK:
            self._feedback(qp, packet)
        else:
            self._request(qp, packet)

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

    def _request(self, qp: Qp, packet: Packet) -> None:
        window = qp.responder.window
        hole = window.cack + 1
        if qp.error:
            response = qp.responder.request_in_error(qp.error, self.reporter.ticks())
        else:
            response = qp.responder.request(packet)
        response.count(packet, self.counters)
        if response.reply:
            self.egress.reply(qp, response.reply)
        self.reporter.stop(qp, response.cause)
        answers = bool(response.reply) + sum(not isinstance(it, Place) for it in response.work)
        cycles = ANSWER_CYCLES * answers + BITMAP_CYCLES * bool(response.reply and window.held)
        if window.cack > hole:
            words = (window.cack + 1) // WINDOW_WORD - hole // WINDOW_WORD
            cycles += FILL_CYCLES + WORD_CYCLES * words
        self.turns.occupy(0, cycles)
        for work in response.work:
            self.commit.add(qp, work)

    def store(self, qp: Qp | None, store: Store) -> Cause:
        if isinstance(store, Completion):
            if qp is None or self.node.rings.completions.room <= 0:
                return Cause.COMPLETION_OVERFLOW
            store = self.node.rings.completion(qp, store)
        address = locate(self.node.tables, store.span)
        if address is None:
            return Cause.DMA_WRITE
        if isinstance(store, Place):
            # An ordered QP's payload waits in its own pages of the pool.
            buffered = 0 if qp and qp.attrs.ordered else len(store.data)
            self.dma.write(AxiId.PAYLOAD, address, store.data, self.commit.payload_done, buffered)
        else:
            self.counters["flags"] += qp is not None
            self.dma.write(AxiId.FLAG, address, store.data, self.commit.flag_done)
        return Cause.NONE

    def acknowledge(self, qp: Qp, ack: Ack) -> None:
        self.egress.reply(qp, ack.body())

    def stop(self, qp: Qp, cause: Cause) -> None:
        self.reporter.stop(qp, cause)
