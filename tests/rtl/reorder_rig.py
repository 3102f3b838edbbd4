"""Feeds the reorder window and the model's responder alike, and compares what they give."""

from collections import Counter, deque
from dataclasses import asdict, dataclass, fields, replace

from openrdma.abi import records, registers, tables, wire
from openrdma_rtl.layouts import ActionKind, ArrivalKind
from openrdma_sim.checks.lockstep.replies import Sacks
from openrdma_sim.model import work
from openrdma_sim.model.codec import Packet
from openrdma_sim.model.envelope import Ethernet, Ipv4, Udp
from openrdma_sim.model.headers import Bth, CcState, ImmDt, Meth, Opcode, Peth, Reth, Seth, Tseth
from openrdma_sim.model.registers import Settings
from openrdma_sim.model.responder import Responder, Response, length_is_valid
from openrdma_sim.model.tables import Entry

from .common import headers_of

MTU, KEY, TAG, REGION_BYTES = 4096, 0x105, 7, 1 << 20
PSNS = 1 << 24
QPS = [
    {"mpr_dest": 1, "window_base": 0, "window_bits": 1, "trim_nack": 1},
    {"mpr_dest": 3, "window_base": 8, "window_bits": 3, "dynamic_mpr": 1, "flow_control": 1},
    {"mpr_dest": 1, "window_base": 2, "window_bits": 1, "ordered": 1, "trim_nack": 1},
]
QPS += [{"mpr_dest": 1, "window_base": 16 + 2 * n, "window_bits": 1} for n in range(5)]
IMMEDIATES, PENALTY = 32, 77
PUT, FLAG = (Opcode.WRITE_ONLY, 8, 8), (Opcode.WRITE_ONLY_IMM, 0, 0)
COMPLETION = Opcode.WRITE_ONLY_IMM, 8, 8
NACK_BYTES = 44
TRIMMED = Settings().dscp_trimmed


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
        self.sacks, self.probe_replies = Sacks(), Sacks()

    def new_write(self, form=None):
        rng, immediates = self.rng, self.rqmsn - self.model.rqmsn < IMMEDIATES
        opcode, size, dmalen = form or rng.choice(
            [(Opcode.WRITE_MIDDLE, MTU, 3 * MTU), (Opcode.WRITE_LAST, 77, MTU + 77)] * 3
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


@dataclass
class Case:
    """An arrival, and what the model made of it. `passed` are the PSNs that cack moved over."""

    peer: Peer
    arrival: dict
    response: Response
    passed: range


class Rig:
    def __init__(self, bench):
        self.bench, self.rng = bench, bench.rng
        self.i, self.errors = bench.source("i"), bench.source("errors")
        self.actions, self.replies, self.faults = map(bench.sink, ("actions", "o", "faults"))
        self.counts, self.model_counts = bench.counters(), Counter()
        self.completions, self.arrivals = Counter(), 0
        self.peers, self.cases, self.nacks = {}, [], deque()
        self.ultra = bench.config.window_packets >= 1 << 18
        bench.set(settings_sack_bytes=Settings().sack_bytes, penalty=PENALTY)
        self.completion_ring(size_bits=16)
        region = {"key": KEY, "remote_write": 1, "last": REGION_BYTES - 1, "tag": TAG}
        bench.tables.regions.set(KEY % bench.config.regions, **region)

    def completion_ring(self, size_bits):
        ring = registers.PAGED_RING.pack(first_page=9, size_bits=size_bits, tag=3)
        self.bench.set(settings_completion_ring=ring)

    async def start_ring(self, number, size_bits):
        start = self.completions[number] = (1 << 32) - number
        place = {"first_page": 9 + number, "size_bits": size_bits, "tag": 3 + number}
        await self.bench.write_table(tables.RING_CONSUMED, number, consumed=start)
        await self.bench.write_table(tables.RING, number, start=start, **place)

    async def connect(self, qp):
        stash = {"max_wimm_dest": IMMEDIATES, "stash_base": IMMEDIATES * qp, "stash_bits": 5}
        start = {"rq_psn": PSNS - self.rng.randrange(200), "rq_messages": PSNS - 9}
        start = {name: value % PSNS for name, value in start.items()} | {"first_rqmsn": 0xFFFA}
        attributes = {"mtu": 4, "flag_mode": 1, "generation": 40 + qp, **stash, **QPS[qp]}
        self.errors.send({"index": qp})
        await self.bench.write_table(tables.QP_START, qp, **start)
        # QPs share rings in pairs, the first of which has the ring of the registers.
        await self.bench.write_table(tables.QP_OPTIONS, qp, completion_ring=qp // 2)
        if qp // 2 and qp // 2 not in self.completions:
            await self.start_ring(qp // 2, size_bits=16)
        await self.bench.write_table(tables.QP, qp, **attributes)
        await self.bench.until(lambda: self.errors.empty, "the QP's error to be cleared")
        await self.bench.wait(4)
        self.peers[qp] = Peer(self.bench, qp, Entry(tables.QP_START, **start))
        return self.peers[qp]

    def offer(self, peer, packet, **changes):
        """Gives the packet to the RTL alone."""
        self.arrivals += 1
        arrival = arrival_of(packet) | {"qp": peer.qp, "release": self.arrivals} | changes
        self.i.send(arrival)
        return arrival

    def send(self, peer, packet, ar=None, no_buffer=False):
        """Gives the packet to both sides. Without `ar`, it may ask for a SACK in any way."""
        rng, chance = self.rng, 0.04 * (ar is None)
        asks, rtx, ce = (int(rng.random() < chance) for _ in range(3))
        dscp = rng.choice([TRIMMED, Settings().dscp_lasthop])
        packet = replace(
            packet,
            bth=replace(packet.bth, ar=ar or asks, rtx=rtx),
            ip=replace(packet.ip, ecn=3 * ce, dscp=dscp),
            udp=Udp(rng.getrandbits(16), length=48 + len(packet.payload)),
            tseth=Tseth(rng.getrandbits(16)),
        )
        model, before = peer.model, peer.model.window.cack
        arrival = self.offer(peer, packet, **{"kind": ArrivalKind.NO_BUFFER} if no_buffer else {})
        response = model.no_buffer(packet) if no_buffer else model.arrive(packet)
        response.count(packet, self.model_counts)
        drawn = peer.probe_replies if packet.peth else peer.sacks
        for sacks in peer.sacks, peer.probe_replies:
            sacks.note(0, model.window, response.trigger if sacks is drawn else None)
        if response.reply:
            self.nacks.append((peer, response.reply))
        if not no_buffer:
            passed = range(before + 1, model.window.cack + 1)
            self.cases.append(Case(peer, arrival, response, passed))
        return response

    async def settle(self):
        await self.bench.until(lambda: self.i.empty, "the last arrival to be taken")
        outputs = None
        while outputs != (outputs := len(self.actions.cycles) + len(self.replies.cycles)):
            await self.bench.wait(70)

    async def check(self):
        """All that has been sent must have had its actions and its replies, and nothing else."""
        await self.settle()
        for case in self.cases:
            self.check_actions(case, self.next_actions())
            if cause := case.response.cause:
                await self.bench.expect(self.faults, [{"qp": case.peer.qp, "cause": cause}])
        self.cases.clear()
        while self.replies.beats:
            self.check_reply(self.replies.beats.popleft())
        assert not self.nacks and not self.actions.beats
        assert not any(peer.sacks.due or peer.probe_replies.due for peer in self.peers.values())

    def next_actions(self):
        """Those of one arrival: the one that releases its frame, and any up to the next such."""
        beats = self.actions.beats
        taken = [beats.popleft()]
        while beats and not beats[0]["releases"]:
            taken.append(beats.popleft())
        return taken

    def check_actions(self, case, beats):
        arrival, ordered, passed = case.arrival, case.peer.attrs.ordered, case.passed
        beats[0].check({"releases": 1, "release": arrival["release"]})
        for beat in beats:
            beat.check({"then": {"qp": case.peer.qp, "raw": 0}, "ordered": ordered})
        if case.response.counter != "rx_packets":
            assert len(beats) == 1 and kind_of(beats[0]) in (ActionKind.NONE, ActionKind.ACK)
        elif ordered or not (arrival["flag"] and passed):
            kind = ActionKind.PARK if ordered else ActionKind.WRITE
            beats[0].check({"then.kind": kind} | {it: arrival[it] for it in ("location", "size")})
            beats[0].check({"page": arrival["psn"] % 128} if ordered else {})

        stores = deque(
            it for it in case.response.work if isinstance(it, work.Flag | work.Completion)
        )
        words = len({psn // 64 for psn in range(passed.start, passed.stop + 1)})
        assert len(beats) <= len(stores) + words
        unparked = passed.start
        for beat in beats:
            if kind_of(beat) in (ActionKind.PARK, ActionKind.UNPARK) and beat["pages"]:
                beat.check({"page": unparked % 128})
                unparked += beat["pages"]
            elif kind_of(beat) in (ActionKind.FLAG, ActionKind.COMPLETION):
                beat.check(self.action_of(case.peer, stores.popleft()))
                beat.check({"then.psn": (unparked - 1) % PSNS} if ordered else {})
            else:
                assert beat is beats[0] or kind_of(beat) in (ActionKind.NONE, ActionKind.ACK)
        assert not stores and unparked == (passed.stop if ordered else passed.start)

        acks = [it for it in case.response.work if isinstance(it, work.Ack)]
        assert [beat for beat in beats if beat["then.ack"]] == beats[-1:] * len(acks)
        for ack in acks:
            then = {"psn": ack.psn % PSNS, "msn": ack.msn % PSNS, "syndrome": ack.syndrome}
            beats[-1].check({"then": then})

    def action_of(self, peer, item):
        if isinstance(item, work.Flag):
            flag = {"kind": ActionKind.FLAG, "value": int.from_bytes(item.data, "little")}
            location = {"page": item.span.page, "offset": item.span.offset, "tag": TAG}
            return {"then": flag, "location": location, "size": 4}
        ring = peer.qp // 2
        page, offset = divmod(self.completions[ring] % (1 << 16) * records.COMPLETION.size, 4096)
        self.completions[ring] = (self.completions[ring] + 1) % (1 << 32)
        then = {"kind": ActionKind.COMPLETION, "value": item.immediate, "length": item.length}
        then |= {"sequence": self.completions[ring], "generation": peer.attrs.generation}
        location = {"page": 9 + ring + page, "offset": offset, "tag": 3 + ring}
        return {"then": then, "location": location, "size": records.COMPLETION.size}

    def check_reply(self, beat):
        if beat["opcode"] == Opcode.NACK:
            peer, reply = self.nacks.popleft()
            beat.check({"udp_length": reply.udp_length or NACK_BYTES})
            return check_body(beat, peer, reply)
        peer, packet = self.peers[beat["qp"]], sack_of(beat)
        assert packet.cc_state.rcv_cwnd_pen == PENALTY * peer.attrs.flow_control
        sacks = peer.probe_replies if packet.seth.pr else peer.sacks
        what = f"cycle {beat.cycle}: QP {peer.qp} SACK"
        check_body(beat, peer, sacks.take(what, packet, lambda *_: not packet.seth.pr, True))

    async def finish(self):
        await self.check()
        await self.bench.finish()
        assert self.counts == +self.model_counts


def kind_of(beat):
    return ActionKind(beat["then.kind"])


def sack_of(beat):
    beat = beat.with_headers("body", wire.SETH, wire.CC_STATE)
    seth, cc_state = (
        header(**{it.name: beat[f"{name}.{it.name}"] for it in fields(header)})
        for name, header in (("seth", Seth), ("cc_state", CcState))
    )
    packet = request(Opcode.SACK, beat["psn"], seth=seth, cc_state=cc_state)
    packet.bth.rtx = beat["rtx"]
    return packet


def check_body(beat, peer, reply):
    headers = {name: asdict(header) for name, header in headers_of(reply).items()}
    beat = beat.with_headers("body", *(getattr(wire, name.upper()) for name in headers))
    if "seth" in headers:
        headers["seth"]["ack_psn_offset"] %= 1 << 16
    bth = {"opcode": reply.bth.opcode, "psn": reply.bth.psn % PSNS, "rtx": reply.bth.rtx}
    beat.check({"qp": peer.qp, **bth, **headers})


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
