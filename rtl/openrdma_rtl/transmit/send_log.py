"""Stamps each frame and logs each write, so that software can have it sent again."""

from amaranth import Cat, Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import records, tables
from openrdma.abi.config import NicConfig
from openrdma.abi.wire import Opcode

from ..layouts import QP, Outgoing, Route, Sent, Store
from ..lib.bits import assign, build, fit, in_slice, log2, struct
from ..lib.pipeline import Pipeline
from ..lib.ram import updates
from ..lib.stream import drain, fired, new_stream
from ..lib.table import host_table, publish, share_writes
from ..lib.table_bus import TABLE_BUS, written
from .headers import ROUTED

_RECORD = log2(records.PACKET.size)
_LOGGED = (
    "kind", "resent", "psn", "qp", "context", "source", "generation", "destination", "value",
    "offset", "msn", "rqmsn",
)  # fmt: skip


class SendLog(wiring.Component):
    """A record is queued before its frame goes on and before `sent` covers it, so it lands ahead
    of any report that names it.

    Throughput: a frame every 2 cycles. Latency: 3 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "time": In(32),
                "i": In(stream.Signature(struct(route=Route, item=Outgoing))),
                "o": Out(stream.Signature(ROUTED)),
                "records": Out(stream.Signature(Store)),
                "sent": Out(updates(Sent)),
                "advanced": Out(stream.Signature(QP)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus, o = self._config, self.tables, self.o
        p = Pipeline(m, self.i)
        p.frame, p.route, p.time = self.i.p.item, self.i.p.route, self.time
        frame = p.frame
        p.write = ~(frame.reply | frame.raw | (frame.opcode == Opcode.PROBE))
        fields = ("state", "p_key", "log_base", "log_bits")
        p.read("qp", host_table(m, config, bus, tables.QP, *fields, qpn=16), frame.packet.qp)
        p.read("path", host_table(m, config, bus, tables.QP_PATH, "envelope"), frame.packet.qp)
        p.step()

        # This is a frame's last look at its QP, which may have ended since it was launched.
        p.cancelled = p.frame.cancelled | (~p.frame.raw & (p.qp.state == tables.QpState.RESET))
        p.logs = p.write & ~p.cancelled
        p.step()

        packet = p.frame.packet
        base = p.qp.log_base << tables.PAGE_BITS - _RECORD
        slot = Cat(in_slice(base[:15], p.qp.log_bits, packet.psn), base[15:])
        logged = {name: packet[name] for name in _LOGGED}
        record = build(records.PACKET, logged=1, ev=p.route.ev, time=p.time, **logged)
        m.d.comb += assign(self.records.p, address=slot << _RECORD, data=record, size_bits=_RECORD)

        stamped = new_stream(0, "stamped")
        room = ~o.valid & ~self.advanced.valid
        m.d.comb += self.records.valid.eq(stamped.valid & room & p.logs)
        m.d.comb += stamped.ready.eq(room & (self.records.ready | ~p.logs))
        drain(m, o, self.advanced)
        with m.If(fired(stamped)):
            m.d.sync += o.valid.eq(1)
            m.d.sync += assign(
                o.p, p.qp, frame=p.frame, route=p.route, timestamp=p.time, envelope=p.path.envelope
            )
            m.d.sync += o.p.frame.cancelled.eq(p.cancelled)
        first = fired(self.records) & ~packet.resent
        with m.If(first):
            m.d.sync += [self.advanced.valid.eq(1), self.advanced.p.eq(packet.qp)]
        before_first = fit(written(bus, tables.QP_START).sq_psn - 1, 24)
        publish(
            m,
            self.sent,
            *share_writes(m, bus, tables.QP_START, before_first, packet.qp, packet.psn, first),
        )
        p.finish(stamped)
        return m
