"""However a QP's changes are reported, a round writes its record once."""

import cocotb

from openrdma.abi import records, tables
from openrdma.abi.token import STATUS_LINE
from openrdma_sim.testbench.bench import Bench

from .common import small


def test_publisher(run_bench):
    run_bench("publisher", small())


@cocotb.test()
@cocotb.parametrize((("kind", "record"), [("status", STATUS_LINE), ("progress", records.PROGRESS)]))
async def changes_in_consecutive_cycles_are_merged(dut, kind, record):
    bench = await Bench.start(dut)
    qps, written = range(bench.config.qps), bench.sink("records")
    for qp in qps:
        await bench.write_table(tables.QP, qp, state=tables.QpState.RTS, status_line=qp)
    bench.source(f"{kind}_changed.0").send(*({"payload": qp} for qp in qps for _ in range(2)))
    # A tick ends the pause after a round.
    for tick in range(4):
        bench.set(time=tick)
        await bench.wait(100)
    await bench.expect(written, [{"address": qp * record.size} for qp in qps])
    await bench.finish()
