"""The order in which SACKs, ACKs and data leave when all of them wait."""

import cocotb

from openrdma.abi.wire import Opcode
from openrdma_sim.testbench.bench import Bench

from .common import small, turns

IN_A_ROW = 64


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
