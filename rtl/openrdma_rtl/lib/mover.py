"""Reads bytes out of a buffer and shifts them to any other byte lane."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .bits import Expr, assign, below, choose, log2, spread, struct
from .pipeline import Pipeline
from .ram import mirror, updates
from .stream import fired, new_stream, pulses

IN_FLIGHT = 7
_POSITION = 13


class Mover(wiring.Component):
    """For each job: `lead` zero bytes, `size` bytes from `start` of a buffer, `trail` zero bytes.

    It starts a beat only while there is `room`, and gives it within IN_FLIGHT cycles.

    Throughput: a beat a cycle. A job whose first beat needs two beats of
    the buffer costs a cycle more, unless it `follows` on from the job before. A job that is `empty`
    gives no beats. `done` pulses with a job's `note` once its part of the buffer may be reused.
    """

    def __init__(self, width: int, depths: list[int], note: data.StructLayout) -> None:
        self._lanes = width // 8
        self._depths = depths
        job = struct(buffer=1, start=28, lead=8, size=13, trail=3, follows=1, empty=1, note=note)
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
        # Output beat n is made of buffer beats `address + n` and the one before it.
        origin = job.start - job.lead - 1
        plan = {
            "address": (origin[lane:] + 1)[:address],
            "shift": (job.start - job.lead)[:lane],
            "prime": ~job.follows & (job.lead[lane:] == 0) & (job.start[:lane] > job.lead[:lane]),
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
        step = struct(plan=plan.shape(), address=len(plan.address), number=8, prime=1, last=1)
        o = pulses(step).create(path=("step",))
        number = Signal(len(plan.final))
        primed = Signal()
        prime = plan.prime & ~primed
        last = ~prime & (number == plan.final)
        m.d.comb += [
            o.valid.eq(plans.valid & ~plan.job.empty & self.room),
            *assign(o.payload, plan=plan, number=number, prime=prime, last=last),
            o.payload.address.eq(plan.address + Mux(prime, -1, number)),
            plans.ready.eq(plan.job.empty | (self.room & last)),
        ]
        with m.If(o.valid):
            m.d.sync += [primed.eq(~last), number.eq(Mux(last | prime, 0, number + 1))]
        m.d.sync += [self.done.valid.eq(fired(plans)), self.done.payload.eq(plan.job.note)]
        return o

    def _shift(self, m: Module, steps: Expr) -> None:
        lanes, lane = self._lanes, log2(self._lanes)
        step, plan = steps.payload, steps.payload.plan
        p = Pipeline(m, steps)
        p.note, p.buffer, p.shift = plan.job.note, plan.job.buffer, plan.shift
        p.number, p.prime, p.last = step.number, step.prime, step.last
        p.lead, p.end = plan.job.lead, plan.end
        for n, depth in enumerate(self._depths):
            p.read(f"beat{n}", mirror(m, f"buffer{n}", self.writes[n], depth), step.address)
        p.step()

        def before(position: Expr) -> Expr:
            """How many lanes of this beat lie before a position in the output."""
            beat = position[lane:]
            return Cat(Mux(beat == p.number, position[:lane], 0), beat > p.number)

        p.data = choose(p.buffer, [getattr(p, f"beat{n}") for n in range(len(self._depths))])
        p.low, p.high = before(p.lead), before(p.end)
        p.split = (-p.shift)[:lane]
        p.step()
        p.keep = below(p.high, lanes) & ~below(p.low, lanes)
        p.older = below(p.split, lanes)
        p.rotate("data", "shift", 8)

        previous = Signal.like(p.data, reset_less=True)
        with m.If(p.moves):
            m.d.sync += previous.eq(p.data)
        older = spread(p.older)
        p.data = (previous & older | p.data & ~older) & spread(p.keep)
        p.step(keep=~p.prime)
        m.d.comb += assign(
            self.o.payload, data=p.data, keep=p.keep, number=p.number, last=p.last, note=p.note
        )
        p.finish(self.o)
