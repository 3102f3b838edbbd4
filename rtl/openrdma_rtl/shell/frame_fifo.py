"""The queue that takes whole frames from one clock to another."""

from amaranth import C, Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ..lib.bits import Expr, assign, delayed, log2, named
from ..lib.fifo import slack_queue
from ..lib.stream import link, new_pulses, pulses
from .crossing import snapshot
from .frames import beat

FIFO_BYTES = 1 << 15
_READ_STAGES = 2


class FrameFifo(wiring.Component):
    """Store and forward, from the domain `write` to `sync`. Reset the two together.

    `i` cannot be stalled: a frame that is bad or does not fit is dropped whole. A frame is offered
    only once it is all there, so `o` never pauses inside one.

    Throughput: a beat a cycle on each side.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self.depth = FIFO_BYTES // (width // 8)
        super().__init__(
            {
                "i": In(pulses(beat(width))),
                "stored": Out(1),
                "overrun": Out(1),
                "level": Out(range(self.depth + 1)),
                "holds_frames": Out(1),
                "o": Out(stream.Signature(beat(width))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # Every beat keeps its first byte. `last` takes that bit, and a row just fills 72-bit RAMs.
        rows = m.submodules.rows = Memory(
            shape=self._width * 9 // 8, depth=self.depth, init=[], attrs={"ram_style": "block"}
        )
        committed, tail = (Signal(log2(self.depth) + 1, name=n) for n in ("committed", "tail"))
        self._write(m, rows, committed, snapshot(m, "tail", tail, "sync", "write"))
        self._read(m, rows, snapshot(m, "committed", committed, "write", "sync"), tail)
        return m

    def _write(self, m: Module, rows: Memory, committed: Expr, tail: Expr) -> None:
        i, given, port = self.i, self.i.payload, rows.write_port(domain="write")
        head = Signal.like(committed, name="head")
        full, lost = Signal(), Signal()
        used = (head - tail)[: len(head)]
        m.d.write += [self.level.eq(used), full.eq(used >= self.depth - 2)]
        m.d.write += self.holds_frames.eq(committed != tail)
        fits, ends = named(m, "fits", ~full & ~lost), i.valid & given.last
        m.d.comb += [
            port.addr.eq(head),
            port.data.eq(Cat(given.data, given.last, given.keep[1:])),
            port.en.eq(i.valid & fits),
            self.stored.eq(ends & fits & ~given.bad),
            self.overrun.eq(ends & ~fits & ~given.bad),
        ]
        with m.If(self.stored):
            m.d.write += [head.eq(head + 1), committed.eq(head + 1)]
        with m.Elif(ends):
            m.d.write += [head.eq(committed), lost.eq(0)]
            m.d.write += full.eq((committed - tail)[: len(head)] >= self.depth - 2)
        with m.Elif(i.valid):
            m.d.write += [head.eq(head + fits), lost.eq(~fits)]

    def _read(self, m: Module, rows: Memory, committed: Expr, tail: Expr) -> None:
        port, width = rows.read_port(), self._width
        read = new_pulses(beat(width), "read")
        out, room = slack_queue(m, "out", read, 16, _READ_STAGES + 1)
        reading = named(m, "reading", room & (tail != committed))
        row = Signal.like(port.data, name="fetched", reset_less=True)
        m.d.sync += [tail.eq(tail + reading), row.eq(port.data)]
        m.d.sync += read.valid.eq(delayed(m, "fetching", reading))
        m.d.comb += port.addr.eq(tail)
        m.d.comb += assign(
            read.payload, data=row[:width], last=row[width], keep=Cat(C(1), row[width + 1 :])
        )
        link(m, out, self.o)
