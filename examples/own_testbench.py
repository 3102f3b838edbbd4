"""A cocotb testbench of one's own: the NIC's RTL, with a model as its peer and the checkers on.

uv run python examples/own_testbench.py
"""

from pathlib import Path

import cocotb
from cocotb.triggers import RisingEdge

from openrdma.abi import token
from openrdma_flow.design import Design
from openrdma_sim.scenario import load
from openrdma_sim.testbench.nic import NicBench
from openrdma_sim.testbench.runner import run_bench


@cocotb.test()
async def a_monitor_of_ours_sees_every_frame_of_a_scenario(dut):
    frames = 0

    async def count_frames():
        nonlocal frames
        while True:
            await RisingEdge(dut.clk)
            if dut.m_axis_tx_tready.value and dut.m_axis_tx_tvalid.value:
                frames += int(dut.m_axis_tx_tlast.value)

    cocotb.start_soon(count_frames())
    results = await NicBench(dut).run(load("lossy", ["flow.bytes=32KiB", "fabric.loss=0.2"]))
    sent = results["nodes"][0]["counters"]
    assert frames == sent["tx_packets"] + sent["tx_resent"] + sent["tx_probes"]


@cocotb.test()
async def the_design_receives_from_the_model_though_a_write_is_dropped(dut):
    def program(cluster):
        model, design = cluster.nodes
        source, target, flags = model.buffer(b"hello"), design.buffer(5), design.buffer(4)
        near, _ = cluster.connect(model, design)
        doorbell = near.context(source, target, flags).doorbell
        cluster.flush()

        def drop_first_sends(transit):
            transit.drop = transit.headers.is_write and not transit.headers.resent

        cluster.fabric.hooks.append(drop_first_sends)
        model.gpu.launch(lambda gpu: gpu.post(near.queue, doorbell, token.put_signal(0, 0, 5)))
        cluster.run(design.gpu.launch(lambda gpu: gpu.wait_flag(flags, 0, 1)))
        return target.read()

    assert await NicBench(dut, node=1).drive(program) == b"hello"


if __name__ == "__main__":
    # Builds `openrdma_nic` with Verilator. Any cocotb flow will do, and any top with its ports.
    run_bench(Path(__file__).stem, Design(), seed=1)
