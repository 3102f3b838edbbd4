"""A block of one's own, with its model and its bench.

uv run python examples/own_block.py
"""

from pathlib import Path

import cocotb
from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma_flow.design import Design
from openrdma_rtl.lib.bits import assign, log2, struct
from openrdma_rtl.lib.pipeline import Pipeline
from openrdma_sim.testbench.bench import Bench
from openrdma_sim.testbench.runner import run_bench

MESSAGE = struct(psn=24, length=31)
SPAN = struct(first=24, last=24)


class PsnSpan(wiring.Component):
    """The PSNs that a message takes. Throughput: a message a cycle. Latency: 2 cycles."""

    def __init__(self, config):
        self._config = config
        super().__init__({"i": In(stream.Signature(MESSAGE)), "o": Out(stream.Signature(SPAN))})

    def elaborate(self, platform):
        m = Module()
        p = Pipeline(m, self.i, elastic=True)
        p.first = self.i.p.psn
        # An empty message still takes a packet.
        p.more = (self.i.p.length - self.i.p.length.any())[log2(self._config.mtu) : 31]
        p.step()
        p.last = (p.first + p.more)[:24]
        p.step()
        m.d.comb += assign(self.o.p, first=p.first, last=p.last)
        p.finish(self.o)
        return m


def model(mtu, psn, length):
    packets = max(1, len(range(0, length, mtu)))
    return {"first": psn, "last": (psn + packets - 1) % (1 << 24)}


@cocotb.test()
@cocotb.parametrize((("idle", "stall"), [(0, 0), (0.3, 0.5)]))
async def spans_match_the_model(dut, idle, stall):
    bench = await Bench.start(dut, idle=idle, stall=stall)
    i, o, mtu = bench.source("i"), bench.sink("o"), bench.config.mtu
    lengths = [0, 1, mtu - 1, mtu, mtu + 1, *(bench.rng.getrandbits(31) for _ in range(50))]
    messages = [{"psn": psn, "length": n} for psn in (0, 0xFFFFFF) for n in lengths]
    i.send(*messages)
    await bench.expect(o, [model(mtu, **message) for message in messages])
    await bench.finish()
    if idle == stall == 0:
        assert o.cycles == [i.cycles[0] + 2 + n for n in range(len(messages))]


if __name__ == "__main__":
    module = Path(__file__).stem
    run_bench(module, Design(block="psn_span", maker=f"{module}:PsnSpan"), seed=1)
