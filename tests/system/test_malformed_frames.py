"""Frames that no NIC should send. The checkers and lock step judge each; a healthy QP goes on."""

from dataclasses import replace
from random import Random

import pytest

from openrdma.abi import token
from openrdma.verbs import Cause, Envelope
from openrdma_sim.model.codec import decode, decode_front, encode, icrc
from openrdma_sim.model.envelope import Ipv6, Srh
from openrdma_sim.model.headers import NackReason, Opcode, Peth, Tseth
from openrdma_sim.model.parser import LONGEST_FRAME
from openrdma_sim.world.switch import TRIMMED

from .flows import Flow, assert_stopped, counter
from .peer import Peer

PAYLOAD = 20


class Target:
    """A QP that takes the frames and is made anew whenever one stops it, beside a healthy one."""

    def __init__(self, cluster, envelope=Envelope.IPV4):
        self.cluster, self.node, self.envelope = cluster, cluster.nodes[0], envelope
        self.healthy = Flow(cluster, 3000).back(3000)
        self.peer, self.causes = None, set()
        self.renew()

    def renew(self):
        if self.peer:
            self.causes.add(self.peer.end.queue.error)
            self.peer.close()
        self.peer = Peer(self.cluster, self.envelope, size=4096, mtu=256, timeout=16)
        self.n = self.flags = 0
        self.sent = self.peer.pull(8, wait_us=3)

    def packet(self, kind):
        peer, self.n = self.peer, self.n + (kind in ("write", "flag"))
        self.flags += kind == "flag"
        return {
            "write": lambda: peer.write(self.n - 1, 2000, PAYLOAD, tseth=Tseth(5)),
            "flag": lambda: peer.flag(self.n - 1, self.flags, self.flags),
            "probe": lambda: peer.packet(Opcode.PROBE, peth=Peth(probe_id=7)),
            "ack": lambda: peer.ack(7),
            "sack": lambda: peer.sack(self.sent[:3]),
            "nack": lambda: peer.nack(self.sent[6], NackReason.TRIMMED),
        }[kind]()

    def play(self, *frames, wait_us=1.5):
        """Unlike `Peer.send`, it leaves runts as they are."""
        for frame in frames:
            self.cluster.fabric.inject(0, frame)
        self.cluster.run_for(wait_us)
        if self.peer.end.queue.error:
            self.renew()

    def check_health(self):
        self.healthy.target.write(0, bytes(3000))
        self.healthy.cluster.run(self.healthy.post(token.put(0, 0, 3000)))
        assert self.healthy.target.read() == self.healthy.data
        assert self.healthy.near.qp.cause == self.healthy.far.qp.cause == Cause.NONE


def tunnelled(packet):
    """The longest envelope that the NIC takes."""
    ethernet, outer = replace(packet.ethernet, vlan=5), Ipv6(bytes(16), bytes(16))
    return replace(packet, ethernet=ethernet, outer=outer, srh=Srh((bytes(16),)))


WRAPPINGS = {
    "ipv4": (Envelope.IPV4, lambda packet: packet),
    "ipv6": (Envelope.IPV6, lambda packet: packet),
    "srv6": (Envelope.IPV4, tunnelled),
}


def mutated(frame, at, change):
    """With one byte changed, and an iCRC that hides it."""
    ip_at, edited = decode_front(frame)[1], bytearray(frame)
    edited[at] = change(edited[at]) & 0xFF
    if edited[ip_at] >> 4 == frame[ip_at] >> 4:
        edited[-4:] = icrc(bytes(edited[ip_at:-4]))
    return bytes(edited)


def bth_offset(frame):
    packet, ip_at = decode_front(frame)
    return ip_at + packet.ip.WIRE.size + packet.udp.WIRE.size


def play_mutations(target, make, places):
    """The true frame follows each, so the QP's streams move on."""
    rng = Random(1)
    changes = (lambda byte: byte ^ 1 << rng.randrange(8), lambda byte: ~byte, lambda byte: byte + 1)
    for at in places:
        for change in changes:
            frame = make()
            target.play(mutated(frame, at, change), frame)
        if at % 8 == 0:
            target.check_health()
    target.check_health()


@pytest.mark.slow
@pytest.mark.covers("changed-headers")
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_byte_of_the_envelope_is_mutated(network, wrapping):
    envelope, wrap = WRAPPINGS[wrapping]
    target = Target(network(), envelope)
    size = bth_offset(encode(wrap(target.peer.write(0))))
    play_mutations(target, lambda: encode(wrap(target.packet("write"))), range(size))
    counts = target.node.driver.counters("rx_foreign", "rx_bad_frames", "rx_duplicates")
    assert all(counts.values())


STOPS = {
    "write": {Cause.INVALID_REQUEST, Cause.ACCESS_VIOLATION},
    "flag": {Cause.INVALID_REQUEST, Cause.ACCESS_VIOLATION},
    "probe": set(),
    "ack": {Cause.REMOTE_OPERATION},
    "sack": set(),
    "nack": set(),
}


@pytest.mark.slow
@pytest.mark.covers("changed-headers")
@pytest.mark.parametrize("kind", STOPS)
def test_every_byte_of_the_transport_headers_is_mutated(network, kind):
    target = Target(network())
    first = encode(target.packet(kind))
    target.play(first)
    places = range(bth_offset(first), len(first) - 4 - len(decode(first).payload))
    play_mutations(target, lambda: encode(target.packet(kind)), places)
    assert target.causes >= STOPS[kind] and counter(target.node, "rx_bad_qp")


@pytest.mark.covers("changed-headers")
@pytest.mark.parametrize(("rqmsns", "stored"), [([2], 0), ([1, 1], 1), ([1, 3, 4], 1)])
def test_a_peer_that_skips_or_repeats_an_rqmsn_stops_its_qp(network, rqmsns, stored):
    peer = Peer(network(nodes=1))
    flags = [peer.flag(n, rqmsn, value=1) for n, rqmsn in enumerate(rqmsns)]
    peer.send(*reversed(flags))
    assert_stopped(peer.cluster, peer.end, Cause.INVALID_REQUEST)
    assert counter(peer.node, "flags") == stored


def test_the_reserved_bit_of_a_syndrome_is_ignored(network):
    peer = Peer(network(nodes=1))
    peer.pull(1)
    peer.send(peer.ack(0, msn=1, syndrome=0x9F))
    assert (peer.end.queue.completed, peer.qp.cause) == (1, Cause.NONE)


@pytest.mark.covers("truncated-frames", "rx_raw_dropped")
@pytest.mark.parametrize("dscp", [0, TRIMMED], ids=["cut", "trimmed"])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_truncation_is_dropped(network, wrapping, dscp):
    envelope, wrap = WRAPPINGS[wrapping]
    target, frames = Target(network(), envelope), []
    for kind in STOPS:
        packet = wrap(target.packet(kind))
        (packet.outer or packet.ip).dscp = dscp
        frame = encode(packet)
        frames += [frame[:size] for size in range(1, len(frame))]
    before = counter(target.node, "rx_frames")
    for first in range(0, len(frames), 50):
        target.play(*frames[first : first + 50])
    assert counter(target.node, "rx_frames") == before + len(frames)
    assert not target.causes and not any(target.peer.memory.read() + target.peer.flags.read())
    target.check_health()


@pytest.mark.covers("oversize-frames")
@pytest.mark.parametrize("size", [260, 4100, 8192 + 8, 16384 + 8, 32768 + 8, 65400])
def test_an_oversize_write_stops_its_qp_or_is_dropped(network, size):
    """Its `dmalen` is what a length would be that had lost its top bits."""
    target = Target(network())
    peer = target.peer
    foreign = encode(peer.write(0))[:12] + bytes(size)
    peer.send(foreign, peer.write(0, size=size, dmalen=size % 256), wait_us=20)
    expected = (Cause.INVALID_REQUEST, 0) if size < LONGEST_FRAME else (Cause.NONE, 1)
    assert (peer.qp.cause, counter(peer.node, "rx_bad_frames")) == expected
    assert not any(peer.memory.read())
    target.check_health()


@pytest.mark.covers("oversize-frames")
@pytest.mark.parametrize("padding", [1, 5000, 65536, 200_000])
def test_bytes_after_the_datagram_are_ignored_or_the_write_is_refused(network, padding):
    """The longest is more than the receive buffer holds."""
    fits = padding < 1 << 17
    target = Target(network())
    write = target.packet("write")
    target.play(encode(write) + b"\xee" * padding, wait_us=40)
    assert target.peer.memory.read(2000, PAYLOAD) == (write.payload if fits else bytes(PAYLOAD))
    assert (
        counter(target.node, "rx_no_buffer") == len(target.peer.tap.of(Opcode.NACK)) == (not fits)
    )
    assert counter(target.node, "rx_overruns") == 0
    target.check_health()


@pytest.mark.covers("minimum-frames")
def test_a_minimum_frame_in_every_cycle_harms_no_qp(network):
    """The link is faster than the core, so frames wait at the MAC and then come without a gap."""
    target = Target(network(lockstep=False, link_gbps=800, queue="1 MiB"))
    peer, rng = target.peer, Random(1)
    empty = encode(peer.write(0, size=0, ar=1))
    kinds = [b"\xff", empty[:60], b"\xff" * 60, empty, encode(peer.ack(1))]
    frames = [frame for frame in kinds for _ in range(1200)] + rng.choices(kinds, k=3000)
    target.healthy.start(message=100)
    before = counter(target.node, "rx_frames")
    target.play(*frames, wait_us=80)
    target.healthy.finish()
    assert counter(target.node, "rx_frames") > before + len(frames) and not target.causes
    assert peer.send(peer.write(1, ar=1)) and any(peer.memory.read())
