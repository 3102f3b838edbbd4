"""The bridge's 512-bit port: tokens and register accesses of every shape."""

from random import Random

import cocotb
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiMaster, AxiResp

from openrdma.abi.card import DOORBELL_BRIDGE_ADDRESS as DOORBELLS
from openrdma.abi.config import NicConfig


@pytest.mark.slow
def test_inbound(run_bench):
    run_bench("inbound", NicConfig(), "openrdma_rtl.shell.inbound:Inbound")


class Rig:
    """A register's value is its word's number, inverted."""

    def __init__(self, dut):
        self.dut, self.rng = dut, Random(cocotb.RANDOM_SEED)
        self.tokens, self.cycles, self.writes = [], [], []

    @classmethod
    async def start(cls, dut):
        rig = cls(dut)
        dut.rst.value = dut.m_axi_doorbell_awready.value = dut.m_axi_doorbell_wready.value = 1
        dut.accesses_ready.value, dut.answers_valid.value = 1, 0
        Clock(dut.clk, 4000, "ps", "gpi").start()
        # Until reset has acted, the outputs are random.
        await ClockCycles(dut.clk, 2)
        rig.host = AxiMaster(AxiBus.from_prefix(dut, "s_axi"), dut.clk, dut.rst)
        for side in rig.host.write_if, rig.host.read_if:
            side.log.setLevel("WARNING")
        await ClockCycles(dut.clk, 2)
        dut.rst.value = 0
        cocotb.start_soon(rig.watch())
        return rig

    async def watch(self):
        dut, cycle = self.dut, 0
        while True:
            await RisingEdge(dut.clk)
            cycle += 1
            if dut.m_axi_doorbell_wvalid.value:
                data = dut.m_axi_doorbell_wdata.value.to_bytes(byteorder="little")
                strobes, at = int(dut.m_axi_doorbell_wstrb.value), dut.m_axi_doorbell_awaddr.value
                self.tokens.append({int(at) + n: data[n] for n in range(8) if strobes >> n & 1})
                self.cycles.append(cycle)
            taken = dut.accesses_valid.value and dut.accesses_ready.value
            word, write = int(dut.accesses_payload_word.value), dut.accesses_payload_write.value
            dut.answers_valid.value = bool(taken and not write)
            dut.answers_payload.value = word ^ 0xFFFF_FFFF
            if taken and write:
                whole = dut.accesses_payload_whole.value
                self.writes.append(
                    (4 * word, int(dut.accesses_payload_value.value) if whole else None)
                )

    async def write(self, *bursts):
        writes = [
            cocotb.start_soon(self.host.write(at, data, awid=0, size=size))
            for at, data, size in bursts
        ]
        assert {(await write).resp for write in writes} == {AxiResp.OKAY}
        await ClockCycles(self.dut.clk, 300)


def words(address, data, size):
    """The bytes of each aligned word that a write touches, by address."""
    found = {}
    for at, byte in enumerate(data, address):
        found.setdefault(at // size, {})[at] = byte
    return list(found.values())


@cocotb.test()
async def every_strobed_word_is_one_token_torn_or_whole(dut):
    rig = await Rig.start(dut)
    rng, bursts = rig.rng, []
    for _ in range(60):
        grain = rng.choice([8, 8, 8, 4, 1])
        at, length = rng.randrange(0, 1 << 19, grain) // 2, grain * rng.choice([1, 1, 2, 9, 32])
        bursts.append((at - at % grain, rng.randbytes(length), rng.choice([3, 5, 6, 6])))
    await rig.write(*((DOORBELLS + at, data, size) for at, data, size in bursts))
    assert rig.tokens == [word for at, data, _ in bursts for word in words(at, data, 8)]
    assert not rig.writes


@cocotb.test()
@cocotb.parametrize(lanes=[1, 32])
async def a_token_goes_each_cycle_while_the_registers_are_busy(dut, lanes):
    rig = await Rig.start(dut)
    dut.accesses_ready.value = 0
    await rig.write(*((4 * n, bytes(4), 2) for n in range(100)))
    await rig.write(*((DOORBELLS + 256 * n, bytes(8 * lanes), 6) for n in range(128 // lanes)))
    assert len(rig.tokens) == 128 and rig.cycles[-1] - rig.cycles[0] == 127
    dut.accesses_ready.value = 1
    await ClockCycles(dut.clk, 110)
    assert rig.writes == [(4 * n, 0) for n in range(100)]


@cocotb.test()
async def registers_are_written_by_the_word_and_read_one_at_a_time(dut):
    rig = await Rig.start(dut)
    entry = rig.rng.randbytes(68)
    await rig.write((0x33C, entry, 6), (0x1024, b"\1\2", 1), (0xFFFC, b"\1\0\0\0", 2))
    whole = [(0x33C + at, int.from_bytes(entry[at : at + 4], "little")) for at in range(0, 68, 4)]
    assert rig.writes == [*whole, (0x1024, None), (0xFFFC, 1)] and not rig.tokens

    for at, length, size in (0x1004, 4, 2), (0x3C, 4, 6), (0x48, 200, 6):
        answer = await rig.host.read(at, length, size=size)
        value = (at // 4 ^ 0xFFFF_FFFF).to_bytes(4, "little")
        assert (answer.data, answer.resp) == (value.ljust(length, b"\0"), AxiResp.OKAY)
    assert (await rig.host.read(DOORBELLS + 8, 128)).data == bytes(128)
