"""The room that a read needs, and the rate at which packets get it."""

import cocotb
import pytest

from openrdma.abi.records import PacketKind
from openrdma_sim.testbench.bench import Bench

from .common import small

PUT, FLAG = {"kind": PacketKind.PUT}, {"kind": PacketKind.SIGNAL, "ar": 1}


@pytest.mark.covers("scheduling")
def test_budget(run_bench):
    run_bench("budget", small())


async def start(dut, limit, packets):
    bench = await Bench.start(dut)
    bench.set(settings_fetch_limit=limit)
    await bench.wait(4)
    i, o = bench.source("i"), bench.sink("o")
    i.send(*packets)
    return bench, i, o


@cocotb.test()
async def any_packet_takes_2_cycles(dut):
    packets = [(PUT, PUT | {"ar": 1}, FLAG, FLAG)[n % 4] | {"psn": n} for n in range(200)]
    bench, i, o = await start(dut, 1 << 16, packets)
    await bench.expect(o, packets)
    assert o.cycles == [i.cycles[0] + 1 + 2 * n for n in range(200)]


@cocotb.test()
async def no_more_packets_are_out_than_reads_are_allowed(dut):
    bench, _, o = await start(dut, 1 << 16, [PUT] * 300)
    await bench.wait(700)
    assert len(o.cycles) == bench.config.reads
    bench.source("freed").send(*[{"payload": 0}] * 300)
    await bench.until(lambda: len(o.cycles) == 300, "the rest")


@cocotb.test()
@cocotb.parametrize(limit=[0, 10000, 1 << 20])
async def payload_keeps_to_the_limit_and_never_overfills_the_buffer(dut, limit):
    config = small()
    largest = config.mtu // config.beat_bytes + 2
    bench, _, o = await start(dut, limit, [PUT | {"reserved_beats": largest}] * 40)
    await bench.wait(100)
    held, packet = len(o.cycles), largest * config.beat_bytes
    assert min(limit, config.fetch_bytes - 2 * packet) < held * packet
    assert held * packet <= min(limit + 2 * packet, config.fetch_bytes)
    bench.source("freed").send(*[{"payload": largest}] * held)
    await bench.until(lambda: len(o.cycles) > held, "the room to come back")
