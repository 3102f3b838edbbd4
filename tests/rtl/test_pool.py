"""The reorder pool, between a reorder window and a placement engine that the bench plays."""

from collections import deque

import cocotb
import pytest

from openrdma_rtl.layouts import ActionKind
from openrdma_rtl.receive.pool import ReorderPool
from openrdma_sim.testbench.bench import Bench
from tests.common import slow

from .common import small, turns, under_stalls

BUFFER_BYTES = 1 << 14
MTU = 1024
WINDOW = 8
"""Pages of each ordered QP. They are few, so that a QP soon needs one that is still full."""
DIRECT_QP = 9


@pytest.mark.covers("placement")
@pytest.mark.parametrize("width", [512, *slow(256), *slow(1024)])
def test_pool(run_bench, width):
    run_bench("pool", small(data_width=width, mtu=MTU, rx_buffer_bytes=BUFFER_BYTES))


class Rig:
    def __init__(self, bench):
        self.bench, self.rng, self.lanes = bench, bench.rng, bench.config.beat_bytes
        self.i, self.emptied = bench.source("i"), bench.source("emptied")
        self.received = bench.source("received")
        self.o, self.parked = bench.sink("o"), bench.sink("parked")
        self.buffer, self.pool = self.rng.randbytes(BUFFER_BYTES), bytearray(128 * MTU)
        self.direct, self.ordered, self.serial = deque(), deque(), 0
        """What must come out of each of the two queues, and the payload that its page must hold."""
        self.writes = []
        """When each page's WRITE came."""
        self.next_psn, self.waiting, self.order = [0] * 4, [{} for _ in range(4)], []

    async def set_up(self):
        for n, at in enumerate(range(0, BUFFER_BYTES, self.lanes)):
            entry = int.from_bytes(self.buffer[at : at + self.lanes], "little")
            self.received.send({"index": n, "entry": entry})
        await self.bench.finish()

    def _action(self, kind, qp, ack, **fields):
        self.serial += 1
        then = {"kind": kind, "qp": qp, "ack": ack, "psn": self.serial, "value": self.serial}
        location = {"page": self.serial % 256, "offset": self.serial, "tag": self.serial}
        return {"then": then, "location": location, "release": self.serial} | fields

    def _release(self, action):
        self.direct.append(({"releases": 1, "release": action["release"]}, None))

    def send_direct(self, kind=ActionKind.WRITE, releases=1):
        size, start = self.rng.randrange(MTU), self.rng.randrange(BUFFER_BYTES)
        action = self._action(kind, DIRECT_QP, self.serial % 2, size=size, start=start)
        self.i.send(action | {"releases": releases})
        self.direct.append((action | {"releases": releases, "pooled": 0}, None))

    def send_other(self, qp, kind, ack, releases):
        """An ordered QP's action that has nothing to do with pages, whatever `pages` says."""
        action = self._action(kind, qp, ack, size=4)
        self.i.send(action | {"ordered": 1, "releases": releases, "pages": self.serial % 3})
        if releases:
            self._release(action)
        if ack or kind != ActionKind.NONE:
            del action["release"]
            self.ordered.append((action | {"pooled": 0}, None))

    def send_packet(self, qp, ahead, size, start, ack=0, pages=None, releases=1):
        pages = int(ahead == 0) if pages is None else pages
        psn = self.next_psn[qp] + ahead
        page, payload = qp * WINDOW + psn % WINDOW, (self.buffer * 2)[start : start + size]
        action = self._action(ActionKind.PARK, qp, ack, size=size, start=start, page=page)
        self.i.send(action | {"ordered": 1, "releases": releases, "pages": pages})
        if releases:
            self._release(action)
        self.waiting[qp][psn] = action, payload
        self._unpark(qp, action, pages)
        while self.next_psn[qp] in self.waiting[qp]:
            # A run ends at a hole, or at the end of the QP's pages.
            first, pages = self.next_psn[qp], 1
            while (first + pages) % WINDOW and first + pages in self.waiting[qp]:
                pages += 1
            page, ack = qp * WINDOW + first % WINDOW, self.rng.getrandbits(1)
            run = self._action(ActionKind.UNPARK, qp, ack, page=page, pages=pages, ordered=1)
            self.i.send(run)
            self._unpark(qp, run, pages)

    def _unpark(self, qp, run, pages):
        then = run["then"]
        if then["ack"] and not pages:
            bare = {"then": then | {"kind": ActionKind.NONE}, "pooled": 0}
            self.ordered.append((bare, None))
        for n in range(pages):
            parked, payload = self.waiting[qp].pop(self.next_psn[qp])
            self.next_psn[qp] += 1
            write = {name: parked[name] for name in ("location", "size", "page")}
            ack = then["ack"] and n == pages - 1
            write |= {"then": then | {"kind": ActionKind.WRITE, "ack": ack}}
            start = parked["page"] * MTU + parked["start"] % self.lanes
            write |= {"pooled": 1, "wraps": 1, "start": start}
            self.ordered.append((write, (start, payload)))

    def send_random(self):
        rng, qp = self.rng, self.rng.randrange(4)
        kind = rng.choice([ActionKind.FLAG, ActionKind.ACK, ActionKind.NONE])
        if rng.random() < 0.2:
            self.send_direct(rng.choice([ActionKind.WRITE, kind]), rng.getrandbits(1))
        elif rng.random() < 0.2:
            self.send_other(qp, kind, rng.getrandbits(1), rng.getrandbits(1))
        else:
            holes = [n for n in range(WINDOW) if self.next_psn[qp] + n not in self.waiting[qp]]
            size = rng.choice([0, 1, rng.randrange(200), rng.randrange(200), MTU - 3, MTU])
            ahead, start = rng.choice([0, *holes]), rng.randrange(BUFFER_BYTES)
            self.send_packet(qp, ahead, size, start, rng.getrandbits(1))

    def _check_page(self, start, payload):
        """A page is a ring: what does not fit behind `start` is at its beginning."""
        page = self.pool[start - start % MTU :][:MTU] * 2
        assert page[start % MTU :][: len(payload)] == payload, f"cycle {self.bench.cycle}"

    async def run(self, delay=lambda: 0):
        """Reads each page when its WRITE comes, and again before it reports the page emptied."""
        bench, reading, moved_at = self.bench, deque(), self.bench.cycle
        while self.direct or self.ordered or reading:
            await bench.wait()
            assert bench.cycle < moved_at + 500, f"cycle {bench.cycle}: the pool is stuck"
            while self.o.beats:
                beat, moved_at = self.o.beats.popleft(), bench.cycle
                direct = beat["then.qp"] == DIRECT_QP
                self.order.append(direct)
                if direct or beat["releases"]:
                    beat.check(self.direct.popleft()[0])
                if not direct and (beat["then.kind"] or beat["then.ack"]):
                    expected, copy = self.ordered.popleft()
                    beat.check(expected)
                if beat["pooled"]:
                    self.writes.append(beat.cycle)
                    self._check_page(*copy)
                    reading.append((bench.cycle + delay(), beat["page"], copy))
            while self.parked.beats:
                beat = self.parked.beats.popleft()
                at = beat["index"] * self.lanes
                self.pool[at : at + self.lanes] = beat["entry"].to_bytes(self.lanes, "little")
            if reading and reading[0][0] <= bench.cycle:
                _, page, copy = reading.popleft()
                self._check_page(*copy)
                self.emptied.send({"payload": page})
        await bench.wait(100)
        self.parked.beats.clear()
        await bench.finish()


async def started(dut, **pauses):
    rig = Rig(await Bench.start(dut, **pauses))
    await rig.set_up()
    return rig


@cocotb.test()
@under_stalls
async def each_packet_leaves_in_order_with_its_payload(dut, idle, stall):
    rig = await started(dut, idle=idle, stall=stall)
    for _ in range(200):
        rig.send_random()
    await rig.run(lambda: rig.rng.choice([0, 0, 5, 120]))


@cocotb.test()
async def a_page_that_an_ended_qp_left_full_is_used_again(dut):
    rig = await started(dut)
    rig.send_packet(0, 3, 100, 2)
    await rig.run()
    rig.waiting[0].clear()
    for _ in range(WINDOW):
        rig.send_packet(0, 0, 100, rig.rng.randrange(BUFFER_BYTES))
    await rig.run()


@cocotb.test()
@cocotb.parametrize(by_the_park=[1, 0])
async def the_rx_buffer_is_released_only_once_it_has_been_read(dut, by_the_park):
    """New frames overwrite the packet at once, starting with the beat that is copied last."""
    rig = await started(dut)
    rig.send_packet(0, 0, MTU, 2, releases=by_the_park)
    rig.send_other(0, ActionKind.FLAG, ack=0, releases=1 - by_the_park)
    await rig.bench.until(lambda: dut.o_valid.value and dut.o_payload_releases.value, "a release")
    rig.received.send(*({"index": n} for n in range(MTU // rig.lanes + 1)))
    await rig.run()


@cocotb.test()
async def a_park_writes_the_run_that_it_completes(dut):
    rig = await started(dut)
    for ahead in range(1, WINDOW):
        rig.send_packet(0, ahead, 100, 200 * ahead)
    rig.send_packet(0, 0, 100, 2, ack=1, pages=WINDOW)
    # The next lap's first packet needs the same page in the very next cycle.
    rig.send_packet(0, 0, 100, 5000)
    await rig.run(lambda: 30)
    assert len(rig.writes) == WINDOW + 1


@cocotb.test()
async def direct_actions_pass_at_one_a_cycle(dut):
    rig = await started(dut)
    for _ in range(100):
        rig.send_direct()
    await rig.run()
    assert rig.o.cycles == [cycle + ReorderPool.latency for cycle in rig.i.cycles]
    assert rig.o.cycles[-1] - rig.o.cycles[0] == 99


@cocotb.test()
@cocotb.parametrize(beats=[1, 2, 5])
async def parking_takes_a_beat_a_cycle(dut, beats):
    rig, packets = await started(dut), 4 * WINDOW
    for n in range(packets):
        rig.send_packet(n % 4, 0, (beats - 1) * rig.lanes + 8, 2)
    await rig.run()
    assert rig.parked.cycles[-1] - rig.parked.cycles[0] == packets * beats - 1
    assert rig.writes[-1] - rig.writes[0] == (packets - 1) * beats


@cocotb.test()
async def direct_actions_go_first_but_never_starve_ordered_ones(dut):
    rig = await started(dut)
    for _ in range(10):
        rig.send_other(0, ActionKind.FLAG, ack=0, releases=0)
    for _ in range(120):
        rig.send_direct()
    rig.bench.stall = 1
    await rig.bench.wait(150)
    rig.bench.stall = 0
    await rig.run()
    assert turns(rig.order)[3:9] in ([(True, 8), (False, 1)] * 3, [(False, 1), (True, 8)] * 3)
