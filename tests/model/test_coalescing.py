"""Lock step lets a later SACK or ACK stand for an earlier one, and allows no other change."""

from copy import deepcopy
from functools import partial

import pytest

from openrdma_sim.checks.lockstep import LockStep, Mismatch
from openrdma_sim.model import ModelBackend
from openrdma_sim.model import headers as h
from openrdma_sim.model.codec import Packet, decode, encode
from openrdma_sim.model.envelope import Ethernet, Ipv4, Udp
from tests.model.rig import KEY, QPN, US, VA, Rig

ARRIVALS = [0, 1, 3, 4, "probe", "probe", "trim", "trim", 100, 2, 5]
"""Each write asks for a SACK. Those of PSNs 0, 1, 2 and 5 draw an ACK too."""


def request(number, what):
    ethernet, udp = Ethernet((0x10).to_bytes(6), bytes(6)), Udp(0xC000 + number)
    ip = Ipv4(bytes(4), (0x10).to_bytes(4), dscp=47 if what == "trim" else 0)
    if what == "probe":
        return Packet(ethernet, ip, udp, h.Bth(h.Opcode.PROBE, QPN), peth=h.Peth(probe_id=number))
    bth = h.Bth(h.Opcode.WRITE_ONLY, QPN, 50 + number if isinstance(what, str) else what, ar=1)
    key = 0 if what == "denied" else KEY
    headers = {"meth": h.Meth(), "tseth": h.Tseth(number), "reth": h.Reth(VA, key, 8)}
    return Packet(ethernet, ip, udp, bth, payload=bytes(8), **headers)


class HeldBack:
    """The outputs of a NIC whose frames leave only when the test sends them."""

    def __init__(self, outputs):
        self.outputs, self.replies = outputs, []

    def __getattr__(self, name):
        return getattr(self.outputs, name)

    def transmit(self, _time, _port, frame):
        self.replies.append(decode(frame))


class Replies:
    """All that an idle port would carry, to be edited. `sacks` are by their trigger's PSN."""

    def __init__(self, packets):
        sacks = [packet for packet in packets if packet.seth and not packet.seth.pr]
        self.sacks = {it.seth.cack_psn + it.seth.ack_psn_offset: it for it in sacks}
        self.probes = [packet for packet in packets if packet.seth and packet.seth.pr]
        self.nacks = [packet for packet in packets if packet.neth]
        self.acks = [packet for packet in packets if packet.aeth]

    def built_at(self, trigger, moment):
        """The SACK for one write, from the window as another write left it."""
        sack, later = deepcopy(self.sacks[trigger]), self.sacks[moment]
        sack.bth.psn = sack.seth.cack_psn = later.seth.cack_psn
        sack.seth.ack_psn_offset = trigger - later.seth.cack_psn
        for name in ("sack_offset", "sack_bitmap"):
            setattr(sack.seth, name, getattr(later.seth, name))
        for name in ("ooo_count", "rcvd_bytes"):
            setattr(sack.cc_state, name, getattr(later.cc_state, name))
        return sack

    def keep(self, *triggers):
        self.sacks = {psn: self.sacks[psn] for psn in triggers}

    def all(self):
        return [*self.acks, *self.nacks, *self.sacks.values(), *self.probes]


def run(edit, arrivals=ARRIVALS, gap_us=0.2, miscount=0, **qp):
    def make(config, board, outputs):
        held.append(HeldBack(outputs[0]))
        return ModelBackend(config, board, [held[0], outputs[1]])

    held = []
    rig = Rig(partial(LockStep, make), **qp)
    rig.wire = lambda *_: []
    for number, what in enumerate(arrivals):
        rig.a.inject(encode(request(number, what)), rig.now + round(number * gap_us * US))
    rig.run(len(arrivals) * gap_us + 2)
    replies = Replies(held[0].replies)
    edit(replies)
    for number, packet in enumerate(replies.all()):
        packet.udp.src_port = 0xC000 + number % 4  # As the sprayer walks its EVs.
        held[0].outputs.transmit(rig.now, 0, encode(packet))
    counters = rig.backend.inner.nics[0].node.counters
    counters["tx_sacks"] = len(replies.sacks) + len(replies.probes) + miscount
    counters["tx_acks"] = sum(ack.aeth.syndrome == h.Syndrome.ACK for ack in replies.acks)
    rig.run(1)
    rig.backend.finish()
    return rig


def setting(trigger, header, **fields):
    def edit(replies):
        for name, value in fields.items():
            setattr(getattr(replies.sacks[trigger], header), name, value)

    return edit


def built_late(replies):
    replies.sacks = {1: replies.built_at(1, 4), 100: replies.built_at(100, 5), 5: replies.sacks[5]}


LEGAL = {
    "nothing merged": lambda replies: None,
    "only the last SACK": lambda replies: replies.keep(5),
    "only the last ACK": lambda replies: replies.acks.__delitem__(slice(-1)),
    "built late": built_late,
    "a bitmap that was read later": setting(3, "seth", sack_bitmap=0b1101),
    "another base": setting(100, "seth", sack_offset=2, sack_bitmap=0b11),
    "a penalty": setting(5, "cc_state", rcv_cwnd_pen=127),
}


@pytest.mark.covers("lock-step")
@pytest.mark.parametrize("edit", LEGAL.values(), ids=LEGAL)
def test_replies_may_be_coalesced(edit):
    assert run(edit).backend.checked["counters"] == 2


def built_early(replies):
    replies.sacks = {4: replies.built_at(4, 3), 5: replies.sacks[5]}


def going_back(replies):
    replies.sacks[3] = replies.built_at(3, 100)


def sent_twice(replies):
    replies.sacks["again"] = deepcopy(replies.sacks[5])


WRONG = {
    "no last SACK": (lambda replies: replies.keep(0, 1, 3, 4, 100, 2), "SACK: the model has owed"),
    "no last ACK": (lambda replies: replies.acks.pop(), "ACK: the model has owed"),
    "SACKs out of order": (lambda replies: replies.keep(4, 3, 5), "SACK cack_psn . ooo_count"),
    "ACKs out of order": (lambda replies: replies.acks.reverse(), "ACK: the model has none"),
    "a SACK twice": (sent_twice, "SACK: the model has none"),
    "a state from before the trigger": (built_early, "SACK cack_psn . ooo_count"),
    "a state that goes back": (going_back, "SACK cack_psn . ooo_count"),
    "a state that has not come": (setting(5, "cc_state", ooo_count=2), "cack_psn . ooo_count"),
    "another moment's ooo_count": (setting(3, "cc_state", ooo_count=3), "SACK"),
    "another moment's rcvd_bytes": (setting(0, "cc_state", rcvd_bytes=3), "rcvd_bytes"),
    "an earlier bitmap": (setting(4, "seth", sack_bitmap=0b0101), "sack_bitmap"),
    "a bit for a missing packet": (setting(4, "seth", sack_bitmap=0b101101), "sack_bitmap"),
    "a base below cack": (setting(4, "seth", sack_offset=-1, sack_bitmap=0b11011), "sack_offset"),
    "a base too high": (setting(5, "seth", sack_offset=32, sack_bitmap=1 << 63), "sack_offset"),
    "another trigger's entropy": (setting(0, "seth", entropy=0xC001), "entropy"),
    "another trigger's timestamp": (setting(0, "cc_state", tx_timestamp=1), "tx_timestamp"),
    "a mark that no packet had": (setting(0, "seth", m=1), "seth.m"),
    "restore_cwnd": (setting(5, "cc_state", restore_cwnd=1), "restore_cwnd"),
    "a probe's reply merged": (lambda replies: replies.probes.pop(0), "probe reply: .* owed"),
    "no reply to the last probe": (lambda replies: replies.probes.pop(), "probe reply: .* owed"),
    "a NACK merged": (lambda replies: replies.nacks.pop(0), "NACK bth.psn"),
    "no last NACK": (lambda replies: replies.nacks.pop(), "NACK: the model has owed"),
}


@pytest.mark.covers("lock-step")
@pytest.mark.parametrize(("edit", "named"), WRONG.values(), ids=WRONG)
def test_a_wrong_reply_is_caught(edit, named):
    with pytest.raises(Mismatch, match=named):
        run(edit)


@pytest.mark.parametrize("kind", ["only the last SACK", "only the last ACK"])
def test_a_reply_does_not_wait_on_an_idle_port(kind):
    with pytest.raises(Mismatch, match="a later one, which cannot stand for it"):
        run(LEGAL[kind], [0, 5, 1], gap_us=15)


def test_one_reply_may_stand_for_duplicates_that_are_alike():
    def once(replies):
        del replies.acks[1:]

    assert run(once, [0, 0, 0]).backend.checked["frames"] == 2


def test_a_nak_does_not_stand_for_an_ack():
    def without_the_ack(replies):
        assert replies.acks.pop(0).aeth.syndrome == h.Syndrome.ACK

    with pytest.raises(Mismatch, match=r"ACK bth\.psn"):
        run(without_the_ack, [0, "denied"])


def test_a_qp_without_flow_control_sends_no_penalty():
    with pytest.raises(Mismatch, match="rcv_cwnd_pen"):
        run(LEGAL["a penalty"], flow_control=0)


def test_a_sack_that_was_merged_away_is_not_counted():
    with pytest.raises(Mismatch, match="counter tx_sacks"):
        run(LEGAL["only the last SACK"], miscount=6)
