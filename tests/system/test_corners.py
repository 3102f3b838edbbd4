"""Values and moments that ordinary traffic seldom reaches. Mutation testing found each gap."""

from dataclasses import replace
from ipaddress import ip_address

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import ARP, Ether
from scapy.utils import checksum

from openrdma.abi import token
from openrdma.abi.records import RAW_SLOT, AxiId
from openrdma.driver.tuning import nominal_size
from openrdma.verbs import Cause, Paths, QpAttributes
from openrdma_sim.model.headers import Opcode

from .flows import Flow, assert_stopped, counter, post
from .peer import ADDRESSES, FIRST_PSN, Peer, nominal


def test_the_ipv4_checksum_carries_twice(network):
    """Each peer's address brings the sum of the header's words to a value around the carry."""
    peer = Peer(network(nodes=1), timeout=10)
    peer.post(token.put(0, 0, 8))
    peer.send()
    total, first = Ether(peer.tap.frames[0])[IP].chksum ^ 0xFFFF, ip_address(ADDRESSES.ipv4)
    for wanted in (0xFFFF, 1, 2):
        address = first - int(first) % 0x10000 + (int(first) % 0x10000 + wanted - total) % 0xFFFF
        end = peer.node.create_qp(QpAttributes(timeout=10))
        end.qp.connect(replace(peer.info, ipv4=str(address)), Paths(count=16))
        context = end.context(peer.memory, peer.memory, peer.flags)
        peer.cluster.flush()
        post(end, context.doorbell, [token.put(0, 0, 8)])
        peer.send()
        header = Ether(peer.tap.frames[-1])[IP]
        assert header.chksum == wanted ^ 0xFFFF and checksum(bytes(header)[:20]) == 0


def test_the_stash_takes_as_many_flags_as_were_agreed(network):
    peer = Peer(network(nodes=1), max_wimm=4)
    peer.send(*(peer.flag(n, rqmsn=n, value=10 + n) for n in range(1, 5)))
    assert peer.flags.word(0) == 0
    peer.send(peer.write(0), wait_us=8)
    assert peer.flags.word(0) == 14 and counter(peer.node, "rx_refused") == 0


def test_a_denied_flag_in_the_last_slot_of_the_stash_is_an_access_violation(network):
    peer = Peer(network(nodes=1), max_wimm=4)
    flag = peer.flag(4, rqmsn=4, value=1)
    peer.send(replace(flag, reth=replace(flag.reth, va=flag.reth.va + peer.flags.size)))
    assert_stopped(peer.cluster, peer.end, Cause.ACCESS_VIOLATION)


@pytest.mark.parametrize("length", [0, 8])
def test_short_messages_fill_the_window_to_the_byte(network, length):
    peer = Peer(network(nodes=1), nscc=False, window_packets=1, timeout=10)
    peer.post(*[token.put(0, 0, length)] * 64)
    sent = peer.send(wait_us=12)
    assert nominal(sent[:-1]) < nominal_size(4096) <= nominal(sent)


def test_sacks_walk_the_largest_window_and_are_counted(network):
    peer, arrived = Peer(network(nodes=1), mpr=32), range(63, 4096, 64)
    for n in arrived:
        # One at a time, so that no SACK stands for another.
        peer.send(peer.write(n, ar=1), wait_us=0.5)
    peer.send()
    sacks = [sack.seth for sack in peer.tap.of(Opcode.SACK)]
    reported = {
        seth.cack_psn + seth.sack_offset + bit - FIRST_PSN
        for seth in sacks
        for bit in range(64)
        if seth.sack_bitmap >> bit & 1
    }
    assert set(arrived[:-1]) <= reported <= {-1, *arrived}
    assert counter(peer.node, "tx_sacks") == len(sacks) == len(arrived)


def test_every_bit_of_a_tag_and_of_a_context_number_is_used(network):
    cluster = network(loss=0.1)
    for node in cluster.nodes:
        # As after some 65,000 registrations.
        node.driver._shared.pages._last_tag = 0xFFF0
    flow = Flow(cluster, 30_000, mtu=1024)
    for _ in range(30):
        flow.context = flow.near.context(flow.source, flow.target, flow.flags)
    cluster.flush()
    flow.start().finish()
    assert counter(cluster.nodes[0], "tx_resent")


def test_a_raw_frame_that_could_not_be_written_gets_no_trailer(network):
    peer, writes = Peer(network(nodes=1)), []
    peer.node.bus.write_watchers.append(lambda *write: writes.append(write[:2]))
    frame = bytes(Ether(src=ADDRESSES.mac, dst="ff:ff:ff:ff:ff:ff") / ARP(pdst="192.0.2.99"))
    peer.send(frame)
    (_, address), trailer = writes
    assert trailer[0] == AxiId.FLAG
    ring, slot = peer.node.memory.locate(address, 1)
    peer.node.memory.poison(ring, slot + RAW_SLOT, 1)
    peer.send(frame)
    assert counter(peer.node, "dma_errors") == 1 and len(writes) == 2


def test_a_packet_a_lap_ahead_waits_for_its_page_of_the_pool(network):
    peer = Peer(network(nodes=1), size=1 << 18, mtu=1024, mpr=1, ordered=True)
    writes = [peer.write(n, 1024 * n, 1024) for n in range(128)]
    peer.send(*writes[1:], wait_us=16)
    # The first write frees the window at once, but the last page only when its turn comes.
    peer.send(writes[0], peer.write(255, 1024 * 255, 1024), wait_us=20)
    assert peer.memory.read() == b"".join(write.payload for write in writes).ljust(1 << 18, b"\0")
