"""The requester, with its scoreboard, against the model: state, notices, events and commands."""

from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import pairwise
from types import SimpleNamespace

import cocotb
import pytest
from cocotb.triggers import RisingEdge

from openrdma.abi import tables
from openrdma.abi.causes import Cause
from openrdma.abi.records import TAIL_PROBE, EventKind, PacketKind
from openrdma_sim.model.context import Descriptor
from openrdma_sim.model.headers import Aeth, Bth, CcState, NackReason, Neth, Opcode, Seth, Syndrome
from openrdma_sim.model.registers import Settings
from openrdma_sim.model.requester import Requester
from openrdma_sim.model.serial import MASK_16, MASK_32, PSN_MASK, signed
from openrdma_sim.model.tables import Entry
from openrdma_sim.testbench.bench import Bench

from .common import edgy, small, under_stalls

MPRS = (32, 8, 4, 2, 2, 2, 1, 1, 1, 1)
"""Largest first, so that the slices of the scoreboard are aligned."""
HOLE_AGE = 24
RETRIABLE = [reason for reason in NackReason if reason != NackReason.UNEXP_EVENT]
LATENCY, COMMAND_CYCLES = 9, 24
NOTICES = ("opened", "progressed", "completed")


@pytest.mark.covers("recovery")
def test_requester(run_bench):
    run_bench("requester", small(), maker="tests.rtl.assemblies:Requesting")


class Samples:
    """Takes the place of the model's NSCC, and notes what the RTL must tell its own."""

    def __init__(self, qp, expected):
        self.qp, self.expected = qp, expected

    def sack(self, now, delivered, rtt, marked, inflight, penalty):
        sack = {"marked": marked, "timestamp": now - rtt & MASK_16, "rcv_cwnd_pen": penalty}
        self._note(trimmed=0, resent=0, rcvd_bytes=self.qp.reported_bytes, **sack)

    def nack(self, now, size, inflight):
        self._note(trimmed=1, resent=0, udp_length=size - 40)

    def loss(self):
        self._note(trimmed=0, resent=1)

    def _note(self, **sample):
        self.expected[self.qp.index].append(sample)


class Qp:
    """Makes feedback and commands, and notes in `rig` what the model expects of each."""

    def __init__(self, rig, index):
        self.rig, self.rng, self.index = rig, rig.bench.rng, index
        self.window = tables.MPR_PACKETS * MPRS[index]
        self.time, self.reported_bytes = MASK_16 - 100, 0

    async def start(self):
        bench, rng, index, mpr = self.rig.bench, self.rng, self.index, MPRS[self.index]
        attrs = {"state": tables.QpState.RTS, "generation": rng.getrandbits(8), "mpr": mpr}
        attrs |= {"dynamic_mpr": index % 3 != 2, "nscc": 1, "scoreboard_bits": mpr.bit_length()}
        start = {"sq_psn": (1 << 24) - rng.randint(1, self.window // 2)}
        start["messages"] = rng.choice([1 << 32, 5 << 24]) - rng.randint(1, 20)
        self.model = Requester(
            Entry(tables.QP, **attrs), Entry(tables.QP_START, **start), Settings(hole_age=HOLE_AGE)
        )
        self.model.nscc = Samples(self, self.rig.expected["samples"])
        self.board, self.sending = self.model.scoreboard, True
        await bench.write_table(tables.QP, index, scoreboard_base=2 * sum(MPRS[:index]), **attrs)
        await bench.write_table(tables.QP_START, index, **start)
        await self.set_error(0)
        await self.send(0)

    async def set_error(self, stopped):
        await self._mirror("errors", stopped=stopped)
        self.sending = not stopped

    async def send(self, packets):
        self.board.sent = min(self.board.sent + packets, self.board.acked + self.window)
        await self._mirror("sent", sent=self.board.sent & PSN_MASK)

    async def _mirror(self, port, **entry):
        bench = self.rig.bench
        bench.set(**{f"{port}_entry_{name}": value for name, value in entry.items()})
        bench.set(**{f"{port}_valid": 1, f"{port}_index": self.index})
        await bench.wait()
        bench.set(**{f"{port}_valid": 0})

    def state(self):
        """As on the port `acked`, where a peer's MPR that does not bind is 0."""
        model = self.model
        return {
            "acked": self.board.acked & PSN_MASK,
            "cack": self.board.cack & PSN_MASK,
            "completed": model.completed & MASK_32,
            "rcvd_bytes": model.rcvd_units & PSN_MASK,
            "peer_mpr": model.mpr if model.mpr < model.attrs.mpr else 0,
        }

    def ack(self, psn, messages=0, syndrome=Syndrome.ACK):
        aeth = Aeth(syndrome, self.model.completed + messages & PSN_MASK)
        self._feedback(Opcode.ACK, psn, {"code": syndrome, "msn": aeth.msn}, aeth=aeth)

    def nack(self, psn, reason):
        rng = self.rng
        neth = Neth(reason, 0, rng.getrandbits(32), nack_psn=psn & PSN_MASK, tx_timestamp=self.time)
        fields = {"code": reason, "entropy": neth.entropy, "timestamp": self.time}
        self._feedback(Opcode.NACK, psn, fields | {"udp_length": rng.randrange(4200)}, neth=neth)

    def sack(self, cack, units=0, rtx=0, penalty=0, **given):
        seth = Seth(cack_psn=cack & PSN_MASK, entropy=self.rng.getrandbits(32), **given)
        self.reported_bytes = self.model.rcvd_units + units & PSN_MASK
        cc = CcState(self.time, rcv_cwnd_pen=penalty, rcvd_bytes=self.reported_bytes)
        fields = {
            name: getattr(seth, name) for name in ("m", "pr", "entropy", "mpr", "sack_bitmap")
        }
        fields |= {"ack_psn_offset": seth.ack_psn_offset & MASK_16, "rtx": rtx}
        fields |= {"sack_offset": seth.sack_offset & MASK_16, "timestamp": self.time}
        fields |= {"rcvd_bytes": cc.rcvd_bytes, "rcv_cwnd_pen": penalty}
        self._feedback(Opcode.SACK, cack, fields, seth=seth, cc_state=cc)

    def _feedback(self, opcode, psn, fields, **headers):
        rig, psn = self.rig, psn & PSN_MASK
        # The classifier fills every field from whatever is at its place in the frame.
        noise = {"msn": 24, "m": 2, "pr": 1, "mpr": 8, "code": 8, "sack_bitmap": 64, "rtx": 1}
        noise |= {"rcvd_bytes": 24, "timestamp": 16, "ack_psn_offset": 16, "sack_offset": 16}
        fields = {name: edgy(self.rng, bits) for name, bits in noise.items()} | fields
        rig.i.send({"opcode": opcode, "qp": self.index, "psn": psn} | fields)
        if not self.sending:
            return rig.expected_counts.update(["rx_stale_feedback"])
        packet = SimpleNamespace(
            bth=Bth(opcode, psn=psn, rtx=fields["rtx"]),
            udp=SimpleNamespace(length=fields.get("udp_length", 0)),
            **dict.fromkeys(("aeth", "seth", "neth")) | headers,
        )
        before = self.state()
        outcome = self.model.feedback(packet, 0)
        rig.expected_counts.update([outcome.counter])
        self._expect_notices(before, outcome)
        for event in outcome.events:
            self._expect_event(asdict(event))
        if outcome.skip is not None:
            self._expect("skips", entropy=outcome.skip)
        if outcome.cause:
            self._expect("faults", cause=outcome.cause)
            self.sending = False

    def _expect_notices(self, before, outcome):
        state = self.state()
        changed = {name for name in state if state[name] != before[name]}
        if changed:
            self.rig.expected_states[self.index].append(state)
        acknowledged = outcome.counter == "rx_acks" and not outcome.cause
        opened = acknowledged or changed & {"rcvd_bytes", "peer_mpr"}
        due = (opened, outcome.counter != "rx_stale_feedback", "completed" in changed)
        for name, is_due in zip(NOTICES, due, strict=True):
            if is_due:
                self.rig.expected_notices[name].append((self.index, self.states_so_far()))

    def states_so_far(self):
        return len(self.rig.expected_states[self.index])

    def _expect_event(self, event):
        undefined = {EventKind.HOLES: ["entropy"], EventKind.BAD_PATH: ["code"]}
        for name in undefined.get(event["kind"], ()):
            del event[name]
        self._expect("events", generation=self.model.attrs.generation, **event)

    def _expect(self, port, **fields):
        self.rig.expected[port][self.index].append(fields)

    def command(self, kind, psn, force=0, old_life=False):
        generation = self.model.attrs.generation + old_life & 0xFF
        fields = {"kind": kind, "psn": psn & PSN_MASK, "force": force, "generation": generation}
        fields |= {"value": self.rng.getrandbits(32), "source": self.rng.getrandbits(20)}
        self.rig.commands.send({"qp": self.index} | fields)
        live = self.sending and not old_life
        if live:
            self.model.resend(Descriptor(**fields))
        needed = kind == PacketKind.PROBE or self.board.needs(psn & PSN_MASK, force)
        if kind == PacketKind.RAW or (live and needed):
            self._expect("approved", **fields)
        else:
            self.rig.expected_counts.update(["commands_cancelled"])

    def _psn(self):
        """Mostly one that moves the QP on a little; else at an edge, or far away."""
        rng, board = self.rng, self.board
        edge = rng.choice([board.acked, board.cack, board.sent]) + rng.randint(-1, 1)
        far = board.sent - rng.choice([8191, 8192, 1 << 14, 1 << 23, rng.getrandbits(24)])
        ahead = min(board.cack + rng.choice([0, 0, 1, 9, 70]), board.sent)
        return rng.choice([ahead] * 5 + [edge, edge, far, rng.randint(board.acked, board.sent)])

    def random_command(self):
        kind = self.rng.choice([PacketKind.PUT] * 4 + list(PacketKind))
        self.command(kind, self._psn(), self.rng.random() < 0.2, self.rng.random() < 0.1)

    def random_feedback(self):
        rng, psn, kind = self.rng, self._psn(), self.rng.random()
        step = rng.choice([0, 1, 5, HOLE_AGE - 1, HOLE_AGE, -3] * 4 + [0x7FF0, 0x8000])
        self.time = self.time + step & MASK_16
        if kind < 0.25:
            messages = rng.choice([0, 1, 1, 7, 8191, 8192, -1])
            return self.ack(psn, messages, rng.choice([Syndrome.ACK, 0, 0x80]))
        if kind < 0.35:
            return self.nack(psn, rng.choice(RETRIABLE))
        span = self.board.sent - self.board.cack
        trigger = rng.choice([0, 1, span, span + 1, *(rng.randint(0, span) for _ in range(4))])
        probe = rng.random() < 0.1
        self.sack(
            psn,
            units=rng.choice([0, 0, 1, 17, -1, (1 << 23) - 1]),
            rtx=rng.random() < 0.15,
            penalty=edgy(rng, 7),
            pr=probe,
            m=rng.choice([0, 0, 0, 1, 2, 3]),
            mpr=rng.choice([0, 1, 2, 4, 65, 255]),
            ack_psn_offset=signed(trigger | rng.choice([0, TAIL_PROBE]) * probe, 16),
            sack_offset=rng.choice([1, 1, rng.randint(-70, span), signed(edgy(rng, 16), 16)]),
            sack_bitmap=edgy(rng, 64),
        )


class Rig:
    """QPs may pass each other, since commands and feedback do, so most checks are by QP."""

    @classmethod
    async def start(cls, dut, **stalls):
        rig = cls(await Bench.start(dut, **stalls))
        rig.bench.set(settings_hole_age=HOLE_AGE)
        for qp in rig.qps:
            await qp.start()
        cocotb.start_soon(rig._watch({qp.index: qp.state() for qp in rig.qps}))
        return rig

    def __init__(self, bench):
        self.bench, self.i, self.commands = bench, bench.source("i"), bench.source("commands")
        ports = ("events", "approved", "samples", "skips", "faults")
        self.sinks = {name: bench.sink(name) for name in (*ports, *NOTICES)}
        self.expected = {name: defaultdict(list) for name in ports}
        self.counts, self.expected_counts, self.done = bench.counters(), Counter(), 0
        self.states, self.expected_states = defaultdict(list), defaultdict(list)
        self.written_at, self.expected_notices = defaultdict(list), defaultdict(list)
        self.qps = [Qp(self, index) for index in range(len(MPRS))]

    async def _watch(self, last):
        """Notes each change on `acked`, and counts `done`."""
        dut, edge = self.bench.dut, RisingEdge(self.bench.dut.clk)
        pins = {name: dut[f"acked_entry_{name}"] for name in last[0]}
        cycle = self.bench.cycle
        while True:
            await edge
            cycle += 1
            self.done += int(dut.done.value)
            if dut.acked_valid.value:
                qp, state = int(dut.acked_index.value), {n: int(p.value) for n, p in pins.items()}
                if state != last[qp]:
                    last[qp] = state
                    self.states[qp].append(state)
                    self.written_at[qp].append(cycle)

    async def settle(self):
        await self.bench.until(lambda: self.done == len(self.i.cycles) and self.i.empty, "`done`")
        ruled = self.sinks["approved"].cycles
        await self.bench.until(
            lambda: (
                self.commands.empty
                and len(ruled) + self.counts["commands_cancelled"] == len(self.commands.cycles)
            ),
            "the rulings",
        )

    async def check(self):
        await self.settle()
        for name, by_qp in self.expected.items():
            while any(by_qp.values()):
                beat = await self.bench.take(self.sinks[name])
                assert by_qp[beat["qp"]], f"the model has no {beat}"
                beat.check(by_qp[beat["qp"]].pop(0))
        await self.bench.wait(4)
        assert self.states == {qp: states for qp, states in self.expected_states.items() if states}
        for name in NOTICES:
            for qp, writes in self.expected_notices.pop(name, ()):
                beat = await self.bench.take(self.sinks[name])
                beat.check({"payload": qp})
                assert not writes or beat.cycle >= self.written_at[qp][writes - 1], f"early: {beat}"
        await self.bench.finish()
        assert self.counts == self.expected_counts


@cocotb.test()
@under_stalls
async def feedback_and_commands_match_the_model(dut, idle, stall):
    rig = await Rig.start(dut, idle=idle, stall=stall)
    rng = rig.bench.rng
    for _ in range(7):
        for qp in rig.qps:
            await qp.send(rng.choice([qp.window, rng.randrange(qp.window)]))
        # The ports do not show where a command falls among feedback, so each QP gets one kind.
        shuffled = rng.sample(rig.qps, len(rig.qps))
        for _ in range(20):
            qp = rng.choice(shuffled[3:])
            for _ in range(rng.choice([1, 1, 2, 6])):
                qp.random_feedback()
            rng.choice(shuffled[:3]).random_command()
        await rig.settle()
    await rig.check()
    assert sum(qp.board.acked > PSN_MASK for qp in rig.qps) >= 3, "PSNs must wrap"


@cocotb.test()
@cocotb.parametrize(stall=[0, 0.8])
async def nothing_is_taken_once_a_qp_has_stopped(dut, stall):
    """What comes right behind a fatal packet finds its QP stopped, before `errors` says so."""
    rig = await Rig.start(dut, stall=stall)
    for qp in rig.qps:
        await qp.send(50)
    await rig.qps[0].set_error(1)
    rig.qps[1].sending = False
    await rig.bench.write_table(tables.QP, 1, state=tables.QpState.RTR)
    rig.qps[2].nack(rig.qps[2].board.sent, NackReason.UNEXP_EVENT)
    for qp, syndrome in zip(rig.qps[3:], (0x61, 0x62, 0x63, 0x20, 0x41), strict=False):
        qp.ack(qp.board.sent + 1, syndrome=0x62)
        qp.ack(qp.board.sent, 3, syndrome)
        qp.ack(qp.board.sent - 1, 2)
    causes = {fault["cause"] for faults in rig.expected["faults"].values() for fault in faults}
    assert len(causes) == 3 and Cause.REMOTE_ACCESS in causes
    for qp in rig.qps:
        qp.sack(qp.board.cack + 1, units=5)
    await rig.settle()
    for qp in rig.qps:
        for kind in PacketKind:
            qp.command(kind, qp.board.sent)
    await rig.check()


@cocotb.test()
async def a_checkpoint_that_acks_have_passed_does_not_come_round_again(dut):
    rig = await Rig.start(dut)
    qp = rig.qps[0]
    await qp.send(10)
    qp.sack(qp.board.cack, ack_psn_offset=5)
    for _ in range(3):
        await rig.settle()
        await qp.send(qp.window)
        qp.ack(qp.board.sent)
    await rig.settle()
    await qp.send(10)
    qp.time = qp.time + HOLE_AGE & MASK_16
    qp.sack(qp.board.cack, ack_psn_offset=5)
    await rig.check()


@cocotb.test()
@cocotb.parametrize(qps=[1, 4])
async def feedback_takes_two_cycles(dut, qps):
    rig = await Rig.start(dut)
    for qp in rig.qps:
        await qp.send(qp.window)
    for n in range(60):
        qp = rig.qps[n % qps]
        match rig.bench.rng.randrange(4) if n else 0:
            case 0:
                qp.ack(qp.board.cack + 1, 1)
            case 1:
                qp.sack(qp.board.cack + 3, 1, sack_bitmap=1)
            case 2:
                qp.sack(qp.board.cack, 1, ack_psn_offset=9, sack_offset=3, sack_bitmap=0x41)
            case 3:
                qp.nack(qp.board.sent, NackReason.NO_PKT_BUFFER)
    await rig.settle()
    assert {b - a for a, b in pairwise(rig.i.cycles)} == {2}
    assert rig.sinks["opened"].cycles[0] == rig.i.cycles[0] + LATENCY
    for n in range(33):
        rig.qps[n % qps].command(PacketKind.PUT, rig.qps[n % qps].board.sent - n)
    await rig.check()
    approved = rig.sinks["approved"].cycles
    assert len(approved) == 33 and {b - a for a, b in pairwise(approved)} == {COMMAND_CYCLES}


@cocotb.test()
async def commands_and_feedback_do_not_starve_each_other(dut):
    rig = await Rig.start(dut)
    heard, resent = rig.qps[:2]
    for qp in (heard, resent):
        await qp.send(qp.window)
    for _ in range(300):
        heard.sack(heard.board.cack + 1, 1, sack_bitmap=1)
    for n in range(20):
        resent.command(PacketKind.PUT, resent.board.sent - n)
    await rig.check()
    approved, feedback = rig.sinks["approved"].cycles, rig.i.cycles
    assert approved[-1] < feedback[-1]
    assert max(b - a for a, b in pairwise(approved)) <= COMMAND_CYCLES + 2
    assert feedback[-1] - feedback[0] <= 2 * (299 + 20)
