"""Slots software's commands in between the feedback, and passes on those that are still needed."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...layouts import Command, Feedback
from ...lib.bits import assign, drive, extend
from ...lib.stream import drain, fired, pulses

Item = extend(Feedback, command=1, kind=Command["kind"].shape, force=1, generation=8)
"""Feedback, or a `command` with its `qp`, its `psn` and the last three fields."""


class CommandArbiter(wiring.Component):
    """A command goes first, but stays at the head of its queue until the scoreboard's ruling.

    So only one is ever under way, and neither commands nor feedback can starve the other.

    Throughput: an item every 2 cycles. Latency: 1 cycle.
    """

    i: In(stream.Signature(Feedback))
    commands: In(stream.Signature(Command))
    o: Out(stream.Signature(Item))
    rulings: In(pulses(1))
    approved: Out(stream.Signature(Command))
    cancelled: Out(1)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        commands, o = self.commands, self.o
        waiting, under_way = Signal(), Signal()
        drain(m, o, self.approved)

        m.d.comb += self.i.ready.eq(~o.valid & ~waiting)
        with m.If(~o.valid):
            m.d.sync += [o.valid.eq(waiting | self.i.valid), waiting.eq(0)]
            m.d.sync += drive(o.p, self.i.p, commands.p, command=waiting)
            with m.If(waiting):
                m.d.sync += assign(o.p, qp=commands.p.qp, psn=commands.p.psn)
        with m.If(commands.valid & ~under_way):
            m.d.sync += [waiting.eq(1), under_way.eq(1)]

        approve = self.rulings.payload
        m.d.comb += self.approved.p.eq(commands.p)
        with m.If(self.rulings.valid & approve):
            m.d.sync += self.approved.valid.eq(1)
        m.d.sync += self.cancelled.eq(self.rulings.valid & ~approve)
        m.d.sync += commands.ready.eq(fired(self.approved) | self.cancelled)
        with m.If(commands.ready):
            m.d.sync += under_way.eq(0)
        return m
