"""The payload fetch against the model's translation, with a memory that answers late or fails."""

from itertools import pairwise
from random import Random

import cocotb
import pytest

from openrdma.abi import tables
from openrdma.abi.causes import Cause
from openrdma_rtl.lib import axi
from openrdma_sim.model import translation
from openrdma_sim.testbench.bench import Bench
from tests.common import slow

from .common import small, under_stalls

PD = 0x8001
PAGES = 12
"""Of each region. The last but two has gone to another registration."""
PAGE_SIZES = (0, 0, 1, 4, 9)
TO_REQUEST, FROM_DATA = 9, 5


@pytest.mark.parametrize("width", [512, *slow(256, 1024)])
def test_fetch(run_bench, width):
    # So many pages are in UltraRAM, as the default NIC's are.
    run_bench("fetch", small(data_width=width, pages=8192, fetch_bytes=1 << 16))


class Rig:
    def __init__(self, bench):
        self.bench, self.rng, self.width = bench, bench.rng, bench.config.beat_bytes
        self.i, self.o, self.fetched = bench.source("i"), bench.sink("o"), bench.sink("fetched")
        self.ar, self.r = bench.sink("m_axi.ar"), bench.source("m_axi.r")
        self.counts = bench.counters()
        self.buffer = bytearray(bench.config.fetch_bytes)
        self.failed_reads = 0

    async def set_up(self):
        """Region 0 may not be read. The last one ends at the top of the address space."""
        rng, write = self.rng, self.bench.write_table
        for n, page_size in enumerate(PAGE_SIZES):
            bits, entry = 12 + page_size, 2044 * n + 4
            number = rng.getrandbits(40) if page_size < 9 else (1 << 64 - bits) - PAGES
            region = {"key": rng.getrandbits(28) << 4 | n, "pd": PD, "local_read": n > 0}
            region |= {"first": (number << bits) + 5, "last": (number + PAGES << bits) - 1}
            region |= {"page_size": page_size, "page_bias": (entry - number) % (1 << 24)}
            await write(tables.REGION, n, tag=n + 1, **region)
            for page in range(PAGES):
                frame, tag = rng.getrandbits(43) << 9, n + 1 ^ (page == PAGES - 3) << 15
                await write(tables.PAGE, entry + page, frame=frame, tag=tag)

    def memory(self, address, size):
        start = address - address % self.width
        beats = (
            Random(at).randbytes(self.width) for at in range(start, address + size, self.width)
        )
        return b"".join(beats)[address - start :][:size]

    def request(self, region, va, size, rest=0, unbound=0, **changes):
        access = {"key": region.key, "pd": PD, "any_pd": 0, "va": va % (1 << 64)} | changes
        item = {"size": size, "unbound": unbound, "packet.psn": self.rng.getrandbits(24)}
        item |= {"remote_va": self.rng.getrandbits(64), "rkey": self.rng.getrandbits(32)}
        return {"access": access | {"extent": (size + rest - 1) % (1 << 32)}, "item": item}

    def random_request(self):
        rng = self.rng
        region = self.bench.tables.regions[rng.choice([0, *[1, 2, 3, 4] * 4])]
        size = rng.choice([0, 1, 8, rng.randrange(130), rng.randrange(600), rng.randrange(4097)])
        rest = rng.choice([0, 0, rng.randrange(9000)])
        page = region.first - 5 + (rng.randrange(1, PAGES) << 12 + region.page_size)
        edge = page - rng.choice([0, 0, 4096])
        inside = [edge - back for back in (0, size, size - 1, rng.randint(0, size), 4000)]
        ends = [region.first - rng.randrange(2), region.last - size - rest + rng.randint(1, 2)]
        wrong = [{"key": region.key ^ 1 << 31}, {"pd": 1}, {"pd": 1, "any_pd": 1}, {"unbound": 1}]
        changes = rng.choice(wrong + [{}] * 20)
        return self.request(region, rng.choice(inside + ends), size, rest, **changes)

    def bursts(self, request):
        """The model's address and size of each. One that may not be read has no address."""
        access, item, known = request["access"], request["item"], self.bench.tables
        pd = None if access["any_pd"] else access["pd"]
        va, extent = access["va"], access["extent"]
        region = translation.find_region(known, access["key"], pd, va, extent + 1)
        if item["unbound"] or (item["size"] and not (region and region.local_read)):
            return [(None, 0)]
        spans = translation.spans(region, va, item["size"]) if item["size"] else []
        return [(translation.locate(known, span), span.size) for span in spans]

    async def answer(self, address, size, errors):
        """Checks the next read request, and gives the cause that its answer should leave."""
        if address is None:
            return Cause.LOCAL_ACCESS
        count = translation.beats(address, size, self.width)
        burst = {"addr": address, "len": count - 1, "burst": axi.INCR, "id": 0}
        await self.bench.expect(self.ar, [burst | {"size": self.width.bit_length() - 1}])
        bad = self.rng.randrange(count) if self.rng.random() < errors else None
        for n in range(count):
            data = self.memory(address - address % self.width + n * self.width, self.width)
            beat = {"data": int.from_bytes(data, "little"), "last": n == count - 1}
            self.r.send(beat | {"resp": axi.SLVERR if n == bad else axi.OKAY})
        self.failed_reads += bad is not None
        return Cause.NONE if bad is None else Cause.DMA_READ

    def buffered(self, packet, size):
        """What the framer would find in the buffer as this packet comes out."""
        while self.fetched.beats and self.fetched.beats[0].cycle < packet.cycle:
            beat = self.fetched.beats.popleft()
            at = beat["index"] * self.width
            self.buffer[at : at + self.width] = beat["entry"].to_bytes(self.width, "little")
        return (self.buffer * 2)[packet["start"] :][:size]

    async def run(self, requests, errors=0):
        """Their payload must fit the buffer, as `budget` sees to in the NIC."""
        self.i.send(*requests)
        causes = []
        for request in requests:
            found = [await self.answer(*burst, errors) for burst in self.bursts(request)]
            causes.append(next(filter(None, found), Cause.NONE))
        for request, cause in zip(requests, causes, strict=True):
            packet = await self.bench.take(self.o)
            packet.check({"work": request["item"], "cause": cause})
            buffered = self.buffered(packet, request["item"]["size"])
            if not cause:
                assert buffered == b"".join(self.memory(*burst) for burst in self.bursts(request))
        return causes


@cocotb.test()
@under_stalls
async def reads_and_payload_match_the_model(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    await rig.set_up()
    causes = set()
    for _ in range(10):
        causes.update(await rig.run([rig.random_request() for _ in range(15)], errors=0.1))
    await rig.bench.finish()
    assert causes == {Cause.NONE, Cause.LOCAL_ACCESS, Cause.DMA_READ}
    assert rig.counts["dma_errors"] == rig.failed_reads


@cocotb.test()
async def small_packets_take_two_cycles_each(dut):
    rig = Rig(await Bench.start(dut))
    await rig.set_up()
    region = rig.bench.tables.regions[1]
    await rig.run([rig.request(region, region.first + 3 + 8 * n, 8) for n in range(40)])
    assert rig.ar.cycles[0] - rig.i.cycles[0] == TO_REQUEST
    assert rig.o.cycles[0] - rig.r.cycles[0] == FROM_DATA
    assert {b - a for a, b in pairwise(rig.ar.cycles)} == {2}
    assert {b - a for a, b in pairwise(rig.o.cycles)} == {2}
