"""The driver's slower paths: neighbours, endpoint operations, CPU writes and the life cycle."""

from collections import Counter
from random import Random

import pytest
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether

from openrdma.abi import token
from openrdma.abi.config import NicConfig
from openrdma.abi.records import AxiId
from openrdma.verbs import Binding, Cause, Envelope, QpAttributes, State, structured_evs
from openrdma_sim.model.headers import Erth, Opcode
from openrdma_sim.world.settings import Fault

from .flows import Flow, Tap, assert_stopped, counter, landings
from .peer import ADDRESSES, Peer

FOUR_PORTS = {"config": NicConfig(ports=4), "link_gbps": 25}


@pytest.mark.covers("completions", "tx_raw")
def test_arp_and_neighbour_solicitations_are_answered(network):
    peer = Peer(network(nodes=1))
    own, mac = peer.node.addresses, ADDRESSES.mac
    arp = Ether(src=mac, dst="ff:ff:ff:ff:ff:ff") / Dot1Q(vlan=7)
    arp /= ARP(hwsrc=mac, psrc=ADDRESSES.ipv4, pdst=own.ipv4)
    solicitation = Ether(src=mac, dst="33:33:ff:00:00:01")
    solicitation /= IPv6(src=ADDRESSES.ipv6, dst="ff02::1:ff00:1") / ICMPv6ND_NS(tgt=own.ipv6)
    peer.send(bytes(arp), bytes(solicitation / ICMPv6NDOptSrcLLAddr(lladdr=mac)), wait_us=12)
    reply, advertisement = (Ether(frame) for frame in peer.tap.others)
    assert (reply.dst, reply[Dot1Q].vlan, reply[ARP].op, reply[ARP].hwsrc) == (mac, 7, 2, own.mac)
    assert (advertisement[ICMPv6ND_NA].tgt, advertisement.lladdr) == (own.ipv6, own.mac)


@pytest.mark.parametrize("op", [0, 1])
def test_an_endpoint_request_is_answered_with_its_id_op_and_timestamp(network, op):
    peer = Peer(network(nodes=1))
    erth = Erth(op, port_status_mask=1, tx_timestamp=4242)
    request = peer.packet(Opcode.ENDPOINT_REQUEST, erth=erth)
    request.bth.dqp, request.bth.psn = 2, 0xBEEF
    (answer,) = peer.send(request, wait_us=12)
    assert (answer.bth.opcode, answer.bth.dqp, answer.bth.psn) == (0xD9, 2, 0xBEEF)
    assert (answer.eeth.op, answer.eeth.tx_timestamp, answer.icrc_ok) == (op, 4242, True)
    assert (answer.ip.dst, answer.ip.dscp) == (request.ip.src, 48)


@pytest.mark.slow
def test_neighbours_resolve_and_probe_each_other_under_traffic(network):
    cluster = network(**FOUR_PORTS)
    (a, b), flow = cluster.nodes, Flow(cluster, 500_000).start()
    tap, probe = Tap(a), a.driver.endpoint.probe(flow.far.qp.info(), 0xC001, port=2)
    cluster.run_until(lambda: probe.done)
    assert (
        a.driver.resolve(b.addresses.ipv4) == a.driver.resolve(b.addresses.ipv6) == b.addresses.mac
    )
    flow.finish()
    assert probe.answered
    sends = zip(tap.packets, tap.ports, strict=True)
    assert [(packet.ev, port) for packet, port in sends if packet.erth] == [(0xC001, 2)]


@pytest.mark.slow
def test_a_port_status_update_steers_the_peer_around_a_dead_port(network):
    cluster = network(**FOUR_PORTS)
    flow = Flow(cluster, 200_000)
    cluster.add_fault(Fault(kind="down", port=1, node=1))
    assert flow.far.node.driver.check_ports() == 0b1101
    cluster.run_for(25)
    tap = Tap(flow.near.node)
    flow.start().finish()
    shares = Counter(tap.ports)
    assert sorted(shares) == [0, 2, 3] and min(shares.values()) >= 14 and not tap.resent


@pytest.mark.covers("spraying")
def test_a_denied_ev_is_not_used_and_the_rest_are_used_alike(network):
    evs = structured_evs((10, [1, 900]), (8, [3, 200]), (4, range(4)), (10, [0]))
    cluster = network()
    flow = Flow(cluster, 45 * 256, mtu=256, paths={"envelope": Envelope.IPV6, "entropies": evs})
    flow.near.qp.profile.deny(evs[5])
    cluster.flush()
    tap = Tap(flow.near.node)
    cluster.run(flow.post(token.put(0, 0, len(flow.data))))
    used = [packet.ip.flow_label << 16 | packet.udp.src_port for packet in tap.new]
    assert Counter(used) == dict.fromkeys(evs[:5] + evs[6:], 3) and used[:15] != sorted(used[:15])


def test_the_cpu_writes_to_any_registered_address_and_sees_each_completion(network):
    cluster = network(loss=0.05)
    (a, b), data = cluster.nodes, Random(1).randbytes(100_000)
    source, target = a.buffer(data, offset=5), b.buffer(len(data), offset=4001)
    near, far = (node.driver.create_qp(node.pd, None) for node in cluster.nodes)
    near.connect(far.info())
    far.connect(near.info())
    cluster.flush()
    pieces = [(0, 1), (1, 0), (1, 70_000), (70_001, 29_999)]
    works = [
        near.write(a.regions[source], source.address + at, size, target.key, target.address + at)
        for at, size in pieces
    ]
    for work, (at, size) in zip(works, pieces, strict=True):
        work.wait()
        assert target.read(0, at + size) == data[: at + size]


@pytest.mark.covers("qp-life")
def test_a_qp_in_rtr_receives_and_one_in_init_does_not(network):
    cluster = network()
    near, far = (node.create_qp(QpAttributes()) for node in cluster.nodes)
    near.qp.connect(far.qp.info())
    far.qp.to_init()
    flow = Flow(cluster, 100, ends=(near, far)).start()
    cluster.run_for(8)
    assert flow.is_untouched() and counter(far.node, "rx_bad_qp") >= 2
    far.qp.to_rtr(near.qp.info())
    flow.finish()
    assert far.qp.state == State.RTR


@pytest.mark.covers("doorbell")
def test_a_drained_context_is_bound_anew(network):
    flow = Flow(network(loss=0.05), 200_000).start(message=20_000)
    flow.cluster.run_for(2)
    source, target = flow.source, flow.far.node.buffer(64)
    flow.context.rebind(
        Binding(flow.near.node.regions[source], source.address + 9, target.key, target.address)
    )
    assert flow.near.queue.completed == 20
    flow.finish()
    flow.cluster.run(flow.post(token.put(0, 0, 64)))
    assert target.read() == flow.data[9:73]


@pytest.mark.covers("qp-life")
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("side", ["near", "far"])
def test_a_qp_is_destroyed_under_traffic_and_its_entry_reused(network, side, ordered):
    """Released memory is unmapped, so a late access breaks a promise."""
    cluster = network(loss=0.05)
    doomed, other = Flow(cluster, 400_000, mpr=1, ordered=ordered), Flow(cluster, 200_000)
    for flow in (doomed, other):
        flow.start(message=10_000)
    cluster.run_for(12)
    assert counter(doomed.far.node, "rx_packets") > 10
    owned = {doomed.near.node: [doomed.source], doomed.far.node: [doomed.target, doomed.flags]}
    for end in (doomed.near, doomed.far)[:: 1 if side == "near" else -1]:
        end.node.driver.destroy_qp(end.qp)
        for buffer in owned[end.node]:
            end.node.memory.free(buffer)
        end.node.memory.free(end.queue.line)
    assert doomed.target.read() != doomed.data
    heir = Flow(cluster, 50_000, mpr=1, ordered=ordered)
    assert heir.near.qp.index == doomed.near.qp.index
    heir.start().finish()
    other.finish()


@pytest.mark.covers("exactly-once")
@pytest.mark.parametrize(
    ("side", "buffer", "causes"),
    [
        ("near", "source", {Cause.LOCAL_ACCESS}),
        ("far", "target", {Cause.REMOTE_ACCESS, Cause.REMOTE_OPERATION}),
        ("far", "flags", {Cause.REMOTE_ACCESS, Cause.REMOTE_OPERATION}),
    ],
)
def test_memory_is_deregistered_under_traffic(network, side, buffer, causes):
    cluster = network()
    doomed, other = Flow(cluster, 400_000), Flow(cluster, 200_000)
    for flow in (doomed, other):
        flow.start(message=10_000)
    cluster.run_for(9)
    getattr(doomed, side).node.release(getattr(doomed, buffer))
    cluster.run(doomed.thread)
    assert doomed.thread.error in causes
    assert_stopped(cluster, doomed.near, doomed.thread.error)
    other.finish()


def test_deregistering_waits_for_a_flag_that_waits_for_its_payload(network):
    cluster = network()
    flow = Flow(cluster, 100)
    far = flow.far.node
    far.bus.write_delay_ns[AxiId.PAYLOAD] = 30_000
    landed = landings(far, flow.flags)
    flow.start()
    cluster.run_for(10)
    assert not landed
    far.release(flow.flags)
    assert len(landed) == 1 and flow.target.read() == flow.data
