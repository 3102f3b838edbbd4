"""A bit for each outstanding packet: whether a SACK has covered it."""

from enum import IntEnum

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.records import EventKind
from openrdma.abi.tables import WINDOW_WORD

from ..layouts import EVENT, QP
from ..lib.bits import Expr, assign, below, in_slice, log2, lowest, minus, named, struct
from ..lib.pipeline import Pipeline
from ..lib.ram import Ram
from ..lib.stream import fired, new_stream, pulses
from ..lib.table import TABLE_BUS, depth, share_writes

JOB = struct(
    qp=QP,
    generation=8,
    scoreboard_base=20,
    scoreboard_bits=3,
    cack=24,
    sent=24,
    psn=24,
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
    MARK_LOW = 0
    MARK_HIGH = 1
    MARK_PSN = 2
    REPORT = 3
    EVENT = 4
    RULE = 5


class Scoreboard(wiring.Component):
    """Each word carries its PSNs' upper bits, and counts as empty for any others, so nothing needs
    clearing as the window moves.

    Throughput: a word a cycle, 3 for most SACKs. Latency: 9 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(JOB)),
                "rulings": Out(pulses(1)),
                "events": Out(stream.Signature(EVENT)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = self._split(m, self._align(m))
        p = Pipeline(m, steps)
        p.job, p.kind, p.number = steps.p.job, steps.p.kind, steps.p.number
        p.step()
        self._select(p)
        self._update(m, p)

        job, kind = p.job, p.kind
        holes = kind == _Step.REPORT
        m.d.sync += self.rulings.valid.eq(p.moves & (kind == _Step.RULE))
        m.d.sync += self.rulings.payload.eq(
            job.approve | (job.approve_if_missing & p.missing.any())
        )
        p.step(keep=(kind == _Step.EVENT) | (holes & p.missing.any()))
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
        p.job = self.i.p
        p.bitmap, p.turn = p.job.bitmap, (-p.job.base)[:_BIT]
        p.first = (p.job.cack + 1)[:24]
        p.reports = p.job.reports & minus(p.job.cack, p.job.limit)[-1]
        p.step()
        p.rotate("bitmap", "turn", 1)
        o = new_stream(JOB, "aligned")
        m.d.comb += assign(o.p, p.job, bitmap=p.bitmap, cack=p.first, reports=p.reports)
        p.finish(o)
        return o

    def _split(self, m: Module, i: Expr) -> Expr:
        """A step for each word to touch. From here on, a job's `cack` is the PSN after cack."""
        job = i.p
        o = new_stream(struct(job=JOB, kind=_Step, number=_NUMBER), "steps")
        done, reported = Signal(len(_Step)), Signal(7)
        wanted = Cat(job.marks, job.marks, job.marks_psn, job.reports, job.event.any(), job.rules)
        left = named(m, "left", wanted & ~done)
        current = named(m, "current", lowest(left))
        reporting = (job.cack[_BIT:] + reported)[:_NUMBER]
        m.d.comb += [o.valid.eq(i.valid), o.p.job.eq(job), o.p.number.eq(job.psn[_BIT:])]
        numbers = (job.base[_BIT:], job.base[_BIT:] + 1, job.psn[_BIT:], reporting)
        for step in _Step:
            with m.If(current[step]):
                m.d.comb += o.p.kind.eq(step)
                if step < len(numbers):
                    m.d.comb += o.p.number.eq(numbers[step])
        # A report's words are at most a window apart, so their low bits tell them apart.
        stays = current[_Step.REPORT] & (reporting[:7] != job.limit[_BIT:][:7])
        m.d.comb += i.ready.eq(o.ready & ~stays & (left == current))
        with m.If(fired(i)):
            m.d.sync += [done.eq(0), reported.eq(0)]
        with m.Elif(fired(o) & stays):
            m.d.sync += reported.eq(reported + 1)
        with m.Elif(fired(o)):
            m.d.sync += done.eq(done | current)
        return o

    def _select(self, p: Pipeline) -> None:
        """The bits of the word that the step is about, of those that are outstanding."""
        job, kind = p.job, p.kind
        last = Mux(kind == _Step.REPORT, job.limit, job.sent)
        p.outside = minus(p.number, job.cack[_BIT:])[-1] | minus(last[_BIT:], p.number)[-1]
        p.low = Mux(p.number == job.cack[_BIT:], job.cack[:_BIT], 0)
        p.high = Mux(p.number == last[_BIT:], last[:_BIT], WINDOW_WORD - 1)
        high_part = below(job.base[:_BIT], WINDOW_WORD)
        from_bitmap = job.bitmap & Mux(kind == _Step.MARK_LOW, ~high_part, high_part)
        single = (kind == _Step.MARK_PSN) | (kind == _Step.RULE)
        everything = C((1 << WINDOW_WORD) - 1)
        p.bits = Mux(
            single, 1 << job.psn[:_BIT], Mux(kind == _Step.REPORT, everything, from_bitmap)
        )
        p.step()
        through_high = Cat(C(1, 1), below(p.high, WINDOW_WORD - 1))
        p.bits = Mux(p.outside, 0, p.bits & through_high & ~below(p.low, WINDOW_WORD))

    def _update(self, m: Module, p: Pipeline) -> None:
        layout = struct(number=_NUMBER, arrived=WINDOW_WORD)
        words = depth(self._config, tables.SCOREBOARD)
        ram = Ram(m, "words", layout, words)
        job = p.job
        p.index = in_slice(job.scoreboard_base[: log2(words)], job.scoreboard_bits, p.number)
        p.writes = (p.kind <= _Step.MARK_PSN) & ~p.outside
        p.read("word", ram, p.index, transparent=True)
        p.step()
        arrived = named(m, "arrived", Mux(p.word.number == p.number, p.word.arrived, 0))
        entry = Cat(p.number, arrived | p.bits)
        ram.write(
            *share_writes(m, self.tables, tables.SCOREBOARD, 0, p.index, entry, p.moves & p.writes)
        )
        p.missing = p.bits & ~arrived
        p.step()
