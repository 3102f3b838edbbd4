"""Unsigned division."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .bits import named


class Divider(wiring.Component):
    """Long division in radix 4. A divisor of 0 gives all ones.

    `busy` rises the cycle after `start`; when it falls, `quotient` holds. It is high for a cycle
    more than the quotient has digits, and the upper half of those is skipped if all are 0. So a
    dividend of 32 bits takes 9 cycles if the quotient fits 16 bits, and otherwise 17.
    """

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
        digits = (len(self.dividend) + 1) // 2
        lower = (digits + 1) // 2  # the digits that are never skipped
        # The dividend leaves at the top as the quotient enters at the bottom.
        bits = Signal(2 * digits, reset_less=True)
        divisor = Signal.like(self.divisor, reset_less=True)
        triple = Signal(len(divisor) + 2, reset_less=True)
        remainder = Signal.like(self.divisor, reset_less=True)
        left, preparing = Signal(range(digits)), Signal()
        m.d.comb += self.quotient.eq(bits)
        m.d.sync += [triple.eq(divisor + (divisor << 1)), preparing.eq(self.start & ~self.busy)]

        # The digit is the number of multiples of the divisor that fit.
        widened = Cat(bits[-2:], remainder)
        one, two, three = (
            named(m, f"less_{n}", widened - multiple)
            for n, multiple in enumerate((divisor, divisor << 1, triple), 1)
        )
        digit = Cat(Mux(two[-1], ~one[-1], ~three[-1]), ~two[-1])
        reduced = Mux(two[-1], Mux(one[-1], widened, one), Mux(three[-1], two, three))

        with m.If(preparing):
            upper = bits[2 * lower :]
            with m.If(upper < divisor):
                m.d.sync += [remainder.eq(upper), bits.eq(bits << len(upper)), left.eq(lower - 1)]
        with m.Elif(self.busy):
            m.d.sync += [remainder.eq(reduced), bits.eq(Cat(digit, bits))]
            m.d.sync += [left.eq(left - 1), self.busy.eq(left.any())]
        with m.Elif(self.start):
            m.d.sync += [bits.eq(self.dividend), divisor.eq(self.divisor), remainder.eq(0)]
            m.d.sync += [left.eq(digits - 1), self.busy.eq(1)]
        return m
