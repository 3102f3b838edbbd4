"""Every bit of the stored registers and of the counters, through AXI4-Lite."""

import cocotb

from openrdma.abi import registers
from openrdma_rtl.control.registers import SETTINGS
from openrdma_rtl.lib.axi import OKAY, SLVERR
from openrdma_sim.testbench.bench import Bench

from .common import small

WORD = 0xFFFF_FFFF


def test_registers(run_bench):
    run_bench("registers", small(), inner=registers.COUNTERS)


class Port:
    def __init__(self, bench):
        self.bench = bench
        self.aw, self.w, self.ar = (bench.source(f"s_axil.{name}") for name in ("aw", "w", "ar"))
        self.b, self.r = bench.sink("s_axil.b"), bench.sink("s_axil.r")
        bench.set(ready=1)

    async def write(self, offset, value, strobes=15):
        self.aw.send({"addr": offset})
        self.w.send({"data": value & WORD, "strb": strobes})
        return (await self.bench.take(self.b))["resp"]

    async def read(self, offset):
        self.ar.send({"addr": offset})
        return (await self.bench.take(self.r))["data"]


@cocotb.test()
async def each_bit_of_a_setting_is_kept_and_passed_on(dut):
    port = Port(await Bench.start(dut))
    for register in (r for r in registers.REGISTERS if r.name.lower() in SETTINGS.members):
        pattern = port.bench.rng.getrandbits(register.bits)
        for value in (pattern, pattern ^ (1 << register.bits) - 1):
            for word in range(register.words):
                offset, part = register.offset + 4 * word, value >> 32 * word & WORD
                assert (await port.write(offset, part), await port.read(offset)) == (OKAY, part)
            assert int(dut[f"settings_{register.name.lower()}"].value) == value, register.name


@cocotb.test()
async def a_write_that_cannot_be_done_is_refused(dut):
    port = Port(await Bench.start(dut))
    assert await port.write(registers.ID.offset, 0) == SLVERR
    assert await port.write(registers.UDP_PORT.offset, 0, strobes=3) == SLVERR
    assert await port.read(registers.UDP_PORT.offset) == registers.UDP_PORT.reset


@cocotb.test()
async def each_counter_adds_up_its_own_increments(dut):
    bench = await Bench.start(dut)
    port, totals = Port(bench), dict.fromkeys(registers.COUNTERS, 0)
    for cycles in (0, 1, 2, 5, 11, 23, 47, 95, 191, 383, 767):
        steps = {name: bench.rng.randint(1, 3) for name in totals}
        bench.set(**{f"increments_{name}": step for name, step in steps.items()})
        await bench.wait(cycles)
        bench.set(**{f"increments_{name}": 0 for name in totals})
        for name, register in registers.COUNTERS.items():
            totals[name] += steps[name] * cycles
            assert await port.read(register.offset) == totals[name], name


@cocotb.test()
async def each_counter_carries_through_every_bit_and_wraps(dut):
    """Counting that far would take days, so each is set to just below a carry."""
    bench = await Bench.start(dut)
    port = Port(bench)
    for bit in range(1, 33):
        bench.set(**dict.fromkeys(registers.COUNTERS, (1 << bit) - 1))
        bench.set(**{f"increments_{name}": 1 for name in registers.COUNTERS})
        await bench.wait()
        bench.set(**{f"increments_{name}": 0 for name in registers.COUNTERS})
        for name, register in registers.COUNTERS.items():
            assert await port.read(register.offset) == 1 << bit & WORD, name
