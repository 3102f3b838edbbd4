"""The scoreboard's holes and rulings against the model's, for jobs as the requester makes them."""

from itertools import pairwise

import cocotb
import pytest

from openrdma.abi import tables
from openrdma.abi.records import EventKind
from openrdma_sim.model.scoreboard import Scoreboard
from openrdma_sim.model.serial import MASK_64, PSN_MASK
from openrdma_sim.testbench.bench import Bench

from .common import edgy, small, under_stalls

LATENCY = 11
SLICE_BITS = (6, 4, 3, 2, 2, 1, 1, 1, 1, 1, 1)
"""Largest first, so that the slices are aligned and adjacent. Each window fills its slice."""


@pytest.mark.covers("recovery")
def test_scoreboard(run_bench):
    run_bench("scoreboard", small())


class Qp:
    """Makes jobs, and notes in `rig` what the model expects of each."""

    def __init__(self, rig, index):
        self.rig, self.rng, self.index = rig, rig.bench.rng, index
        self.bits = SLICE_BITS[index]
        self.base = sum(1 << bits for bits in SLICE_BITS[:index])
        self.window = tables.WINDOW_WORD << self.bits
        self.generation = self.rng.getrandbits(8)
        self.model = Scoreboard((1 << 24) - self.rng.randrange(1, 2 * self.window))

    def job(self, **fields):
        psns = {"cack": self.model.cack, "sent": self.model.sent} | fields
        for name in psns.keys() & {"cack", "sent", "psn", "passed", "base", "limit"}:
            psns[name] &= PSN_MASK
        own = {"qp": self.index, "generation": self.generation}
        self.rig.jobs.send(
            own | psns | {"scoreboard_base": self.base, "scoreboard_bits": self.bits}
        )

    def expect(self, **event):
        self.rig.expected_events.append({"qp": self.index, "generation": self.generation} | event)

    def fill_window(self):
        self.model.sent = self.model.cack + self.window

    def sack(self, advance=0, offset=0, bitmap=0, trigger=None, report=None, event=0):
        """`offset`, `trigger` and `report` count from the new cack."""
        model, rng = self.model, self.rng
        fields = {"passed": model.cack + 1, "clears": advance > 0, "marks": 1, "bitmap": bitmap}
        fields |= {"timestamp": rng.getrandbits(16), "entropy": rng.getrandbits(32)}
        model.advance(model.cack + advance)
        model.set_arrived(model.cack + offset, bitmap)
        psn = model.cack + (rng.randint(1, 64) if trigger is None else trigger)
        if trigger is not None:
            model.set_arrived(psn, 1)
        if report is not None:
            fields |= {"reports": 1, "limit": model.cack + report}
            for first, missing in model.holes(model.cack + report + 1):
                holes = {"psn": first & PSN_MASK, "missing": missing, "code": 0, "entropy": 0}
                self.expect(kind=EventKind.HOLES, timestamp=fields["timestamp"], **holes)
        if event:
            fields |= {"event": event, "code": rng.getrandbits(8)}
            echoed = {name: fields[name] for name in ("code", "entropy", "timestamp")}
            self.expect(kind=event, psn=psn & PSN_MASK, missing=0, **echoed)
        self.job(base=model.cack + offset, psn=psn, marks_psn=trigger is not None, **fields)

    def resend(self, psn, approve=False, if_missing=True):
        self.job(rules=1, psn=psn, approve=approve, approve_if_missing=if_missing)
        missing = if_missing and not self.model.has_arrived(psn)
        self.rig.expected_rulings.append({"payload": approve or missing})

    def _distance(self):
        """From cack: at the ends of what is outstanding, inside it, or far outside."""
        rng, outstanding = self.rng, self.model.sent - self.model.cack
        near = rng.choice([0, outstanding]) + rng.choice([-65, -64, -63, -2, -1, 0, 1, 2, 63, 64])
        alias = rng.randint(0, outstanding) + rng.choice([-1, 1]) * self.window
        inside = rng.randint(0, outstanding)
        return rng.choice([near, near, inside, inside, alias, rng.randint(-32768, 32767)])

    def random_job(self):
        rng, model = self.rng, self.model
        room = model.cack + self.window - model.sent
        model.sent += rng.choice([0, room, rng.randint(0, room)])
        outstanding = model.sent - model.cack
        if outstanding and rng.random() < 0.25:
            psn = model.cack + rng.choice([1, outstanding, rng.randint(1, outstanding)])
            return self.resend(psn, rng.random() < 0.1, rng.random() < 0.9)
        advance = rng.choice([0, 0, 0, 1, 63, 64, 65, rng.randrange(40), edgy(rng, self.bits + 6)])
        advance = min(advance, outstanding)
        offset, left = self._distance(), outstanding - advance
        self.sack(
            advance,
            offset,
            rng.choice([0, edgy(rng, 64), rng.getrandbits(64) & rng.getrandbits(64)]),
            rng.choice([None, self._distance(), offset + rng.choice([-1, 0, 17, 63, 64])]),
            rng.choice([None, None, None, 0, left, rng.randint(0, left)]),
            rng.choice([0, 0, 0, 0, EventKind.NACK, EventKind.PROBE_REPLY, EventKind.BAD_PATH]),
        )


class Rig:
    def __init__(self, bench):
        self.bench, self.jobs = bench, bench.source("i")
        self.events, self.rulings = bench.sink("events"), bench.sink("rulings")
        self.expected_events, self.expected_rulings = [], []
        self.qps = [Qp(self, index) for index in range(len(SLICE_BITS))]

    async def check(self):
        await self.bench.expect(self.events, self.expected_events)
        await self.bench.expect(self.rulings, self.expected_rulings)
        await self.bench.finish()
        self.expected_events, self.expected_rulings = [], []

    async def check_every_bit(self):
        for qp in self.qps:
            qp.fill_window()
            qp.sack(report=qp.window, event=EventKind.PROBE_REPLY)
        await self.check()


@cocotb.test()
@under_stalls
async def holes_and_rulings_match_the_model(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    for _ in range(130):
        qp = rig.bench.rng.choice(rig.qps)
        for _ in range(rig.bench.rng.choice([1, 1, 2, 6])):
            qp.random_job()
    await rig.check_every_bit()
    assert sum(qp.model.cack > PSN_MASK for qp in rig.qps) >= 3, "PSNs must wrap"


@cocotb.test()
async def software_clears_one_word_while_other_qps_are_busy(dut):
    rig = Rig(await Bench.start(dut))
    busy, qp = rig.qps[0], rig.qps[3]
    qp.model = Scoreboard(0)
    qp.fill_window()
    busy.fill_window()
    for word in range(4):
        qp.sack(offset=1 + 64 * word, bitmap=MASK_64)
    for _ in range(80):
        busy.sack(advance=1, offset=2, bitmap=5, trigger=200)  # a write in every cycle
    await rig.bench.wait(50)
    for word in (1, 2):
        await rig.bench.write_table(tables.SCOREBOARD, qp.base + word)
        qp.model.arrived &= ~(MASK_64 << 64 * word)
    assert not rig.jobs.empty, "the writes waited for the end of the SACKs"
    await rig.check_every_bit()


@cocotb.test()
@cocotb.parametrize(qps=[1, 5])
async def a_sack_takes_two_cycles_or_one_for_each_word(dut, qps):
    """With cack at bit 0 of a word, and moving by whole words, the count of words is steady."""
    rig = Rig(await Bench.start(dut))
    for qp in rig.qps:
        qp.model = Scoreboard(1)
    kinds = [
        (2, {"offset": 1, "bitmap": 1 << 63 | 1, "trigger": 64}),
        (2, {"offset": 1, "bitmap": 0x1248, "trigger": 150}),
        (3, {"offset": 1, "bitmap": 1 << 63 | 1, "trigger": 150}),
        (3, {"advance": 64, "offset": 2, "bitmap": 0x1248, "trigger": 5}),
        (5, {"advance": 64, "offset": 2, "bitmap": 1 << 63 | 1, "trigger": 150}),
        # Without holes. The bitmap may be behind cack, and cack anywhere.
        (2, {"advance": 64, "bitmap": 1, "trigger": 0}),
        (2, {"advance": 1, "bitmap": 1, "trigger": 0}),
        (2, {"advance": 37, "offset": -63, "bitmap": MASK_64, "trigger": -3}),
    ]
    for cycles, sack in kinds:
        for n in range(40):
            rig.qps[n % qps].fill_window()
            rig.qps[n % qps].sack(**sack)
        await rig.bench.until(lambda: rig.jobs.empty, "the SACKs")
        await rig.bench.wait(30)
        assert {b - a for a, b in pairwise(rig.jobs.cycles[-12:])} == {cycles}, sack
    await rig.check_every_bit()


@cocotb.test()
async def a_ruling_comes_after_the_stated_latency(dut):
    rig = Rig(await Bench.start(dut))
    rig.qps[0].fill_window()
    rig.qps[0].resend(rig.qps[0].model.sent)
    await rig.check()
    assert rig.rulings.cycles == [rig.jobs.cycles[0] + LATENCY]
