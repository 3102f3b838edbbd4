"""A bit for each outstanding packet: whether a SACK has covered it."""

from enum import IntEnum

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.records import EventKind
from openrdma.abi.tables import WINDOW_WORD

from ..layouts import QP, Event
from ..lib.bits import (
    Expr,
    assign,
    encode,
    extend,
    in_slice,
    log2,
    low_mask,
    lowest,
    minus,
    named,
    struct,
)
from ..lib.pipeline import Pipeline
from ..lib.ram import Ram
from ..lib.stream import drain, fired, new_stream, pulses
from ..lib.table import share_writes
from ..lib.table_bus import TABLE_BUS, depth

JOB = struct(
    qp=QP,
    generation=8,
    scoreboard_base=20,
    scoreboard_bits=3,
    cack=24,
    sent=24,
    psn=24,
    # Clear the bits from `passed` to `cack`.
    clears=1,
    passed=24,
    # Set the bits of `bitmap` from `base`, and the bit of `psn`.
    marks=1,
    marks_psn=1,
    base=24,
    bitmap=WINDOW_WORD,
    # Report what is missing up to `limit`.
    reports=1,
    limit=24,
    # Then write this event about `psn`, unless it is 0.
    event=3,
    code=8,
    entropy=32,
    timestamp=16,
    # Rule on the command to resend `psn`.
    rules=1,
    approve=1,
    approve_if_missing=1,
)

_BIT = log2(WINDOW_WORD)
_NUMBER = 24 - _BIT


class _Step(IntEnum):
    CLEAR = 0
    MARK_LOW = 1
    MARK_HIGH = 2
    MARK_PSN = 3
    REPORT = 4
    EVENT = 5
    RULE = 6


_ALIGNED = extend(JOB, first=24, wanted=len(_Step))


class Scoreboard(wiring.Component):
    """A ring of bits for each QP, for the PSNs above cack. Bits are cleared as cack passes them.

    Throughput: a word every 2 cycles; most SACKs touch 4. Latency: 11 cycles to the first word's
    event or ruling.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(JOB)),
                "rulings": Out(pulses(1)),
                "events": Out(stream.Signature(Event)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = self._split(m, self._align(m))
        p = Pipeline(m, steps)
        self._select(p, steps.p)
        self._update(m, p)

        job, kind = p.job, p.kind
        holes = kind == _Step.REPORT
        m.d.sync += self.rulings.valid.eq(p.moves & (kind == _Step.RULE))
        m.d.sync += self.rulings.payload.eq(job.approve | (job.approve_if_missing & p.any_missing))
        p.step(keep=(kind == _Step.EVENT) | (holes & p.any_missing))
        job, holes = p.job, p.kind == _Step.REPORT
        m.d.comb += assign(
            self.events.p,
            job,
            kind=Mux(holes, EventKind.HOLES, job.event),
            psn=Mux(holes, p.number << _BIT, job.psn),
            code=Mux(holes, 0, job.code),
            entropy=Mux(holes, 0, job.entropy),
            missing=Mux(holes, p.missing, 0),
        )
        p.finish(self.events)
        return m

    def _align(self, m: Module) -> Expr:
        """Rotate the bitmap so that each bit is at its PSN's place in a word."""
        p = Pipeline(m, self.i, "align")
        p.job = job = self.i.p
        p.bitmap, p.turn = job.bitmap, (-job.base)[:_BIT]
        p.first = (job.cack + 1)[:24]
        reports = job.reports & minus(job.cack, job.limit)[-1]
        wanted = (job.clears, job.marks, job.marks, job.marks_psn, reports, job.event.any())
        p.wanted = Cat(*wanted, job.rules)
        p.step()
        p.rotate("bitmap", "turn", 1)
        o = new_stream(_ALIGNED, "aligned")
        m.d.comb += assign(o.p, p.job, bitmap=p.bitmap, first=p.first, wanted=p.wanted)
        p.finish(o)
        return o

    def _split(self, m: Module, i: Expr) -> Expr:
        """A step for each word to touch, with the PSNs from `low` to `high` that it may."""
        o = new_stream(struct(job=_ALIGNED, kind=_Step, number=_NUMBER, low=24, high=24), "steps")
        job, step = o.p.job, o.p
        left = Signal(len(_Step))
        current = named(m, "current", lowest(left))
        with m.If(fired(i)):
            m.d.sync += [job.eq(i.p), left.eq(i.p.wanted)]

        # A run's words are at most a window apart, so their low bits tell them apart.
        runs = (step.kind == _Step.CLEAR) | (step.kind == _Step.REPORT)
        drain(m, o)
        more = Signal()
        with m.If(fired(o)):
            m.d.sync += more.eq(runs & (step.number[:7] != step.high[_BIT:][:7]))
        m.d.comb += i.ready.eq(~o.valid & ~left.any() & ~more)
        with m.If(more):
            m.d.sync += [o.valid.eq(1), step.number.eq(step.number + 1), more.eq(0)]
        with m.Elif(~o.valid & left.any()):
            m.d.sync += [o.valid.eq(1), left.eq(left & ~current)]
            m.d.sync += assign(step, kind=encode(current), low=job.first, high=job.sent)
            m.d.sync += step.number.eq(job.psn[_BIT:])
            with m.If(current[_Step.CLEAR]):
                m.d.sync += assign(step, number=job.passed[_BIT:], low=job.passed, high=job.cack)
            with m.If(current[_Step.MARK_LOW]):
                m.d.sync += step.number.eq(job.base[_BIT:])
            with m.If(current[_Step.MARK_HIGH]):
                m.d.sync += step.number.eq(step.number + 1)
            with m.If(current[_Step.REPORT]):
                m.d.sync += assign(step, number=job.first[_BIT:], high=job.limit)
        return o

    def _select(self, p: Pipeline, step: Expr) -> None:
        """The bits of the word that the step is about."""
        p.job, p.kind, p.number = job, kind, number = step.job, step.kind, step.number
        p.outside = minus(number, step.low[_BIT:])[-1] | minus(step.high[_BIT:], number)[-1]
        p.low = Mux(number == step.low[_BIT:], step.low[:_BIT], 0)
        p.high = Mux(number == step.high[_BIT:], step.high[:_BIT], WINDOW_WORD - 1)
        high_part = low_mask(job.base[:_BIT], WINDOW_WORD)
        from_bitmap = job.bitmap & Mux(kind == _Step.MARK_LOW, ~high_part, high_part)
        single = (kind == _Step.MARK_PSN) | (kind == _Step.RULE)
        whole = ((kind == _Step.CLEAR) | (kind == _Step.REPORT)).replicate(WINDOW_WORD)
        p.bits = Mux(single, 1 << job.psn[:_BIT], from_bitmap | whole)
        p.step()
        through_high = Cat(C(1, 1), low_mask(p.high, WINDOW_WORD - 1))
        p.bits = Mux(p.outside, 0, p.bits & through_high & ~low_mask(p.low, WINDOW_WORD))

    def _update(self, m: Module, p: Pipeline) -> None:
        words = depth(self._config, tables.SCOREBOARD)
        ram = Ram(m, "words", WINDOW_WORD, words)
        job = p.job
        p.index = in_slice(job.scoreboard_base[: log2(words)], job.scoreboard_bits, p.number)
        p.writes, p.clears = p.kind <= _Step.MARK_PSN, p.kind == _Step.CLEAR
        p.read("arrived", ram, p.index)
        p.step()
        entry = Mux(p.clears, p.arrived & ~p.bits, p.arrived | p.bits)
        ram.write(
            *share_writes(m, self.tables, tables.SCOREBOARD, 0, p.index, entry, p.moves & p.writes)
        )
        p.missing = p.bits & ~p.arrived
        p.step()
        p.any_missing = p.missing.any()
        p.step()
