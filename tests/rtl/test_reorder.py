"""The reorder window, with its SACK builder, against the model's responder."""

from collections import Counter
from dataclasses import asdict, replace

import cocotb
import pytest

from openrdma.abi import records, registers, tables, wire
from openrdma.abi.causes import Cause
from openrdma_rtl.layouts import ActionKind, ArrivalKind
from openrdma_sim.model import work
from openrdma_sim.model.codec import Packet
from openrdma_sim.model.envelope import Ethernet, Ipv4, Udp
from openrdma_sim.model.headers import Bth, ImmDt, Meth, Opcode, Peth, Reth, Tseth
from openrdma_sim.model.registers import Settings
from openrdma_sim.model.responder import Responder, length_is_valid
from openrdma_sim.model.tables import Entry
from openrdma_sim.testbench.bench import Bench

from .common import small, under_stalls

MTU, KEY, TAG, REGION_BYTES = 4096, 0x105, 7, 1 << 20
PSNS = 1 << 24
QPS = [
    {"mpr_dest": 1, "window_base": 0, "window_bits": 1, "trim_nack": 1},
    {"mpr_dest": 3, "window_base": 8, "window_bits": 3, "dynamic_mpr": 1},
    {"mpr_dest": 1, "window_base": 2, "window_bits": 1, "ordered": 1, "trim_nack": 1},
]
IMMEDIATES = 32
TRIMMED = Settings().dscp_trimmed


@pytest.mark.covers("placement")
def test_reorder(run_bench):
    run_bench("reorder", small(), "tests.rtl.assemblies:reorder")


def request(opcode, psn, **parts):
    ethernet, ip = Ethernet(bytes(6), bytes(6)), Ipv4(bytes(4), bytes(4))
    return Packet(ethernet, ip, Udp(), Bth(opcode, psn=psn % PSNS), **parts)


class Peer:
    """A requester on a bad network: it keeps to its windows, but sends in any order."""

    def __init__(self, bench, qp, start):
        self.rng, self.qp, self.attrs = bench.rng, qp, bench.tables.qps[qp]
        self.model = Responder(self.attrs, start, Settings(), bench.tables)
        self.psn, self.rqmsn = start.rq_psn, start.first_rqmsn
        self.unsent, self.sent = [], []

    def new_write(self):
        rng, immediates = self.rng, self.rqmsn - self.model.rqmsn < IMMEDIATES
        opcode, size, dmalen = rng.choice(
            [(Opcode.WRITE_MIDDLE, MTU, 3 * MTU), (Opcode.WRITE_LAST, 77, 2 * MTU)] * 3
            + [(Opcode.WRITE_ONLY, 0, 0), (Opcode.WRITE_ONLY, 1500, 1500)]
            + [(Opcode.WRITE_ONLY_IMM, 0, 0), (Opcode.WRITE_LAST_IMM, 9, MTU + 9)] * immediates
        )
        reth = Reth(4 * rng.randrange((REGION_BYTES - MTU) // 4), KEY, dmalen)
        packet = request(opcode, self.psn, meth=Meth(), reth=reth, payload=bytes(size))
        if opcode in (Opcode.WRITE_ONLY_IMM, Opcode.WRITE_LAST_IMM):
            packet.immdt, packet.meth.rqmsn = ImmDt(rng.getrandbits(32)), self.rqmsn % (1 << 16)
            self.rqmsn += 1
        self.psn += 1
        return packet

    def next_packet(self, spread, hold_first):
        rng, window = self.rng, 128 * self.attrs.mpr_dest
        while len(self.unsent) < spread and self.psn <= self.model.window.cack + window:
            self.unsent.append(self.new_write())
        luck, cack = rng.random(), self.model.window.cack
        if luck < 0.02:
            return request(Opcode.PROBE, 0, peth=Peth(probe_id=rng.getrandbits(16)))
        if luck < 0.05:
            edges = [window + 1, 1 << 23, (1 << 23) + 1, (1 << 23) + 2, -32768, -32769]
            psn = cack + rng.choice(edges)
            return request(Opcode.WRITE_ONLY, psn, meth=Meth(), reth=Reth())
        if luck < 0.09:
            return replace(rng.choice(self.unsent + self.sent[-3:]), trimmed=True)
        if luck < 0.14 and self.sent:
            return rng.choice(self.sent[-200:])
        first = hold_first and len(self.unsent) > 1
        self.sent.append(self.unsent.pop(rng.randrange(first, len(self.unsent))))
        return self.sent[-1]


class Rig:
    def __init__(self, bench):
        self.bench, self.rng = bench, bench.rng
        self.i, self.errors = bench.source("i"), bench.source("errors")
        self.actions, self.replies, self.faults = map(bench.sink, ("actions", "o", "faults"))
        self.counts, self.model_counts = bench.counters(), Counter()
        self.completions = self.arrivals = 0
        ring = registers.PAGED_RING.pack(first_page=9, size_bits=16, tag=3)
        bench.set(settings_sack_bytes=Settings().sack_bytes, settings_completion_ring=ring)
        region = {"key": KEY, "remote_write": 1, "last": REGION_BYTES - 1, "tag": TAG}
        bench.tables.regions.set(KEY % bench.config.regions, **region)

    async def connect(self, qp):
        stash = {"max_wimm_dest": IMMEDIATES, "stash_base": IMMEDIATES * qp, "stash_bits": 5}
        start = {"rq_psn": PSNS - self.rng.randrange(200), "rq_messages": PSNS - 9}
        start = {name: value % PSNS for name, value in start.items()} | {"first_rqmsn": 0xFFFA}
        attributes = {"mtu": 4, "flag_mode": 1, "generation": 40 + qp, **stash, **QPS[qp]}
        self.errors.send({"index": qp})
        await self.bench.write_table(tables.QP_START, qp, **start)
        await self.bench.write_table(tables.QP, qp, **attributes)
        await self.bench.finish()
        return Peer(self.bench, qp, Entry(tables.QP_START, **start))

    def send(self, peer, packet):
        """Gives the packet to both sides. Returns what `check` needs."""
        rng = self.rng
        bth = replace(packet.bth, ar=int(rng.random() < 0.05), rtx=int(rng.random() < 0.03))
        ip = replace(
            packet.ip,
            ecn=3 * (rng.random() < 0.03),
            dscp=rng.choice([TRIMMED, Settings().dscp_lasthop]),
        )
        udp = Udp(rng.getrandbits(16), length=48 + len(packet.payload))
        packet = replace(packet, bth=bth, ip=ip, udp=udp, tseth=Tseth(rng.getrandbits(16)))
        self.arrivals += 1
        arrival = arrival_of(packet) | {"qp": peer.qp, "release": self.arrivals}
        self.i.send(arrival)
        before = peer.model.window.cack
        response = peer.model.request(packet)
        self.model_counts.update([response.counter] if response.counter else [])
        self.model_counts["rx_marked"] += response.counter == "rx_packets" and packet.ce
        return peer, arrival, response, range(before + 1, peer.model.window.cack + 1)

    async def check(self, peer, arrival, response, passed):
        first = {"then.kind": ActionKind.NONE, "releases": 1, "release": arrival["release"]}
        if response.counter == "rx_packets":
            parks = peer.attrs.ordered
            first |= {name: arrival[name] for name in ("location", "size")}
            first |= {"then.kind": ActionKind.PARK if parks else ActionKind.WRITE}
            first |= {"page": arrival["psn"] % 128, "pages": bool(passed)} if parks else {}
        (await self.action()).check(first | {"then.qp": peer.qp, "ordered": peer.attrs.ordered})
        waiting = passed[1:] if peer.attrs.ordered else ()
        while waiting:
            beat = await self.action()
            most = min(beat["pages"], len(waiting))
            beat.check({"then.kind": ActionKind.UNPARK, "page": waiting[0] % 128, "pages": most})
            waiting = waiting[most:]
        for item in response.work:
            if not isinstance(item, work.Place):
                (await self.action()).check(self.action_of(peer, item) | {"releases": 0})
        if response.reply:
            await self.check_reply(peer, response.reply)
        if response.cause:
            await self.bench.expect(self.faults, [{"qp": peer.qp, "cause": response.cause}])

    async def action(self):
        """The next one that is not an UNPARK of nothing."""
        while True:
            beat = await self.bench.take(self.actions)
            if beat["then.kind"] != ActionKind.UNPARK.value or beat["pages"]:
                return beat

    def action_of(self, peer, item):
        then = {"qp": peer.qp, "raw": 0}
        if isinstance(item, work.Ack):
            ack = {"psn": item.psn % PSNS, "msn": item.msn % PSNS, "syndrome": item.syndrome}
            return {"then": then | ack | {"kind": ActionKind.ACK}}
        if isinstance(item, work.Flag):
            flag = {"kind": ActionKind.FLAG, "value": int.from_bytes(item.data, "little")}
            location = {"page": item.span.page, "offset": item.span.offset, "tag": TAG}
            return {"then": then | flag, "location": location, "size": 4}
        page, offset = divmod(self.completions * records.COMPLETION.size, 4096)
        self.completions += 1
        then |= {"kind": ActionKind.COMPLETION, "value": item.immediate, "length": item.length}
        then |= {"sequence": self.completions, "generation": peer.attrs.generation}
        return {"then": then, "location": {"page": 9 + page, "offset": offset, "tag": 3}}

    async def check_reply(self, peer, reply):
        headers = {name: asdict(header) for name, header in reply.headers.items()}
        beat = await self.bench.take(self.replies)
        beat = beat.with_headers("body", *(getattr(wire, name.upper()) for name in headers))
        if "seth" in headers:
            headers["seth"]["ack_psn_offset"] %= 1 << 16
        else:
            beat.check({"udp_length": reply.udp_length})
        bth = {"opcode": reply.bth.opcode, "psn": reply.bth.psn, "rtx": reply.bth.rtx}
        beat.check({"qp": peer.qp, **bth, **headers})

    async def finish(self):
        await self.bench.wait(200)
        while self.actions.beats:
            self.actions.beats.popleft().check({"then.kind": ActionKind.UNPARK, "pages": 0})
        await self.bench.finish()
        assert self.counts == self.model_counts


def location_of(va):
    return {"page": va // 4096, "offset": va, "tag": TAG}


def arrival_of(packet):
    """What the parser and the protection block make of a packet."""
    bth, size = packet.bth, len(packet.payload)
    fields = {"psn": bth.psn, "ar": bth.ar, "rtx": bth.rtx, "ce": packet.ce, "size": size}
    fields |= {
        "entropy": packet.ev,
        "timestamp": packet.timestamp,
        "last_hop": packet.dscp != TRIMMED,
    }
    fields |= {"udp_length": packet.udp.length}
    if packet.peth:
        return fields | {"kind": ArrivalKind.PROBE, "rqmsn": packet.peth.probe_id}
    return fields | {
        "kind": ArrivalKind.TRIMMED if packet.trimmed else ArrivalKind.WRITE,
        "rqmsn": packet.meth.rqmsn,
        "dmalen": packet.reth.dmalen,
        "location": location_of(packet.reth.va),
        "last": bth.opcode != Opcode.WRITE_MIDDLE,
        "has_immediate": packet.immdt is not None,
        "immediate": packet.immdt.immediate if packet.immdt else 0,
        "flag": packet.immdt is not None and not size,
        "invalid": not length_is_valid(bth.opcode, size, packet.reth.dmalen, MTU),
        "denied": packet.reth.r_key != KEY,
    }


@cocotb.test()
@under_stalls
async def decisions_match_the_model(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    peers = [await rig.connect(qp) for qp in range(len(QPS))]
    for spread, hold_first, count in [(1, 0, 40), (5, 0, 120), (400, 1, 400), (1, 0, 300)]:
        peer, expected = peers[0], []
        for _ in range(count):
            peer = rig.rng.choice([peer, *peers])
            expected.append(rig.send(peer, peer.next_packet(spread, hold_first)))
        for case in expected:
            await rig.check(*case)
    await rig.finish()


@cocotb.test()
async def a_hole_holds_back_a_whole_window(dut):
    rig = Rig(await Bench.start(dut))
    for qp in 1, 2:
        peer = await rig.connect(qp)
        first, *rest = (peer.new_write() for _ in range(128 * peer.attrs.mpr_dest))
        for case in [rig.send(peer, packet) for packet in [*rest, first]]:
            await rig.check(*case)
    await rig.finish()


@cocotb.test()
@under_stalls
async def a_refused_request_draws_a_fault_and_a_nak(dut, idle, stall):
    rig = Rig(await Bench.start(dut, idle=idle, stall=stall))
    cases = [
        (Cause.INVALID_REQUEST, 0, Reth(0, KEY, 5)),
        (Cause.INVALID_REQUEST, IMMEDIATES, Reth(0, KEY, 0)),
        (Cause.ACCESS_VIOLATION, 0, Reth(0, KEY + 16, 0)),
    ]
    for qp, (cause, ahead, reth) in enumerate(cases):
        peer = await rig.connect(qp)
        parts = {"meth": Meth((peer.rqmsn + ahead) % (1 << 16)), "reth": reth, "immdt": ImmDt()}
        case = rig.send(peer, request(Opcode.WRITE_ONLY_IMM, peer.psn + 3, **parts))
        assert case[2].cause == cause
        await rig.check(*case)
    await rig.finish()
