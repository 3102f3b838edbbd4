"""The CMAC model against a sender that breaks each of its rules."""

from random import Random

import cocotb
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from cocotb.triggers import RisingEdge, Timer

from openrdma.abi.config import NicConfig
from openrdma_rtl.shell.ethernet import MAC
from openrdma_sim.backends.handshake import RuleBroken
from openrdma_sim.backends.shell.cmac import Cmac

OUTPUTS = {name: member.shape for name, member in MAC.members.items() if member.flow == Out}
WHOLE = (1 << 64) - 1


class Wires(wiring.Component):
    def __init__(self, config):
        given = {name: In(shape) for name, shape in OUTPUTS.items()}
        super().__init__({"mac": Out(MAC).array(1), **given})

    def elaborate(self, platform):
        m = Module()
        m.d.comb += [getattr(self.mac[0], name).eq(getattr(self, name)) for name in OUTPUTS]
        return m


@pytest.mark.slow
def test_cmac_model(run_bench):
    run_bench("wires", NicConfig(), f"{__name__}:Wires")


async def send(dut, *cycles):
    """Each cycle changes some pins of a sender that offers a full beat."""
    sent, start = [], {"tx_enable": 1, "rs_fec": 1, "tx_tkeep": WHOLE}
    for name in OUTPUTS:
        dut[name].value = start.get(name, 0)
    Cmac(dut, 0, 100, Random(1), lambda time, frame: sent.append(frame))
    await RisingEdge(dut.mac_0_rx_status)
    for changes in *cycles, {"tx_tvalid": 0}:
        await RisingEdge(dut.mac_0_clk)
        for name, value in ({"tx_tvalid": 1} | changes).items():
            dut[name].value = value
    await Timer(20, "ns")
    return sent


def breaks(rule):
    """The model's tasks run in a group."""
    return cocotb.test(expect_error=[pytest.RaisesGroup(pytest.RaisesExc(RuleBroken, match=rule))])


@cocotb.test()
async def the_shortest_frame_is_taken(dut):
    assert await send(dut, {"tx_tlast": 1, "tx_tkeep": WHOLE >> 4}) == [bytes(60)]


@breaks("a runt of 59")
async def a_runt(dut):
    await send(dut, {"tx_tlast": 1, "tx_tkeep": WHOLE >> 5})


@breaks("a pause")
async def a_pause(dut):
    await send(dut, {}, {"tx_tvalid": 0}, {"tx_tlast": 1})


@breaks("a gap")
async def a_short_beat_before_the_last(dut):
    await send(dut, {"tx_tkeep": WHOLE >> 1}, {"tx_tlast": 1})


@breaks("told not to send")
async def remote_fault_in_mid_frame(dut):
    await send(dut, {}, {"send_rfi": 1, "tx_tlast": 1})
