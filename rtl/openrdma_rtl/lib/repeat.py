"""Turns each item of a stream into a run of steps."""

from amaranth import Module, Signal, Value

from .bits import Expr, struct
from .stream import Stream, new_stream


def repeat(m: Module, name: str, i: Stream, final: Value) -> Stream:
    """Gives each `item` with every `number` from 0 to `final`, for which `last` is set.

    Throughput: a step a cycle, also from one item to the next. Latency: 1 cycle.
    """
    item: Expr = Signal(i.payload.shape(), name=f"{name}_item", reset_less=True)
    number = Signal(len(final), name=f"{name}_number", reset_less=True)
    left = Signal(len(final), name=f"{name}_left", reset_less=True)
    # A register of its own keeps the comparison out of `ready`.
    last = Signal(name=f"{name}_last", reset_less=True)
    o = new_stream(struct(item=i.payload.shape(), number=len(final), last=1), name)
    m.d.comb += [o.p.item.eq(item), o.p.number.eq(number), o.p.last.eq(last)]
    m.d.comb += i.ready.eq(~o.valid | (o.ready & last))
    with m.If(i.ready):
        m.d.sync += [o.valid.eq(i.valid), item.eq(i.payload)]
        m.d.sync += [number.eq(0), left.eq(final), last.eq(final == 0)]
    with m.Elif(o.ready):
        m.d.sync += [number.eq(number + 1), left.eq(left - 1), last.eq(left == 1)]
    return o
