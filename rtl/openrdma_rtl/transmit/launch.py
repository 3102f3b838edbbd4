"""Merges writes, probes and acknowledgements into one stream of frames to send."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables, wire
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.layout import Header
from openrdma.abi.records import PacketKind
from openrdma.abi.wire import Opcode

from ..layouts import ACK, FAULT, FETCHED, OUTGOING, QP_ERROR, REPLY
from ..lib.bits import Expr, assign, extend, on_wire
from ..lib.pipeline import Pipeline
from ..lib.ram import mirror, updates
from ..lib.stream import favour, fired, free, new_stream
from ..lib.table import TABLE_BUS, host_table

_REPLIES_IN_A_ROW = 64


def _words(*headers: Header) -> int:
    return sum(header.size for header in headers) // 4


class Launch(wiring.Component):
    """Acknowledgements go first, but cannot starve data. A packet whose QP has stopped is
    cancelled, and one that could not be fetched stops its QP before the next is looked at.

    Throughput: a frame a cycle. Latency: 2 cycles for data, 1 for acknowledgements.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "errors": In(updates(QP_ERROR)),
                "i": In(stream.Signature(FETCHED)),
                "replies": In(stream.Signature(REPLY)),
                "acks": In(stream.Signature(ACK)),
                "o": Out(stream.Signature(OUTGOING)),
                "launched": Out(1),
                "faults": Out(stream.Signature(FAULT)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        o, packets, replies, acks = self.o, self._screen(m), self.replies, self.acks
        control = favour(
            m, "control", replies.valid | acks.valid, packets.valid, free(o), _REPLIES_IN_A_ROW
        )
        sack = favour(m, "sack", replies.valid, acks.valid, free(o) & control, 1)
        m.d.comb += [
            replies.ready.eq(free(o) & control & sack),
            acks.ready.eq(free(o) & control & ~sack),
            packets.ready.eq(free(o) & ~control),
            self.launched.eq(fired(packets)),
        ]
        with m.If(free(o)):
            m.d.sync += o.valid.eq(control | packets.valid)
            with m.If(control):
                m.d.sync += [o.p.eq(0), o.p.reply.eq(1)]
                with m.If(sack):
                    self._reply(m)
                with m.Else():
                    self._ack(m)
            with m.Elif(packets.valid):
                self._packet(m, packets.p)
        return m

    def _screen(self, m: Module) -> Expr:
        config = self._config
        p = Pipeline(m, self.i)
        p.fetched = self.i.p
        index = p.fetched.work.packet.qp
        p.read("error", mirror(m, "errors", self.errors, config.qps, "cause"), index)
        p.read("qp", host_table(m, config, self.tables, tables.QP, "state", "generation"), index)
        p.step()

        packet, failed = p.fetched.work.packet, p.fetched.cause != Cause.NONE
        raw = packet.kind == PacketKind.RAW
        alive = (p.qp.state == tables.QpState.RTS) & (p.qp.generation == packet.generation)
        alive &= p.error.cause == Cause.NONE
        screened = new_stream(0, "screened")
        p.finish(screened)

        o = new_stream(extend(FETCHED, cancelled=1), "packets")
        reporting = screened.valid & failed & alive & ~raw
        reported = self._report(m, reporting, fired(o))
        m.d.comb += [
            *assign(self.faults.p, qp=packet.qp, cause=p.fetched.cause),
            *assign(o.p, p.fetched, cancelled=failed | ~(raw | alive)),
            o.valid.eq(screened.valid & (~reporting | reported)),
            screened.ready.eq(fired(o)),
        ]
        return o

    def _report(self, m: Module, reporting: Expr, passed: Expr) -> Expr:
        reported = Signal()
        m.d.comb += self.faults.valid.eq(reporting & ~reported)
        m.d.sync += reported.eq((reported | fired(self.faults)) & ~passed)
        return reported

    def _packet(self, m: Module, fetched: Expr) -> None:
        work, packet = fetched.work, fetched.work.packet
        signal, probe = packet.kind == PacketKind.SIGNAL, packet.kind == PacketKind.PROBE
        write = Cat(
            on_wire(wire.METH, rqmsn=packet.rqmsn, msn=packet.msn),
            on_wire(wire.TSETH, ftype=1),
            on_wire(
                wire.RETH, va=work.remote_va, r_key=work.rkey, dmalen=Mux(signal, 0, packet.value)
            ),
            on_wire(wire.IMMDT, immediate=Mux(signal, packet.value, 0)),
        )
        write_words = _words(wire.METH, wire.TSETH, wire.RETH) + signal
        m.d.sync += assign(
            self.o.p,
            work,
            body=Mux(probe, on_wire(wire.PETH, probe_id=packet.value, ftype=1), write),
            body_words=Mux(probe, _words(wire.PETH), write_words),
            start=fetched.start,
            udp_length=0,
            reply=0,
            raw=packet.kind == PacketKind.RAW,
            cancelled=fetched.cancelled,
        )

    def _reply(self, m: Module) -> None:
        reply = self.replies.p
        words = Mux(
            reply.opcode == Opcode.SACK, _words(wire.SETH, wire.CC_STATE), _words(wire.NETH)
        )
        m.d.sync += assign(self.o.p, reply, body_words=words)
        m.d.sync += assign(self.o.p.packet, qp=reply.qp, psn=reply.psn, resent=reply.rtx)

    def _ack(self, m: Module) -> None:
        ack = self.acks.p
        body = on_wire(wire.AETH, syndrome=ack.syndrome, msn=ack.msn)
        m.d.sync += assign(self.o.p, opcode=Opcode.ACK, body=body, body_words=_words(wire.AETH))
        m.d.sync += assign(self.o.p.packet, qp=ack.qp, psn=ack.psn)
