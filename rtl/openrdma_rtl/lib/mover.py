"""Reads bytes out of a buffer and shifts them to any other byte lane."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .bits import Expr, assign, choose, log2, low_mask, spread, struct
from .pipeline import Pipeline
from .ram import Ram, updates
from .stream import fired, new_pulses, new_stream, pulses

IN_FLIGHT = 6
_POSITION = 13


class Mover(wiring.Component):
    """For each job: `lead` zero bytes, `size` bytes from `start` of a buffer, `trail` zero bytes.

    It starts a beat only while there is `room`, and gives it within IN_FLIGHT cycles.

    A buffer is two banks, of even and of odd beats, so both beats that an output beat is cut from
    are read at once. A job that is `empty` gives no beats. `done` pulses with a job's `note` once
    its part of the buffer may be reused.

    Throughput: a beat a cycle, and a cycle for an empty job.
    """

    def __init__(self, width: int, depths: list[int], note: data.StructLayout) -> None:
        self._lanes = width // 8
        self._depths = depths
        job = struct(buffer=1, start=28, lead=8, size=13, trail=3, empty=1, note=note)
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
        self._shift(m, self._sequence(m, self._plan(m)))
        return m

    def _plan(self, m: Module) -> Expr:
        lane, job = log2(self._lanes), self.i.p
        address = log2(max(self._depths))
        # Output beat n is made of buffer beat `address + n` and the one after it.
        origin = job.start - job.lead
        plan = {
            "address": origin[lane:][:address],
            "shift": origin[:lane],
            "end": (job.lead + job.size)[:_POSITION],
            "final": (job.lead + job.size + job.trail - 1)[lane:_POSITION],
        }
        fields = {name: len(value) for name, value in plan.items()}
        o = new_stream(struct(job=job.shape(), **fields), "plan")
        m.d.comb += self.i.ready.eq(~o.valid | o.ready)
        with m.If(self.i.ready):
            m.d.sync += o.valid.eq(self.i.valid)
        with m.If(fired(self.i)):
            m.d.sync += assign(o.p, job=job, **plan)
        return o

    def _sequence(self, m: Module, plans: Expr) -> Expr:
        plan = plans.p
        o = new_pulses(struct(plan=plan.shape(), number=8, last=1), "step")
        number = Signal(len(plan.final))
        last = number == plan.final
        m.d.comb += [
            o.valid.eq(plans.valid & ~plan.job.empty & self.room),
            *assign(o.payload, plan=plan, number=number, last=last),
            plans.ready.eq(plan.job.empty | (self.room & last)),
        ]
        with m.If(o.valid):
            m.d.sync += number.eq(Mux(last, 0, number + 1))
        m.d.sync += [self.done.valid.eq(fired(plans)), self.done.payload.eq(plan.job.note)]
        return o

    def _shift(self, m: Module, steps: Expr) -> None:
        lanes, lane = self._lanes, log2(self._lanes)
        step, plan = steps.payload, steps.payload.plan
        p = Pipeline(m, steps)
        p.note, p.buffer, p.shift = plan.job.note, plan.job.buffer, plan.shift
        p.number, p.last = step.number, step.last
        p.lead, p.end = plan.job.lead, plan.end
        p.address = (plan.address + p.number)[: len(plan.address)]
        p.from_odd = low_mask(p.shift, lanes) ^ p.address[0].replicate(lanes)
        for n in range(len(self._depths)):
            p.read(f"even{n}", self._bank(m, n, 0), (p.address + 1)[1:])
            p.read(f"odd{n}", self._bank(m, n, 1), p.address[1:])
        p.step()

        def before(position: Expr) -> Expr:
            """How many lanes of this beat lie before a position in the output."""
            beat = position[lane:]
            return Cat(Mux(beat == p.number, position[:lane], 0), beat > p.number)

        even, odd = (
            choose(p.buffer, [getattr(p, f"{bank}{n}") for n in range(len(self._depths))])
            for bank in ("even", "odd")
        )
        from_odd = spread(p.from_odd)
        p.data = odd & from_odd | even & ~from_odd
        p.low, p.high = before(p.lead), before(p.end)
        p.step()
        p.keep = low_mask(p.high, lanes) & ~low_mask(p.low, lanes)
        p.rotate("data", "shift", 8)
        p.data = p.data & spread(p.keep)
        m.d.comb += assign(
            self.o.payload, data=p.data, keep=p.keep, number=p.number, last=p.last, note=p.note
        )
        p.finish(self.o)

    def _bank(self, m: Module, buffer: int, parity: int) -> Ram:
        write = self.writes[buffer]
        ram = Ram(m, f"buffer{buffer}_bank{parity}", 8 * self._lanes, self._depths[buffer] // 2)
        ram.write(write.index[1:], write.entry, write.valid & (write.index[0] == parity))
        return ram
