"""Unsigned division."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Divider(wiring.Component):
    """A bit a cycle. `busy` rises the cycle after `start`; when it falls, `quotient` holds."""

    def __init__(self, dividend: int, divisor: int) -> None:
        super().__init__(
            {
                "start": In(1),
                "dividend": In(dividend),
                "divisor": In(divisor),
                "busy": Out(1),
                "quotient": Out(dividend),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = self.quotient
        divisor = Signal.like(self.divisor)
        remainder = Signal.like(self.divisor)
        left = Signal(range(len(bits)))
        widened = Cat(bits[-1], remainder)
        reduced = widened - divisor
        with m.If(self.busy):
            m.d.sync += remainder.eq(Mux(reduced[-1], widened, reduced))
            m.d.sync += [
                bits.eq(Cat(~reduced[-1], bits)),
                left.eq(left - 1),
                self.busy.eq(left.any()),
            ]
        with m.Elif(self.start):
            m.d.sync += [bits.eq(self.dividend), divisor.eq(self.divisor), remainder.eq(0)]
            m.d.sync += [left.eq(len(bits) - 1), self.busy.eq(1)]
        return m
