"""The order in which SACKs, ACKs and data leave, and which packets are cancelled."""

from itertools import pairwise

import cocotb

from openrdma.abi import tables
from openrdma.abi.causes import Cause
from openrdma.abi.records import PacketKind
from openrdma.abi.wire import Opcode
from openrdma_sim.testbench.bench import Bench

from .common import small, turns, under_stalls

IN_A_ROW = 64
LATENCY = 3
QPS = 12


def test_launch(run_bench):
    run_bench("launch", small())


@cocotb.test()
async def sacks_and_acks_take_turns_and_never_starve_data(dut):
    bench = await Bench.start(dut)
    o, each = bench.sink("o"), 2 * IN_A_ROW
    bench.source("i").send(*[{"work.opcode": Opcode.WRITE_ONLY}] * 8)
    bench.source("replies").send(*[{"opcode": Opcode.SACK}] * each)
    bench.source("acks").send(*[{}] * each)
    frames = [await bench.take(o) for _ in range(2 * each)]
    assert turns(frame["reply"] for frame in frames)[1:5] == [(0, 1), (1, IN_A_ROW)] * 2
    replies = [frame["opcode"] for frame in frames if frame["reply"]]
    assert replies[: 2 * IN_A_ROW] == [Opcode.SACK, Opcode.ACK] * IN_A_ROW
    assert {b - a for a, b in pairwise(o.cycles)} == {2}


@cocotb.test()
async def a_packet_takes_two_cycles(dut):
    bench = await Bench.start(dut)
    i, o = bench.source("i"), bench.sink("o")
    await bench.write_table(tables.QP, 0, state=tables.QpState.RTS)
    i.send(*({"work.packet.psn": n} for n in range(20)))
    await bench.expect(o, [{"packet.psn": n, "cancelled": 0} for n in range(20)])
    assert o.cycles == [i.cycles[0] + LATENCY + 2 * n for n in range(20)]


async def record_faults(bench, taken):
    """As `faults` does: the mirror gets the error, and in the next cycle the fault is taken."""
    dut = bench.dut
    while True:
        await dut.clk.rising_edge
        if dut.faults_valid.value:
            taken.append(qp := int(dut.faults_payload_qp.value))
            for _ in range(bench.rng.randrange(4)):
                await dut.clk.rising_edge
            bench.set(errors_valid=1, errors_index=qp, errors_entry_stopped=1)
            await dut.clk.rising_edge
            bench.set(errors_valid=0, faults_ready=1)
            await dut.clk.rising_edge
            bench.set(faults_ready=0)


@cocotb.test()
@under_stalls
async def nothing_of_a_qp_follows_a_packet_that_could_not_be_fetched(dut, idle, stall):
    bench = await Bench.start(dut, idle=idle, stall=stall)
    i, o, rng, counts = bench.source("i"), bench.sink("o"), bench.rng, bench.counters()
    for qp in range(QPS):
        bench.set(errors_valid=1, errors_index=qp)
        await bench.write_table(tables.QP, qp, state=tables.QpState.RTS - (qp == 0), generation=qp)
    bench.set(errors_valid=0)
    await bench.wait(2)
    faults, stopped, expected, failed_raw = [], [], [], 0
    cocotb.start_soon(record_faults(bench, faults))
    for n in range(30 * QPS):
        qp = rng.choice([n // 30, n // 30, rng.randrange(QPS)])
        raw, old, failed = (rng.random() < chance for chance in (0.2, 0.1, 0.06))
        packet = {
            "qp": qp,
            "generation": qp + old,
            "kind": PacketKind.RAW if raw else PacketKind.PUT,
        }
        i.send({"work.packet": packet, "cause": Cause.DMA_READ if failed else Cause.NONE})
        alive = qp and not old and qp not in stopped
        expected.append({"packet": packet, "cancelled": failed or not (raw or alive)})
        stopped += [qp] * (failed and alive and not raw)
        failed_raw += failed and raw
    await bench.expect(o, expected)
    await bench.finish()
    assert faults == stopped != []
    assert counts["commands_cancelled"] == failed_raw
