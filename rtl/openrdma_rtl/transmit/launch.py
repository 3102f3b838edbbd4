"""Merges writes, probes and acknowledgements into one stream of frames to send."""

from amaranth import Cat, Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables, wire
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.records import PacketKind
from openrdma.abi.wire import Opcode

from ..layouts import Ack, Fetched, Outgoing, QpError, QpFault, Reply, counts, header_words
from ..lib.bits import Expr, assign, extend, on_wire
from ..lib.pipeline import Pipeline
from ..lib.ram import mirror, updates
from ..lib.stream import bounded_priority, drain, fired, new_stream
from ..lib.table import host_table
from ..lib.table_bus import TABLE_BUS

_REPLIES_IN_A_ROW = 64


class Launch(wiring.Component):
    """Acknowledgements go first, but cannot starve data. A packet whose QP has stopped is
    cancelled, and one that could not be fetched stops its QP before the next is looked at.

    Throughput: a frame every 2 cycles. Latency: 3 cycles for data, 1 for acknowledgements.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "errors": In(updates(QpError)),
                "i": In(stream.Signature(Fetched)),
                "replies": In(stream.Signature(Reply)),
                "acks": In(stream.Signature(Ack)),
                "o": Out(stream.Signature(Outgoing)),
                "launched": Out(1),
                "faults": Out(stream.Signature(QpFault)),
                "counts": Out(counts("commands_cancelled")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        o, packets, replies, acks = self.o, self._screen(m), self.replies, self.acks
        control = bounded_priority(
            m, "control", replies.valid | acks.valid, packets.valid, ~o.valid, _REPLIES_IN_A_ROW
        )
        sack = bounded_priority(m, "sack", replies.valid, acks.valid, ~o.valid & control, 1)
        m.d.comb += [
            replies.ready.eq(~o.valid & control & sack),
            acks.ready.eq(~o.valid & control & ~sack),
            packets.ready.eq(~o.valid & ~control),
            self.launched.eq(fired(packets)),
        ]
        drain(m, o)
        with m.If(~o.valid):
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
        entry = new_stream(Fetched, "entry")
        p = Pipeline(m, entry)
        p.fetched = self.i.p
        index = p.fetched.work.packet.qp
        p.read("error", mirror(m, "errors", self.errors, config.qps, "stopped"), index)
        p.read("qp", host_table(m, config, self.tables, tables.QP, "state", "generation"), index)
        p.step()

        packet, failed = p.fetched.work.packet, p.fetched.cause != Cause.NONE
        raw = packet.kind == PacketKind.RAW
        alive = (p.qp.state == tables.QpState.RTS) & (p.qp.generation == packet.generation)
        alive &= ~p.error.stopped
        p.cancelled = failed | ~(raw | alive)
        # A raw frame has no QP to stop.
        m.d.sync += self.counts.commands_cancelled.eq(p.moves & failed & raw)
        faults = self.faults
        drain(m, faults)
        with m.If(p.moves):
            m.d.sync += faults.valid.eq(failed & alive & ~raw)
            m.d.sync += assign(faults.p, qp=packet.qp, cause=p.fetched.cause)
        m.d.comb += entry.valid.eq(self.i.valid & ~faults.valid)
        m.d.comb += self.i.ready.eq(entry.ready & ~faults.valid)
        p.step()

        o = new_stream(extend(Fetched, cancelled=1), "packets")
        m.d.comb += assign(o.p, p.fetched, cancelled=p.cancelled)
        p.finish(o)
        return o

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
        write_words = header_words(wire.METH, wire.TSETH, wire.RETH) + signal
        m.d.sync += assign(
            self.o.p,
            work,
            body=Mux(probe, on_wire(wire.PETH, probe_id=packet.value, ftype=1), write),
            body_words=Mux(probe, header_words(wire.PETH), write_words),
            start=fetched.start,
            udp_length=0,
            reply=0,
            raw=packet.kind == PacketKind.RAW,
            cancelled=fetched.cancelled,
        )

    def _reply(self, m: Module) -> None:
        reply = self.replies.p
        words = Mux(
            reply.opcode == Opcode.SACK,
            header_words(wire.SETH, wire.CC_STATE),
            header_words(wire.NETH),
        )
        m.d.sync += assign(self.o.p, reply, body_words=words)
        m.d.sync += assign(self.o.p.packet, qp=reply.qp, psn=reply.psn, resent=reply.rtx)

    def _ack(self, m: Module) -> None:
        ack = self.acks.p
        body = on_wire(wire.AETH, syndrome=ack.syndrome, msn=ack.msn)
        m.d.sync += assign(
            self.o.p, opcode=Opcode.ACK, body=body, body_words=header_words(wire.AETH)
        )
        m.d.sync += assign(self.o.p.packet, qp=ack.qp, psn=ack.psn)
