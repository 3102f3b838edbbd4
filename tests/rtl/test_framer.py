"""The framer against the model's frames, byte for byte."""

from collections import Counter

import cocotb
import pytest

from openrdma.abi import tables
from openrdma.abi.tables import Envelope
from openrdma_sim.model import headers
from openrdma_sim.model.framer import Body, build_frame
from openrdma_sim.model.headers import Bth, Opcode, Syndrome
from openrdma_sim.model.registers import Settings
from openrdma_sim.model.tables import Entry
from openrdma_sim.testbench.bench import Bench
from tests.common import slow

from .common import edgy, headers_of, small, under_stalls

BUFFER_BYTES = 1 << 14
QPS = 6
SETTINGS = {"mac": 48, "ipv4_address": 32, "ipv6_address": 128, "udp_port": 16}
SETTINGS |= dict.fromkeys(("dscp_data", "dscp_no_trim", "dscp_resend", "dscp_control"), 6)
LATENCY = {256: 20, 512: 20, 1024: 22}

HEADERS = {
    Opcode.WRITE_MIDDLE: {"meth": headers.Meth, "tseth": headers.Tseth, "reth": headers.Reth},
    Opcode.PROBE: {"peth": headers.Peth},
    Opcode.ACK: {"aeth": headers.Aeth},
    Opcode.SACK: {"seth": headers.Seth, "cc_state": headers.CcState},
    Opcode.NACK: {"neth": headers.Neth},
}
HEADERS[Opcode.WRITE_ONLY_IMM] = HEADERS[Opcode.WRITE_MIDDLE] | {"immdt": headers.ImmDt}


@pytest.mark.covers("envelopes", "tx_no_port")
@pytest.mark.parametrize("width", [512, *slow(256, 1024)])
def test_framer(run_bench, width):
    run_bench("framer", small(data_width=width, fetch_bytes=BUFFER_BYTES))


class Rig:
    def __init__(self, bench):
        self.bench, self.rng, self.width = bench, bench.rng, bench.config.beat_bytes
        self.i, self.tx, self.freed = bench.source("i"), *map(bench.sink, ("m_axis.t", "freed"))
        self.counts, self.counted = bench.counters(), Counter()
        self.buffer = self.rng.randbytes(BUFFER_BYTES)
        self.frames, self.reserved = [], []

    async def set_up(self, control_p_key=0):
        bench, rng = self.bench, self.rng
        values = {name: rng.getrandbits(bits) for name, bits in SETTINGS.items()}
        values["control_p_key"] = control_p_key
        bench.set(**{f"settings_{name}": value for name, value in values.items()})
        self.settings = Settings(**values)
        source = bench.source("fetched")
        for n, at in enumerate(range(0, BUFFER_BYTES, self.width)):
            entry = int.from_bytes(self.buffer[at : at + self.width], "little")
            source.send({"index": n, "entry": entry})
        for qp in range(QPS):
            peer = {"peer_qpn": edgy(rng, 24), "peer_mac": edgy(rng, 48), "peer_ip": edgy(rng, 128)}
            await bench.write_table(tables.QP_PATH, qp, envelope=qp % len(Envelope), **peer)
            options = {"no_trim": qp // 3, "msn_bias": edgy(rng, 16)}
            await bench.write_table(tables.QP_OPTIONS, qp, **options)
        for port in range(8):
            await bench.write_table(tables.NEXT_HOP, port, valid=port % 3 > 0, mac=edgy(rng, 48))
        await bench.finish()

    def body(self, opcode):
        rng = self.rng
        parts = {n: h.unpack(rng.randbytes(h.WIRE.size), 0) for n, h in HEADERS[opcode].items()}
        body = Body(Bth(opcode, psn=edgy(rng, 24), rtx=rng.getrandbits(1)), **parts)
        if opcode == Opcode.PROBE:
            body.bth = Bth(opcode)
        elif opcode == Opcode.ACK:
            parts["aeth"].syndrome = rng.choice(list(Syndrome))
        elif opcode == Opcode.NACK:
            body.udp_length = rng.randrange(44, 1 << 16)
        elif opcode != Opcode.SACK:
            body.bth.ar = rng.getrandbits(1)
        # The framer fills in a request's timestamp.
        for name in parts.keys() & {"tseth", "peth"}:
            parts[name].tx_timestamp = 0
        return body

    def send(self, opcode, qp, size=0, *, cancelled=0, no_port=0):
        """Without an opcode, it is a raw frame."""
        rng, path = self.rng, self.bench.tables.paths[qp]
        attrs = Entry(tables.QP, qpn=edgy(rng, 16), p_key=edgy(rng, 16))
        ev = Entry(tables.EV, entropy=rng.getrandbits(32), segments=rng.getrandbits(128))
        start, now, port = rng.randrange(BUFFER_BYTES), edgy(rng, 16), rng.randrange(8)
        expected = payload = (self.buffer * 2)[start : start + size]
        reply, counter = opcode in headers.FEEDBACK, "tx_raw"
        frame = {"size": size, "start": start, "reply": reply, "cancelled": cancelled}
        frame |= {"raw": opcode is None, "packet.qp": qp, "packet.reserved_beats": edgy(rng, 8)}
        if opcode:
            body = self.body(opcode)
            packed = b"".join(header.pack() for header in headers_of(body).values())
            frame |= {"opcode": opcode, "udp_length": body.udp_length}
            frame |= {"body": int.from_bytes(packed, "little"), "body_words": len(packed) // 4}
            frame["packet"] = {"psn": body.bth.psn, "ar": body.bth.ar, "resent": body.bth.rtx}
            body.payload, counter = payload, body.counter
            options, hop = self.bench.tables.options[qp], self.bench.tables.next_hops[port]
            expected = build_frame(body, self.settings, attrs, path, ev, now, options, hop)
        route = vars(ev) | {"port": port, "no_port": no_port}
        own = {"qpn": attrs.qpn, "p_key": attrs.p_key, "envelope": path.envelope}
        self.i.send({"frame": frame, "route": route, "timestamp": now} | own)
        if not reply:
            self.reserved.append({"payload": frame["packet.reserved_beats"]})
        if not cancelled:
            self.counted.update([counter] + ["tx_no_port"] * no_port)
        if expected and not cancelled and not no_port:
            self.frames.append((port, expected))

    def send_random(self):
        rng = self.rng
        opcode = rng.choice([*HEADERS, None, *[Opcode.WRITE_MIDDLE] * 4])
        size = rng.choice([0, *(rng.randrange(most) for most in (9, 130, 130, 400, 400, 4097))])
        size *= opcode in (None, Opcode.WRITE_MIDDLE)
        fate = rng.choice([{"cancelled": 1}, {"no_port": 1}, *[{}] * 12])
        self.send(opcode, rng.randrange(QPS), size, **fate)

    async def check(self):
        for port, frame in self.frames:
            for at in range(0, len(frame), self.width):
                part, beat = frame[at : at + self.width], await self.bench.take(self.tx)
                last = at + self.width >= len(frame)
                beat.check({"keep": (1 << len(part)) - 1, "last": last, "dest": port, "user": 0})
                data = beat["data"].to_bytes(self.width, "little")[: len(part)]
                assert data == part, f"cycle {beat.cycle}: {data.hex()} is not {part.hex()}"
        await self.bench.expect(self.freed, self.reserved)
        await self.bench.finish()
        assert +self.counts == self.counted
        self.frames, self.reserved = [], []

    async def watch_for_pauses(self):
        dut, inside = self.bench.dut, False
        while True:
            await dut.clk.rising_edge
            assert dut.m_axis_tvalid.value or not inside, "tvalid fell inside a frame"
            if dut.m_axis_tvalid.value and dut.m_axis_tready.value:
                inside = not dut.m_axis_tlast.value


@cocotb.test()
@under_stalls
async def frames_match_the_model_and_never_pause(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    await rig.set_up(control_p_key=0x7ABC if idle or stall else 0)
    cocotb.start_soon(rig.watch_for_pauses())
    for _ in range(150):
        rig.send_random()
    await rig.check()


@cocotb.test()
async def a_frame_does_not_pause_when_a_long_stall_ends(dut):
    rig = Rig(await Bench.start(dut))
    await rig.set_up()
    cocotb.start_soon(rig.watch_for_pauses())
    for _ in range(8):
        rig.send(Opcode.WRITE_MIDDLE, 0, 4096)
    for stall, cycles in (1, 100), (0, 90), (1, 100), (0, 1):
        rig.bench.stall = stall
        await rig.bench.wait(cycles)
    await rig.check()


@cocotb.test()
async def every_length_takes_a_cycle_a_beat_and_at_least_two(dut):
    rig = Rig(await Bench.start(dut))
    await rig.set_up()
    for sizes in [8] * 40, range(rig.width + 4), [1024, 64] * 10:
        for qp in range(len(Envelope)):
            first, frames = len(rig.tx.cycles), len(rig.i.cycles)
            for size in sizes:
                rig.send(Opcode.WRITE_MIDDLE, qp, size)
            most = sum(max(2, -(-len(frame) // rig.width)) for _, frame in rig.frames)
            await rig.check()
            assert rig.tx.cycles[first] - rig.i.cycles[frames] == LATENCY[8 * rig.width]
            assert rig.tx.cycles[-1] - rig.tx.cycles[first] < most
