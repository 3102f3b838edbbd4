"""A set of QPs that need attention."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal

from .bits import Expr, delayed, fit, log2, named, struct
from .fifo import queue
from .ram import Ram
from .stream import free, new_stream, stallable


def dirty_set(
    m: Module, name: str, size: int, bus: Expr, marks: Sequence[Expr], allow: Expr = None
) -> tuple[Expr, Expr]:
    """Marked indices come out in order, once however often they were marked while they waited.

    The first of `marks` never waits. An index leaves the set as it enters the output register,
    which it does only while `allow` holds, so whoever then reads a table sees every write that was
    marked before. Returns that output and the number of indices behind it. Latency: 2 cycles,
    or 4 with `allow`.
    """
    bits = log2(size)
    index = fit(marks[-1].payload, bits)
    for mark in reversed(marks[:-1]):
        index = Mux(mark.valid, fit(mark.payload, bits), index)
    index = named(m, f"{name}_mark", index)
    for n, mark in enumerate(marks):
        if stallable(mark):
            m.d.comb += mark.ready.eq(~Cat(other.valid for other in marks[:n]).any())

    # An index is in the set while its two bits differ, so each RAM has one writer.
    entered, left = Ram(m, f"{name}_entered", 1, size), Ram(m, f"{name}_left", 1, size)
    was = entered.read(index, transparent=True)
    marked = delayed(m, f"{name}_marked", Cat(mark.valid for mark in marks).any() & ~bus.clearing)
    new = named(m, f"{name}_new", marked & (was == left.read(index)))
    layout = struct(index=bits, phase=1)
    entry = layout(Cat(delayed(m, f"{name}_index", index), ~was))

    push = new_stream(layout, f"{name}_push")
    head = queue(m, f"{name}_head", push, size)
    o = new_stream(bits, name)
    level = Signal(range(size + 2), name=f"{name}_level")
    empty = Signal(init=1, name=f"{name}_empty")
    direct = named(m, f"{name}_direct", new & empty & free(o) & (allow is None))
    allow = 1 if allow is None else allow
    pop = named(m, f"{name}_pop", head.valid & head.ready)
    m.d.comb += [push.valid.eq(new & ~direct), push.p.eq(entry), head.ready.eq(free(o) & allow)]
    with m.If(push.valid != pop):
        m.d.sync += [level.eq(Mux(pop, level - 1, level + 1)), empty.eq(pop & (level == 1))]
    leaving = layout(Mux(empty, entry, head.p))
    with m.If(free(o)):
        m.d.sync += [o.valid.eq(direct | pop), o.p.eq(leaving.index)]

    for ram, item, enable in ((entered, entry, new), (left, leaving, direct | pop)):
        at = Mux(bus.clearing, bus.index, item.index)
        ram.write(at, item.phase & ~bus.clearing, enable | bus.clearing)
    return o, level
