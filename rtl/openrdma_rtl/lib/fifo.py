"""Queues whose `ready` and `valid` come straight from registers.

Those of amaranth.lib derive both from a level counter that the handshakes feed, which puts four
LUTs and a carry chain into every stall path that passes through one.
"""

from amaranth import Module, Shape, Signal, Value
from amaranth.lib.memory import Memory

from .bits import delayed, log2
from .ram import Ram, RamStyle
from .stream import Stream, fired, free, new_stream, stallable

_LUT_RAM = 32


def queue_latency(depth: int) -> int:
    """A short queue is in LUT RAM, and a long one in block RAM."""
    return 1 if depth <= _LUT_RAM else 3


def queue(m: Module, name: str, i: Stream, depth: int) -> Stream:
    """Full rate. `depth` is a power of two.

    If `i` cannot be stalled, what comes while the queue is full is lost.
    """
    return _queue(m, name, i, depth)[0]


def slack_queue(
    m: Module, name: str, i: Stream, depth: int, in_flight: int
) -> tuple[Stream, Value]:
    """A queue at the end of a pipeline that cannot stall, and whether that may start another item.

    `in_flight` is the most that the pipeline holds.
    """
    o, used = _queue(m, name, i, depth, can_fill=False)
    return o, delayed(m, f"{name}_room", used < depth - in_flight - 2)


def _queue(
    m: Module, name: str, i: Stream, depth: int, *, can_fill: bool = True
) -> tuple[Stream, Value]:
    """One that cannot fill needs no LUT before the write enables of its RAMs."""
    shape, bits = i.payload.shape(), log2(depth)
    head, tail = Signal(bits, name=f"{name}_head"), Signal(bits, name=f"{name}_tail")
    full, empty = Signal(name=f"{name}_full"), Signal(init=1, name=f"{name}_empty")
    push, pop = Signal(name=f"{name}_push"), Signal(name=f"{name}_pop")
    o = new_stream(shape, name)
    m.d.comb += push.eq(i.valid & ~full if can_fill or stallable(i) else i.valid)
    if stallable(i):
        m.d.comb += i.ready.eq(~full)

    if depth <= _LUT_RAM:
        width = Shape.cast(shape).width
        memory = Memory(shape=width, depth=depth, init=[], attrs={"ram_style": RamStyle.LUT.value})
        m.submodules[f"{name}_queue"] = memory
        write, read = memory.write_port(), memory.read_port(domain="comb")
        m.d.comb += [write.addr.eq(head), write.data.eq(i.payload), write.en.eq(push)]
        m.d.comb += [read.addr.eq(tail), o.p.eq(read.data), o.valid.eq(~empty), pop.eq(fired(o))]
    else:
        ram = Ram(m, f"{name}_queue", shape, depth, RamStyle.BLOCK)
        ram.write(head, i.payload, push)
        # An item waits in the RAM's read port, and then in its output register.
        read = Signal(name=f"{name}_read")
        output = Signal(shape, name=f"{name}_output", reset_less=True)
        m.d.comb += [pop.eq(~empty & (~read | free(o))), o.p.eq(output)]
        m.d.sync += [read.eq(~empty | read & ~free(o)), o.valid.eq(read | ~free(o))]
        entry = ram.read(tail, pop)
        with m.If(read & free(o)):
            m.d.sync += output.eq(entry)

    next_head, next_tail = (head + 1)[:bits], (tail + 1)[:bits]
    with m.If(push):
        m.d.sync += head.eq(next_head)
    with m.If(pop):
        m.d.sync += tail.eq(next_tail)
    m.d.sync += full.eq(~pop & (full | push & (next_head == tail)))
    m.d.sync += empty.eq(~push & (empty | pop & (next_tail == head)))
    return o, (head - tail)[:bits]
