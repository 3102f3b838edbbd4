"""Each write's record, and the order of the record, the frame, `sent` and its notice."""

import cocotb

from openrdma.abi import records, tables
from openrdma.abi.wire import Opcode
from openrdma_rtl.lib.table import WRITE_LATENCY
from openrdma_sim.testbench.bench import Bench

from .common import edgy, random_fields, small, under_stalls

QPS = 5
"""The first is in RESET."""
LATENCY = 4
STARTED = 9
"""A QP that software starts while the others send."""


def test_send_log(run_bench):
    run_bench("send_log", small())


class Rig:
    def __init__(self, bench):
        self.bench, self.rng, self.i = bench, bench.rng, bench.source("i")
        sinks = map(bench.sink, ("o", "records", "sent", "advanced"))
        self.o, self.records, self.sent, self.advanced = sinks
        self.frames, self.started = [], False

    async def set_up(self):
        bench, rng = self.bench, self.rng
        self.time = rng.getrandbits(32)
        bench.set(time=self.time)
        for qp in range(QPS):
            log = {"log_bits": rng.randint(8, 15), "log_base": rng.getrandbits(44) << 8}
            own = {"qpn": edgy(rng, 16), "p_key": edgy(rng, 16)}
            await bench.write_table(tables.QP, qp, state=min(qp, tables.QpState.RTS), **log, **own)
            await bench.write_table(tables.QP_PATH, qp, envelope=qp % 3)
        self.sent.beats.clear()

    def send(self, qp, resent=0, **kind):
        bench, attrs = self.bench, self.bench.tables.qps[qp]
        packet = random_fields(self.rng, records.PACKET) | {"qp": qp, "resent": resent}
        logged = packet | {"force": 0, "pinned": 0, "logged": 1, "time": self.time}
        del packet["logged"], packet["time"]
        route = {"ev": packet["ev"], "entropy": self.rng.getrandbits(32)}
        self.i.send({"item": {"packet": packet} | kind, "route": route})
        cancelled = kind.get("cancelled") or (qp == 0 and not kind.get("raw"))
        frame = {"frame": {"packet": packet} | kind | {"cancelled": cancelled}, "route": route}
        frame |= {"qpn": attrs.qpn, "p_key": attrs.p_key, "timestamp": self.time % (1 << 16)}
        slot = packet["psn"] % (1 << attrs.log_bits)
        record = {"address": 4096 * attrs.log_base + records.PACKET.size * slot}
        record["data"] = records.PACKET.pack(**logged)
        frame["envelope"] = bench.tables.paths[qp].envelope
        self.frames.append((frame, None if kind or cancelled else record))

    async def check(self):
        take = self.bench.take
        for frame, record in self.frames:
            packet, passed = frame["frame"]["packet"], await take(self.o)
            passed.check(frame)
            if record:
                (stored := await take(self.records)).check(record)
                assert stored.cycle < passed.cycle
            if record and not packet["resent"]:
                if (sent := await take(self.sent))["index"] == STARTED:
                    sent.check({"entry.sent": (1 << 24) - 1})
                    self.started, sent = True, await take(self.sent)
                sent.check({"index": packet["qp"], "entry.sent": packet["psn"]})
                (notice := await take(self.advanced)).check({"payload": packet["qp"]})
                assert stored.cycle < sent.cycle <= notice.cycle - WRITE_LATENCY + 1
        await self.bench.finish()


@cocotb.test()
@under_stalls
async def a_write_is_logged_before_anything_tells_of_it(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    await rig.set_up()
    kinds = [{"reply": 1}, {"raw": 1}, {"opcode": Opcode.PROBE}, {"cancelled": 1}, *[{}] * 8]
    for _ in range(200):
        rig.send(rig.rng.randrange(QPS), rig.rng.random() < 0.2, **rig.rng.choice(kinds))
    await rig.bench.wait(30)
    await rig.bench.write_table(tables.QP_START, STARTED, sq_psn=0)
    await rig.check()
    assert rig.started


@cocotb.test()
async def a_frame_takes_two_cycles(dut):
    rig = Rig(await Bench.start(dut))
    await rig.set_up()
    for _ in range(40):
        rig.send(1)
    await rig.check()
    assert rig.o.cycles == [rig.i.cycles[0] + LATENCY + 2 * n for n in range(40)]
