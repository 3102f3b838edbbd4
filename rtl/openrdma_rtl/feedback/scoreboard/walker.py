"""Cuts a plan's ranges into the words of the ring that they touch."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...lib.bits import any_of, encode, lowest, named
from ...lib.psn import Psn, PsnValue
from .planner import BIT, Job, Operation, Plan, Range

_WORD_NUMBER = 8
"""A ring has at most 128 words, so this many bits of their numbers tell a range's words apart."""


class Access(data.Struct):
    """An operation on one word, from the PSN `first` to the bit `last_bit`."""

    job: Job
    operation: Operation
    first: Psn
    last_bit: BIT


def _same_word(word: Value, psn: PsnValue) -> Value:
    return word[:_WORD_NUMBER] == psn[BIT:][:_WORD_NUMBER]


class Walker(wiring.Component):
    """Throughput: a word a cycle, with no gap between ranges or plans. Latency: 2 cycles."""

    i: In(stream.Signature(Plan))
    o: Out(stream.Signature(Access))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        i, o = self.i, self.o
        plan = Signal(Plan, reset_less=True)
        left = Signal.like(plan.wanted)  # the operations of `plan` that have not begun
        job, operation = Signal(Job, reset_less=True), Signal(Operation, reset_less=True)
        rest = Signal(Range, reset_less=True)  # of the range, from the word that is on `o`
        # Whether each range of `plan` lies in one word, and whether `rest` does. They are found
        # ahead, because they enable wide registers.
        short, ends = Signal.like(left, reset_less=True), Signal(reset_less=True)
        m.d.comb += [o.p.job.eq(job), o.p.operation.eq(operation), o.p.first.eq(rest.first)]
        m.d.comb += o.p.last_bit.eq(Mux(ends, rest.last[:BIT], (1 << BIT) - 1))

        begins = named(m, "begins", ~o.valid | o.ready & ends)
        chosen = named(m, "chosen", lowest(left))
        ranges = [Mux(bit, Value.cast(plan.ranges[n]), 0) for n, bit in enumerate(chosen)]
        with m.If(begins):
            m.d.sync += [o.valid.eq(left.any()), left.eq(left & ~chosen)]
            m.d.sync += [job.eq(plan.job), operation.eq(encode(chosen)), rest.eq(any_of(ranges))]
            m.d.sync += ends.eq((short & chosen).any())
        with m.Elif(o.ready):
            next_word = rest.first[BIT:] + 1
            m.d.sync += [rest.first.eq(next_word << BIT), ends.eq(_same_word(next_word, rest.last))]

        m.d.comb += i.ready.eq(~left.any() | begins & (left == chosen))
        with m.If(i.ready):
            m.d.sync += [plan.eq(i.p), left.eq(Mux(i.valid, i.p.wanted, 0))]
            m.d.sync += short.eq(Cat(_same_word(it.first[BIT:], it.last) for it in i.p.ranges))
        return m
