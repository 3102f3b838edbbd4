"""The divider's quotients, and how long it takes."""

import random

import pytest
from amaranth.sim import Simulator

from openrdma_rtl.lib.divider import Divider

from .common import edgy


@pytest.mark.parametrize(
    ("dividend_bits", "divisor_bits", "short", "long"), [(36, 22, 10, 19), (5, 3, 3, 4)]
)
def test_divider(dividend_bits, divisor_bits, short, long):
    divider, rng, lengths = Divider(dividend_bits, divisor_bits), random.Random(1), set()

    async def divide(sim):
        for _ in range(300):
            dividend, divisor = edgy(rng, dividend_bits), edgy(rng, divisor_bits)
            sim.set(divider.dividend, dividend)
            sim.set(divider.divisor, divisor)
            sim.set(divider.start, 1)
            await sim.tick()
            sim.set(divider.start, 0)
            cycles = 0
            while sim.get(divider.busy):
                cycles += 1
                await sim.tick()
            quotient = dividend // divisor if divisor else (1 << dividend_bits) - 1
            assert sim.get(divider.quotient) == quotient, (dividend, divisor)
            assert cycles == (short if quotient < 4 ** (short - 1) else long)
            lengths.add(cycles)

    simulator = Simulator(divider)
    simulator.add_clock(1e-6)
    simulator.add_testbench(divide)
    simulator.run()
    assert lengths == {short, long}
