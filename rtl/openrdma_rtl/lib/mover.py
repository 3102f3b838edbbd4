"""Reads bytes out of a buffer and shifts them to any other byte lane."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .bits import Expr, choose, drive, log2, low_mask, spread, struct
from .pipeline import Pipeline
from .ram import URAM_ROWS, updates
from .repeat import repeat
from .stream import Stream, fired, new_pulses, new_stream, pulses
from .table import Table

IN_FLIGHT = 9
"""The most cycles from the start of a beat to `o`, at any width and depth."""
_POSITION = 13
_START = 28


def within_page(start: Value, moved: Value, wraps: Value, bits: int) -> Value:
    """The address `moved`, which if it `wraps` stays in the aligned 1 << bits around `start`."""
    return Cat(moved[:bits], Mux(wraps, start[bits:], moved[bits : len(start)]))


class Mover(wiring.Component):
    """For each job: `lead` zero bytes, `size` bytes from `start` of a buffer, `trail` zero bytes.

    It starts a beat only while there is `room`, and gives it within IN_FLIGHT cycles.

    A buffer is a ring of two banks, of even and of odd beats, so both beats that an output beat is
    cut from are read at once. A job that `wraps` has a smaller ring: its page of `page_bytes`.
    A job that is `empty` gives no beats. A job may come in the cycle of its last write, and `done`
    pulses with its `note` once its part of the buffer may be reused.

    Throughput: a beat a cycle, and a cycle for an empty job.
    Latency: `latency`, which is 8 cycles from a job to its first beat at 512 bits.
    """

    def __init__(
        self, width: int, depths: list[int], note: data.StructLayout, page_bytes: int = 0
    ) -> None:
        self._lanes = width // 8
        self._depths = depths
        self._page_bits = log2(page_bytes) if page_bytes else _START
        # A bank that is deeper than an UltraRAM takes a cycle to join its parts.
        self._read_latency = 2 + (max(depths) // 2 > URAM_ROWS)
        rotation = (log2(self._lanes) + 1) // 2
        self.latency = 2 + self._read_latency + 1 + rotation
        """The plan and the address, the RAM, the choice of bank, and the rotation."""
        job = struct(buffer=1, start=_START, lead=8, size=13, trail=3, empty=1, note=note, wraps=1)
        beat = struct(data=width, keep=self._lanes, number=8, last=1, note=note)
        super().__init__(
            {
                "writes": In(updates(width)).array(len(depths)),
                "i": In(stream.Signature(job)),
                "room": In(1),
                "o": Out(pulses(beat)),
                "done": Out(pulses(note)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = self._plan(m)
        step, job = steps.p, steps.p.item.job
        beats = new_pulses(0, "beats")
        m.d.comb += steps.ready.eq(self.room | job.empty)
        m.d.comb += beats.valid.eq(steps.valid & self.room & ~job.empty)
        m.d.sync += [self.done.valid.eq(fired(steps) & step.last), self.done.p.eq(job.note)]

        p = Pipeline(m, beats)
        p.note, p.number, p.last = job.note, step.number, step.last
        p.shift = step.item.origin[: log2(self._lanes)]
        p.low, p.high = (self._lanes_before(at, p.number) for at in (job.lead, step.item.end))
        self._read(m, p, step.item)
        self._shift(p)
        m.d.comb += drive(
            self.o.p, data=p.data, keep=p.keep, number=p.number, last=p.last, note=p.note
        )
        assert p.latency == self.latency - 1 <= IN_FLIGHT
        p.finish(self.o)
        return m

    def _plan(self, m: Module) -> Stream:
        """A step for each output beat. `origin` is where byte 0 of the output would be stored."""
        job = self.i.p
        plans = new_stream(struct(job=job.shape(), origin=_START, end=_POSITION), "plans")
        origin = within_page(job.start, job.start - job.lead, job.wraps, self._page_bits)
        m.d.comb += [plans.valid.eq(self.i.valid), self.i.ready.eq(plans.ready)]
        m.d.comb += drive(plans.p, job=job, origin=origin, end=job.lead + job.size)
        final = (job.lead + job.size + job.trail - 1)[log2(self._lanes) : _POSITION]
        return repeat(m, "step", plans, Mux(job.empty, 0, final))

    def _lanes_before(self, position: Value, number: Value) -> Value:
        """How many lanes of this output beat lie before a position in the output."""
        lane = log2(self._lanes)
        beat = position[lane:]
        return Cat(Mux(beat == number, position[:lane], 0), beat > number)

    def _read(self, m: Module, p: Pipeline, plan: Expr) -> None:
        """Output beat n is cut from buffer beat `first + n` and the one after it."""
        lanes, lane = self._lanes, log2(self._lanes)
        first, page_bits = plan.origin[lane:], self._page_bits - lane
        lower, upper = (
            within_page(first, first + p.number + n, plan.job.wraps, page_bits) for n in (0, 1)
        )
        # Of two beats in a row, the even one is in the upper one's row, and the odd one in the
        # lower one's. Each bank has its own address register, since that reaches many RAMs.
        banks = {}
        for buffer in range(len(self._depths)):
            for parity, beat in enumerate((upper, lower)):
                name = f"buffer{buffer}_bank{parity}"
                banks[name] = self._bank(m, name, buffer, parity)
                p.latch(f"{name}_row", beat[1:], plan.job.buffer == buffer)
        p.buffer, p.lower_is_odd = plan.job.buffer, lower[0]
        p.step()

        # They read in every cycle: one enable would be too slow for the RAMs of all banks.
        entries = [bank.read(name, getattr(p, f"{name}_row")) for name, bank in banks.items()]
        for _ in range(self._read_latency - 1):
            p.step()
        # The lanes below the shift come from the upper beat.
        p.from_odd = low_mask(p.shift, lanes) ^ p.lower_is_odd.replicate(lanes)
        p.step()

        even, odd = (choose(p.buffer, entries[parity::2]) for parity in (0, 1))
        from_odd = spread(p.from_odd)
        p.data = odd & from_odd | even & ~from_odd
        p.step()

    def _bank(self, m: Module, name: str, buffer: int, parity: int) -> Table:
        write, rows = self.writes[buffer], self._depths[buffer] // 2
        bank = Table(m, name, 8 * self._lanes, rows, latency=self._read_latency)
        here = write.index[0] == parity
        # With the same row in both, synthesis would drive the two banks from one register.
        bank.write(Mux(here, write.index[1:], 0), write.entry, write.valid & here)
        return bank

    def _shift(self, p: Pipeline) -> None:
        """Rotates by the shift's upper digits, and then by its lowest as it clears other lanes."""
        lanes = self._lanes
        p.coarse = p.shift[2:]
        p.rotate("data", "coarse", 4 * 8)
        p.keep = low_mask(p.high, lanes) & ~low_mask(p.low, lanes)
        p.rotated = choose(p.shift[:2], [p.data.rotate_right(8 * n) for n in range(4)])
        # A multiplexer with zero becomes the register's reset pin, where an AND would take a LUT.
        rotated: Signal = p.rotated
        p.data = Cat(Mux(p.keep[n], rotated.word_select(n, 8), 0) for n in range(lanes))
        p.step()
