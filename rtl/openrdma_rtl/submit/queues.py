"""Checks each token against its context and appends it to its QP's queue."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.records import EventKind
from openrdma.abi.token import PUT_TOKEN, SIGNAL_TOKEN, Op

from ..layouts import (
    ONE_PACKET,
    QP,
    DoorbellStore,
    Event,
    QueuedToken,
    QueueHead,
    QueueTail,
    counts,
)
from ..lib.bits import Expr, assign, in_slice, low_mask, minus, shape_of
from ..lib.pipeline import Pipeline
from ..lib.ram import Ram, mirror, updates
from ..lib.stream import drain, free, pulses
from ..lib.table import host_table, publish, share_writes
from ..lib.table_bus import TABLE_BUS

_DEEP = 8
"""A QP with this many tokens waiting needs no waking: the scheduler cannot take them all in the
cycles by which our copy of the tail lags. That leaves the ready set free for the scheduler."""


class TokenQueues(wiring.Component):
    """The writing side of the queues. A refused token is kept as its queue's `refused` cause,
    which shuts the queue and which the scheduler turns into a fault.

    Throughput: a token a cycle, on any mix of QPs, without stalls. Latency: 3 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(pulses(DoorbellStore)),
                "tails": In(updates(QueueTail)),
                "heads": Out(updates(QueueHead)),
                "tokens": Out(updates(QueuedToken)),
                "wake": Out(pulses(QP)),
                "events": Out(stream.Signature(Event)),
                "counts": Out(counts("tokens", "tokens_refused", "tokens_stray")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = Pipeline(m, self.i)
        self._check(m, p)
        self._append(m, p)
        p.finish()
        return m

    def _check(self, m: Module, p: Pipeline) -> None:
        checked = ("valid", "qp", "src_limit", "dst_limit", "unit", "flag_limit", "own_flag")
        contexts = host_table(
            m, self._config, self.tables, tables.CONTEXT, *checked, "flag_by_destination"
        )
        p.ring, p.early = self.i.payload, self.tables.clearing
        p.read("context", contexts, p.ring.context)
        p.step()

        put, signal = shape_of(PUT_TOKEN)(p.ring.token), shape_of(SIGNAL_TOKEN)(p.ring.token)
        context = p.context
        p.is_signal = put.op == Op.SIGNAL
        p.bad_op = (put.op == Op.INVALID) | Mux(p.is_signal, signal.zero.any(), put.zero.any())
        flag = Mux(context.flag_by_destination, put.destination, context.own_flag)
        p.bad_flag = Mux(p.is_signal, signal.flag, flag) >= context.flag_limit
        p.bad_source = put.source >= context.src_limit
        p.bad_destination = put.destination >= context.dst_limit
        p.low, p.high = put.length * context.unit[:12], put.length * context.unit[12:]
        p.qp, p.bound = context.qp, context.valid & ~p.early
        config = self._config
        fields = ("state", "mtu", "queue_base", "queue_bits")
        qps = host_table(m, config, self.tables, tables.QP, *fields)
        p.read("attributes", qps, p.qp)
        p.read("taken", mirror(m, "tails", self.tails, config.qps, "tail"), p.qp)
        p.step()

        p.extent = (p.low + (p.high[:20] << 12) - 1)[:34]
        p.huge = p.high[20:].any()
        bad_put = ~p.is_signal & (p.bad_source | p.bad_destination)
        bad_index = bad_put | (p.bad_flag & (shape_of(PUT_TOKEN)(p.ring.token).op != Op.PUT))
        p.cause = Mux(
            p.ring.torn,
            Cause.TORN_TOKEN,
            Mux(p.bad_op, Cause.BAD_OP, Mux(bad_index, Cause.BAD_INDEX, Cause.NONE)),
        )[:3]

    def _append(self, m: Module, p: Pipeline) -> None:
        heads = Ram(m, "heads", QueueHead, self._config.qps)
        p.read("queue", heads, p.qp, transparent=True)
        p.last_free = (p.taken.tail + low_mask(p.attributes.queue_bits, 16))[:16]
        p.deep_at = (p.taken.tail + _DEEP)[:16]
        p.stray = ~p.bound | (p.attributes.state == tables.QpState.RESET)
        p.step()

        qp, head, stray = p.attributes, p.queue.head, p.stray
        too_long = ~p.is_signal & (p.huge | (~p.extent[-1] & p.extent[31:].any()))
        full = minus(p.last_free, head)[-1]
        cause = self._verdict(m, p, too_long, full)
        accepted = p.valid & ~stray & (cause == Cause.NONE)

        put, signal = shape_of(PUT_TOKEN)(p.ring.token), shape_of(SIGNAL_TOKEN)(p.ring.token)
        # An empty put's extent is all ones, which sets EMPTY too.
        one_packet = p.extent[-1] | ~(p.extent[8:ONE_PACKET] & ~low_mask(qp.mtu, 23)).any()
        m.d.sync += self.tokens.valid.eq(accepted)
        m.d.sync += self.tokens.index.eq(in_slice(qp.queue_base, qp.queue_bits, head))
        m.d.sync += assign(
            self.tokens.entry,
            put,
            context=p.ring.context,
            destination=Mux(p.is_signal, signal.flag, put.destination),
            value=Mux(p.is_signal, signal.value, Cat(p.extent[:ONE_PACKET], one_packet)),
        )

        # A refused queue is never read again, so its head may move too.
        after = Signal(QueueHead)
        m.d.comb += assign(after, head=head + 1, refused=cause)
        write = share_writes(m, self.tables, tables.QP_START, 0, p.qp, after, p.valid & ~stray)
        heads.write(*write)
        publish(m, self.heads, *write)
        refused = p.cause.any() | too_long | full
        wakes = p.valid & ~stray & (minus(head, p.deep_at)[-1] | refused)
        m.d.comb += [self.wake.valid.eq(wakes), self.wake.payload.eq(p.qp)]

        drain(m, self.events)
        with m.If(p.valid & stray & free(self.events)):
            m.d.sync += self.events.valid.eq(1)
            m.d.sync += assign(self.events.p, kind=EventKind.STRAY_TOKEN, psn=p.ring.context)
        m.d.sync += assign(
            self.counts,
            tokens=accepted,
            tokens_refused=p.valid & ~stray & ~accepted,
            tokens_stray=p.valid & stray,
        )

    def _verdict(self, m: Module, p: Pipeline, too_long: Expr, full: Expr) -> Expr:
        cause = Signal(3)
        with m.If(p.queue.refused != Cause.NONE):
            m.d.comb += cause.eq(p.queue.refused)
        with m.Elif(p.cause != Cause.NONE):
            m.d.comb += cause.eq(p.cause)
        with m.Elif(too_long):
            m.d.comb += cause.eq(Cause.BAD_LENGTH)
        with m.Elif(p.attributes.state != tables.QpState.RTS):
            m.d.comb += cause.eq(Cause.NOT_READY)
        with m.Elif(full):
            m.d.comb += cause.eq(Cause.QUEUE_OVERFLOW)
        return cause
