"""The pace that spares a responder, and the room that a read needs."""

import cocotb
import pytest

from openrdma.abi.records import PacketKind
from openrdma_sim.testbench.bench import Bench

from .common import small

KINDS = {
    "plain": ({"kind": PacketKind.PUT}, 3.5),
    "ack_request": ({"kind": PacketKind.PUT, "ar": 1}, 6),
    "flag": ({"kind": PacketKind.SIGNAL, "ar": 1}, 10),
}
BURST_CYCLES = 32


@pytest.mark.covers("scheduling")
def test_budget(run_bench):
    run_bench("budget", small())


async def start(dut, limit, packets):
    bench = await Bench.start(dut)
    bench.set(settings_fetch_limit=limit)
    await bench.wait(4)
    o = bench.sink("o")
    bench.source("i").send(*packets)
    return bench, o


@cocotb.test()
@cocotb.parametrize(kind=list(KINDS))
async def small_packets_keep_their_pace_after_a_short_burst(dut, kind):
    packet, cycles = KINDS[kind]
    bench, o = await start(dut, 1 << 16, [packet] * 200)
    await bench.until(lambda: len(o.cycles) == 200, "every packet")
    ahead = [n * cycles - (cycle - o.cycles[0]) for n, cycle in enumerate(o.cycles)]
    # Three packets can pass before the first of them counts.
    assert all(BURST_CYCLES - 4 <= lead < BURST_CYCLES + 3 * cycles for lead in ahead[20:])


@cocotb.test()
async def no_more_packets_are_out_than_reads_are_allowed(dut):
    bench, o = await start(dut, 1 << 16, [KINDS["plain"][0]] * 300)
    await bench.wait(1500)
    held_at = len(o.cycles)
    assert bench.config.reads - 2 <= held_at <= bench.config.reads
    bench.source("freed").send(*[{"payload": 0}] * 300)
    await bench.until(lambda: len(o.cycles) == 300, "the rest")
