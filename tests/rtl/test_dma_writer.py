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


@cocotb.test()
async def bursts_and_stores_in_any_mix_take_a_cycle_a_beat(dut):
    bench = await Bench.start(dut)
    payload, flags = bench.source("payload"), bench.source("flags")
    aw, w = bench.sink("m_axi.aw"), bench.sink("m_axi.w")
    payload.send(*[{"last": 1}, {"length": 1}, {"length": 1, "last": 1}] * 30)
    for _ in range(30):
        flags.send({"size_bits": 2})
        await bench.wait(3)
    await bench.until(lambda: len(w.beats) == 120, "all beats")
    assert w.cycles[-1] - w.cycles[0] == 119
    assert aw.cycles[0] - payload.cycles[0] == 1
    first_flag = next(beat for beat in aw.beats if beat["id"] == AxiId.FLAG)
    assert first_flag.cycle - flags.cycles[0] in (2, 3), "at most the rest of a burst goes first"
