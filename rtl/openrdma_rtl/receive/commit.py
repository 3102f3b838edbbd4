"""Flags and transport ACKs, each only when every write before it has had its response."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import records, tables
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.wire import Syndrome

from ..layouts import FLAG_BYTES, QP, Ack, ActionKind, Placed, QpError, QpFault, Store, counts
from ..lib.bits import Expr, assign, build, log2, struct
from ..lib.fifo import queue
from ..lib.pipeline import Pipeline
from ..lib.ram import Ram, mirror, updates
from ..lib.stream import await_response, fired, fork, new_stream, pulses
from ..lib.table import share_writes
from ..lib.table_bus import TABLE_BUS, written

_DEPTH = 512
"""Writes in flight: 2 µs of the smallest packets."""

_VOUCHED = struct(qp=QP, raw=1, stored=1, fails=1, ack=1, psn=24, msn=24, syndrome=8, last=1)


class Commit(wiring.Component):
    """Two in-order queues. Records leave the first on their payload's write response, and a flag is
    stored then. They leave the second on the flag's response, and an ACK is sent then.

    After a failed write, a NAK goes out, and nothing more of that QP is stored or acknowledged.

    Throughput: a record every 2 cycles. Latency: 3 cycles from a response to what it allows.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "errors": In(updates(QpError)),
                "i": In(stream.Signature(Placed)),
                "payload_responses": In(pulses(1)),
                "flag_responses": In(pulses(1)),
                "flags": Out(stream.Signature(Store)),
                "acks": Out(stream.Signature(Ack)),
                "faults": Out(stream.Signature(QpFault)).array(2),
                "done": Out(1),
                "counts": Out(counts("flags")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        failed = mirror(m, "errors", self.errors, self._config.qps, "write_failed")
        self._acknowledge(m, failed, self._store(m, failed))
        return m

    def _await(self, m: Module, name: str, i: Expr, asked: str, responses: Expr) -> Pipeline:
        """A pipeline of the `record`s whose response has come, and whether it was an `error`."""
        waiting = queue(m, f"{name}_waiting", i, _DEPTH)
        errors = queue(m, f"{name}_responses", responses, 2 * _DEPTH)
        p = Pipeline(m, await_response(m, name, waiting, waiting.p[asked], errors), name)
        p.record, p.error = waiting.p, waiting.p[asked] & errors.p
        return p

    def _store(self, m: Module, failed: Ram) -> Expr:
        p = self._await(m, "payload", self.i, "issued", self.payload_responses)
        p.broken = p.error | p.record.page_gone
        p.read("qp", failed, p.record.then.qp)
        p.step()

        then = p.record.then
        flag, completion = then.kind == ActionKind.FLAG, then.kind == ActionKind.COMPLETION
        raw_broken = Signal()
        with m.If(p.moves & then.raw):
            m.d.sync += raw_broken.eq(p.broken)
        cancelled = Mux(then.raw, raw_broken, p.qp.write_failed)
        # A completion has its slot already. Left empty, it would hide all later ones for good.
        stores = ((flag & ~cancelled) | completion) & ~p.broken
        state = Mux(cancelled, records.CANCELLED_COMPLETION, 1)
        entry = build(
            records.COMPLETION, immediate=then.value, length=then.length, qp=then.qp,
            generation=then.generation, written=state, sequence=then.sequence,
        )  # fmt: skip
        m.d.comb += assign(
            self.flags.p,
            address=p.record.address,
            data=Mux(flag, then.value.replicate(4), entry).replicate(2),
            size_bits=Mux(flag, log2(FLAG_BYTES), log2(records.COMPLETION.size)),
        )
        m.d.comb += assign(self.faults[0].p, qp=then.qp, cause=Cause.DMA_WRITE)
        m.d.sync += self.counts.flags.eq(fired(self.flags) & ~then.raw & ~cancelled)

        o, landed = new_stream(_VOUCHED, "vouched"), new_stream(0, "landed")
        ack = then.kind == ActionKind.ACK
        fails = p.broken & ~then.raw & ~p.qp.write_failed
        m.d.comb += assign(o.p, then, stored=stores, fails=fails, ack=ack, last=p.record.last)
        fork(
            m,
            "landed",
            landed,
            (self.flags, stores),
            (self.faults[0], fails),
            (o, 1),
        )
        p.finish(landed)
        return o

    def _acknowledge(self, m: Module, failed: Ram, vouched: Expr) -> None:
        bus = self.tables
        p = self._await(m, "flag", vouched, "stored", self.flag_responses)
        acked_msns = Ram(m, "acked_msns", 24, self._config.qps)
        p.read("qp", failed, p.record.qp)
        p.read("acked_msn", acked_msns, p.record.qp)
        p.step()

        record, broken = p.record, p.qp.write_failed
        nak = record.syndrome != Syndrome.ACK
        flag_fails = p.error & ~record.raw & ~broken
        m.d.comb += assign(
            self.acks.p,
            record,
            msn=Mux(broken | ~record.ack, p.acked_msn, record.msn),
            syndrome=Mux(record.ack, record.syndrome, Syndrome.OPERATION_ERROR),
        )
        initial = written(bus, tables.QP_START).rq_messages
        acked = fired(self.acks) & record.ack & ~broken
        acked_msns.write(
            *share_writes(m, bus, tables.QP_START, initial, record.qp, record.msn, acked)
        )
        m.d.comb += assign(self.faults[1].p, qp=record.qp, cause=Cause.DMA_WRITE)

        stored = new_stream(0, "stored")
        sends = (record.ack & (nak | ~broken)) | record.fails | flag_fails
        fork(m, "stored", stored, (self.acks, sends), (self.faults[1], flag_fails))
        m.d.comb += self.done.eq(fired(stored) & record.last)
        p.finish(stored)
