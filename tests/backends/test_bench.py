"""The bench itself notices what it is there to notice."""

import re

import cocotb
import pytest

from openrdma_flow.design import Design
from openrdma_sim.testbench.bench import Bench
from openrdma_sim.testbench.runner import BenchFailed, run_bench
from tests.rtl.common import small


async def ring_once(dut):
    bench = await Bench.start(dut)
    bench.source("s_axi.aw").send({"addr": 0x300})
    bench.source("s_axi.w").send({"data": 0xAB, "strb": 255, "last": 1})
    return bench, bench.sink("o")


@cocotb.test()
async def wrong(dut):
    bench, o = await ring_once(dut)
    await bench.expect(o, [{"context": 3, "token": 0xCD}])


@cocotb.test()
async def missing(dut):
    bench, o = await ring_once(dut)
    await bench.expect(o, [{"context": 3}] * 2)


@cocotb.test()
async def extra(dut):
    bench, _ = await ring_once(dut)
    await bench.finish()


def test_each_kind_of_mismatch_names_its_cycle():
    with pytest.raises(BenchFailed) as failure:
        run_bench(__name__, Design(small(), "doorbell"), seed=9)
    assert re.sub(r"(cycle|edge at) \d+", r"\1 N", str(failure.value)).splitlines() == [
        "openrdma_doorbell with seed 9:",
        "wrong: cycle N, beat 0 of o: token is 0xab in the RTL and 0xcd in the model",
        "missing: cycle N: waited 5000 cycles for beat 1 of o",
        "extra: cycle N: the model has no beat 0 of o, "
        "and the RTL has {'context': 3, 'token': 171, 'torn': 0}",
        "Look just before the clock edge at N ns: run again with --waves",
    ]


def test_a_module_without_tests_does_not_pass():
    with pytest.raises(BenchFailed, match="0 tests ran"):
        run_bench("tests.rtl.common", Design(small(), "doorbell"), seed=1)
