"""The doorbell decoder against the model's."""

from dataclasses import asdict

import cocotb
import pytest
from cocotbext.axi import AxiBurstType

from openrdma.abi.token import DOORBELL_WINDOW
from openrdma_sim.model.doorbell import decode_beat
from openrdma_sim.testbench.bench import Bench

from .common import edgy, small, under_stalls


@pytest.mark.covers("doorbell")
def test_doorbell(run_bench):
    run_bench("doorbell", small())


def random_burst(rng, space):
    """The request, and the address of each beat as AXI defines it."""
    kind, size = rng.choice([*AxiBurstType, AxiBurstType.INCR]), rng.choice([3, 3, 3, 2])
    step, first = 1 << size, rng.randrange(space)
    if kind == AxiBurstType.INCR:
        beats = min(rng.choice([1, 1, 2, 32, 70]), -(-(4096 - first % 4096) // step))
        addresses = [first, *(first - first % step + n * step for n in range(1, beats))]
    else:
        beats, first = rng.choice([2, 4, 16]), first - first % step
        span = step * beats if kind == AxiBurstType.WRAP else step
        addresses = [first - first % span + (first + n * step) % span for n in range(beats)]
    request = {"id": rng.getrandbits(8), "addr": first, "len": beats - 1, "size": size}
    return request | {"burst": kind}, addresses


@cocotb.test()
@under_stalls
async def bursts_become_the_models_tokens(dut, idle, stall):
    bench = await Bench.start(dut, idle=idle, stall=stall)
    aw, w = bench.source("s_axi.aw"), bench.source("s_axi.w")
    b, o = bench.sink("s_axi.b"), bench.sink("o")
    rng, rings, responses = bench.rng, [], []
    for _ in range(150):
        request, addresses = random_burst(rng, bench.config.contexts * DOORBELL_WINDOW)
        aw.send(request)
        responses.append({"id": request["id"], "resp": 0})
        step = 1 << request["size"]
        for n, address in enumerate(addresses):
            lanes = (1 << step - address % step) - 1 << address % 8
            data, strobes = edgy(rng, 64), lanes & rng.choice([255] * 6 + [0, rng.getrandbits(8)])
            w.send({"data": data, "strb": strobes, "last": n == request["len"]})
            rings.append(decode_beat(address, data, strobes))
    await bench.expect(o, [asdict(ring) for ring in rings if ring])
    await bench.expect(b, responses)
    await bench.finish()
    if idle == stall == 0:
        assert w.handshake.stalled == 0
        assert o.cycles == [at + 1 for at, ring in zip(w.cycles, rings, strict=True) if ring]


@cocotb.test()
async def single_stores_never_wait(dut):
    bench = await Bench.start(dut)
    aw, w = bench.source("s_axi.aw"), bench.source("s_axi.w")
    b, o = bench.sink("s_axi.b"), bench.sink("o")
    for n in range(100):
        aw.send({"id": n, "addr": 8 * n, "size": 3, "burst": AxiBurstType.INCR})
        w.send({"data": n, "strb": 255, "last": 1})
    await bench.expect(o, [asdict(decode_beat(8 * n, n, 255)) for n in range(100)])
    await bench.expect(b, [{"id": n} for n in range(100)])
    assert aw.handshake.stalled == w.handshake.stalled == 0


@cocotb.test()
@under_stalls
async def reads_return_zero(dut, idle, stall):
    bench = await Bench.start(dut, idle=idle, stall=stall)
    ar, r = bench.source("s_axi.ar"), bench.sink("s_axi.r")
    for axi_id, last in enumerate([0, 3, 0, 255]):
        ar.send({"id": axi_id, "len": last, "size": 3, "burst": AxiBurstType.INCR})
        beats = [{"id": axi_id, "data": 0, "resp": 0, "last": n == last} for n in range(last + 1)]
        await bench.expect(r, beats)
    await bench.finish()
