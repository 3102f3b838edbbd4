"""The placement engine against the model's translation of payload into bursts."""

import cocotb
import pytest

from openrdma.abi import tables
from openrdma_rtl.layouts import ActionKind
from openrdma_sim.model import translation, work
from openrdma_sim.model.tables import Entry
from openrdma_sim.testbench.bench import Bench
from tests.common import slow

from .common import small, under_stalls

TAG = 0x1234
GONE = (3, 4, 40)
"""Pages that now belong to another registration."""
BUFFER_BYTES = 1 << 14
MTU = 4096
LATENCY = {256: 15, 512: 14, 1024: 15}
"""The bench's few pages are in block RAM, which answers a cycle sooner than UltraRAM."""


@pytest.mark.covers("placement")
@pytest.mark.parametrize("width", [512, *slow(256), *slow(1024)])
def test_placement(run_bench, width):
    run_bench("placement", small(data_width=width, rx_buffer_bytes=BUFFER_BYTES))


class Rig:
    def __init__(self, bench):
        self.bench, self.rng, self.width = bench, bench.rng, bench.config.beat_bytes
        self.i, self.beats, self.placed = bench.source("i"), *map(bench.sink, ("beats", "placed"))
        self.released, self.emptied = map(bench.sink, ("released", "emptied"))
        self.buffers = [self.rng.randbytes(BUFFER_BYTES) for _ in range(2)]
        self.expected = {
            sink: [] for sink in (self.beats, self.placed, self.released, self.emptied)
        }

    async def set_up(self):
        for name, content in zip(("received", "parked"), self.buffers, strict=True):
            source = self.bench.source(name)
            for n, at in enumerate(range(0, BUFFER_BYTES, self.width)):
                entry = int.from_bytes(content[at : at + self.width], "little")
                source.send({"index": n, "entry": entry})
        for page in range(64):
            frame, tag = self.rng.getrandbits(43) << 9, TAG + (page in GONE)
            await self.bench.write_table(tables.PAGE, page, frame=frame, tag=tag)
        await self.bench.finish()

    def act(self, kind, page_size, va, size, start, pooled=0, wraps=0):
        region = Entry(tables.REGION, page_size=page_size, tag=TAG)
        then, note = {"kind": kind, "value": self.rng.getrandbits(32)}, self.rng.getrandbits(7)
        location = {"page": va >> 12 + page_size, "page_size": page_size, "tag": TAG}
        action = {"then": then, "location": location | {"offset": va % (1 << 21)}, "size": size}
        action |= {"start": start, "pooled": pooled, "page": note, "wraps": wraps}
        self.i.send(action | {"releases": not pooled, "release": note})
        self.expected[self.emptied if pooled else self.released].append({"payload": note})
        payload = (self.buffers[pooled] * 2)[start : start + size]
        if wraps:
            page = self.buffers[pooled][start - start % MTU :][:MTU]
            payload = (page * 2)[start % MTU :][:size]
        pieces = work.place(translation.spans(region, va, size), payload)
        if kind == ActionKind.ACK or not pieces:
            self.expected[self.placed].append(
                {"then": then, "issued": 0, "page_gone": 0, "last": 1}
            )
            return
        gone = False
        for piece in pieces:
            address = translation.locate(self.bench.tables, piece.span)
            gone = gone or address is None
            issued = kind == ActionKind.WRITE and not gone
            record = {
                "then": then,
                "issued": issued,
                "page_gone": gone,
                "last": piece is pieces[-1],
            }
            self.expected[self.placed].append(record | ({} if gone else {"address": address}))
            if issued:
                self.expected[self.beats] += self.burst(address, piece.data)

    def burst(self, address, data):
        lead, width = address % self.width, self.width
        count = translation.beats(address, len(data), width)
        words, strobes = int.from_bytes(data, "little") << 8 * lead, (1 << len(data)) - 1 << lead
        for n in range(count):
            yield {
                "address": address,
                "length": count - 1,
                "last": n == count - 1,
                "strb": strobes >> n * width & (1 << width) - 1,
                "data": words >> 8 * n * width & (1 << 8 * width) - 1,
            }

    def random_action(self):
        rng = self.rng
        page_size, pooled = rng.choice([0, 0, 1, 4, 9]), rng.random() < 0.3
        edge = rng.randrange(1, 60) << 12 + rng.choice([0, page_size])
        kind = rng.choice([ActionKind.WRITE] * 8 + [ActionKind.FLAG, ActionKind.ACK])
        size = rng.choice([0, 1, rng.randrange(130), rng.randrange(500), rng.randrange(500), 4096])
        va = edge - rng.choice([0, size, rng.randint(0, size), rng.randrange(4096)])
        if kind == ActionKind.FLAG:
            va, size = va - va % 4, 4
        start = rng.randrange(BUFFER_BYTES - size if pooled else BUFFER_BYTES)
        self.act(kind, page_size, va, size, start, int(pooled), int(pooled and rng.random() < 0.7))

    async def check(self):
        for sink, items in self.expected.items():
            await self.bench.expect(sink, items)
        await self.bench.finish()


@cocotb.test()
@under_stalls
async def bursts_match_the_model(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    await rig.set_up()
    for _ in range(100):
        rig.random_action()
    await rig.check()


@cocotb.test()
async def every_pair_of_lanes_runs_at_full_rate(dut):
    rig = Rig(await Bench.start(dut))
    await rig.set_up()
    # A payload starts 2 bytes into a word of its frame.
    pairs = [(start, lane) for start in range(2, rig.width, 4) for lane in range(rig.width)]
    for start, lane in pairs:
        rig.act(ActionKind.WRITE, 0, lane, rig.width + rig.rng.randint(1, rig.width), start)
    await rig.check()
    cycles = rig.beats.cycles
    assert cycles[-1] - cycles[0] == len(cycles) - 1


@cocotb.test()
async def small_actions_in_any_mix_take_a_cycle_each(dut):
    rig = Rig(await Bench.start(dut))
    await rig.set_up()
    kinds = [ActionKind.WRITE, ActionKind.FLAG, ActionKind.ACK, ActionKind.COMPLETION]
    for kind in [ActionKind.WRITE] * 50 + rig.rng.choices(kinds, k=150):
        rig.act(kind, 0, 16 * rig.rng.randrange(500), 8, rig.rng.randrange(BUFFER_BYTES))
    await rig.check()
    assert rig.placed.cycles[-1] - rig.placed.cycles[0] == 199
    assert rig.beats.cycles[0] - rig.i.cycles[0] == LATENCY[8 * rig.width]
