"""How the DMA port's write channels are shared, and where each response goes."""

import cocotb

from openrdma.abi.records import AxiId
from openrdma_rtl.lib.axi import OKAY, SLVERR
from openrdma_sim.testbench.bench import Bench

from .common import small, turns

IN_A_ROW = 32


def test_dma_writer(run_bench):
    run_bench("dma_writer", small())


async def contest(dut, **counts):
    """Offers so many writes from each source at once. Returns the IDs in the order of the port."""
    bench = await Bench.start(dut)
    for name, count in counts.items():
        write = {"last": 1} if name == "payload" else {"size_bits": 2}
        bench.source(name).send(*[write] * count)
    aw, _ = bench.sink("m_axi.aw"), bench.sink("m_axi.w")
    return [(await bench.take(aw))["id"] for _ in range(sum(counts.values()))]


@cocotb.test()
async def stores_go_before_payload_but_never_starve_it(dut):
    order = await contest(dut, payload=12, records=4 * IN_A_ROW)
    assert turns(order)[1:7] == [(AxiId.RECORD, IN_A_ROW), (AxiId.PAYLOAD, 1)] * 3


@cocotb.test()
async def flags_go_before_records_but_never_starve_them(dut):
    order = await contest(dut, records=8, flags=5 * IN_A_ROW)
    assert turns(order)[1:7] == [(AxiId.RECORD, 1), (AxiId.FLAG, IN_A_ROW)] * 3


@cocotb.test()
async def each_response_goes_to_the_owner_of_its_id(dut):
    bench = await Bench.start(dut)
    b, counts = bench.source("m_axi.b"), bench.counters()
    sinks = {axi_id: bench.sink(f"responses.{axi_id:d}") for axi_id in AxiId}
    for axi_id, sink in sinks.items():
        b.send({"id": axi_id, "resp": SLVERR}, {"id": axi_id, "resp": OKAY})
        await bench.expect(sink, [{"payload": 1}, {"payload": 0}])
    await bench.finish()
    assert counts["dma_errors"] == len(AxiId)
