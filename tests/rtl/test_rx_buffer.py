"""The RX buffer keeps what it has taken, and a frame that it refuses takes no room."""

import cocotb
import pytest

from openrdma_rtl.receive.buffer import MOST_HELD, REQUESTS
from openrdma_sim.testbench.bench import Bench

from .common import small


@pytest.mark.covers("overload")
def test_rx_buffer(run_bench):
    run_bench("rx_buffer", small(rx_buffer_bytes=1 << 16))


class Rig:
    """Stands in for the classifier, which holds every frame that was stored, and for placement."""

    def __init__(self, bench):
        self.bench = bench
        self.depth = bench.config.rx_buffer_bytes // bench.config.beat_bytes
        self.rx, self.released = bench.source("s_axis.t"), bench.source("released")
        self.o, self.received = bench.sink("o"), bench.sink("received")
        self.head, self.held, self.ram = 0, [], {}

    async def frame(self, length):
        """Whether a frame of this many beats was stored."""
        data = [self.bench.rng.getrandbits(64) for _ in range(length)]
        self.rx.send(*({"data": d, "last": n == length - 1} for n, d in enumerate(data)))
        beats = [await self.bench.take(self.o) for _ in data]
        assert [beat["data"] for beat in beats] == data
        while self.received.beats:
            write = self.received.beats.popleft()
            self.ram[write["index"]] = write["entry"]
        if beats[-1]["lost"]:
            assert beats[-1]["position"] == self.head
            return False
        places = [(self.head + n) % self.depth for n in range(length)]
        assert [(b["position"], b["lost"]) for b in beats] == [(place, 0) for place in places]
        self.head = (self.head + length) % self.depth
        self.held.append((dict(zip(places, data, strict=True)), self.head))
        self.bench.set(held=1)
        await self.bench.wait()
        self.bench.set(held=0)
        return True

    async def release(self):
        stored, end = self.held.pop(0)
        assert stored.items() <= self.ram.items()
        self.released.send({"payload": end})
        await self.bench.wait(2)

    @property
    def used(self):
        return sum(len(stored) for stored, _ in self.held)

    async def penalty(self):
        await self.bench.wait(4)
        return int(self.bench.dut.penalty.value)


@cocotb.test()
async def a_frame_is_refused_only_if_it_does_not_fit(dut):
    rig = Rig(await Bench.start(dut))
    refused = 0
    for _ in range(120):
        length = rig.bench.rng.choice([1, 2, 5, 66, 66])
        room = rig.depth - rig.used
        await rig.bench.wait(2)
        if not await rig.frame(length):
            assert length > room - 4
            refused += 1
            await rig.release()
        assert await rig.penalty() == max(0, 256 * rig.used // rig.depth - 128)
    while rig.held:
        await rig.release()
    assert refused > 10


@cocotb.test()
async def payload_is_kept_behind_any_number_of_probes(dut):
    """They are held without being stored, as many as the queues behind the classifier take."""
    rig = Rig(await Bench.start(dut))
    assert await rig.frame(8)
    rig.bench.set(judged_valid=1, judged_payload=rig.head, held=1)
    await rig.bench.wait(2 * REQUESTS + 100)
    rig.bench.set(held=0)
    assert await rig.penalty() == 127
    assert not await rig.frame(1)


@cocotb.test()
async def small_frames_are_limited_by_their_number(dut):
    rig = Rig(await Bench.start(dut))
    for frames in range(1, MOST_HELD + 1):
        assert await rig.frame(1)
        if frames % 32 == 0:
            assert await rig.penalty() == max(0, 256 * frames // REQUESTS - 128)
    assert not await rig.frame(2)
    await rig.release()
    await rig.bench.wait(2)
    assert await rig.frame(2)
