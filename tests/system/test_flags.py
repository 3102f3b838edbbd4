"""A flag never precedes its data, and each store happens once."""

import pytest

from openrdma.abi import token
from openrdma.abi.records import AxiId
from openrdma.verbs import QpAttributes
from openrdma_sim.model.headers import Opcode
from openrdma_sim.world.settings import HostSettings

from .flows import Flow, Tap, counter, drop, landings
from .peer import Peer

PACKETS = 4
"""Of a message of 3 MTUs, with its flag."""


def watch_flags(flow, message):
    """A list that gets, as each flag lands, whether all the data that it vouches for is there."""
    verdicts = []

    def watch(axi_id, address, data):
        if address == flow.flags.bus(0):
            size = message * int.from_bytes(data, "little")
            verdicts.append(flow.target.read(0, size) == flow.data[:size])

    flow.far.node.bus.write_watchers.append(watch)
    return verdicts


@pytest.mark.covers("flag-after-data", "flag-overtakes-on-fabric")
@pytest.mark.parametrize("harm", [{"drop": True}, {"delay_ns": 9000}], ids=["drop", "delay"])
def test_a_flag_waits_whichever_packet_is_lost_or_late(network, harm):
    flow, message = Flow(network(), PACKETS * 3 * 256, mtu=256), 3 * 256
    verdicts, harmed = watch_flags(flow, message), []

    def hook(transit):
        headers = transit.headers
        if headers.is_write and not headers.resent and headers.psn % (PACKETS + 1) == 0:
            harmed.append(headers.psn % PACKETS)
            for name, value in harm.items():
                setattr(transit, name, value)

    flow.cluster.fabric.hooks.append(hook)
    for at in range(0, len(flow.data), message):
        flow.cluster.run(flow.post(token.put_signal(at, at, message)))
    assert harmed == list(range(PACKETS)) and verdicts == [True] * PACKETS


@pytest.mark.covers("flag-overtakes-on-pcie")
def test_a_flag_waits_for_memory_that_commits_payload_late(network):
    flow = Flow(network(host=HostSettings(write_jitter_ns=800)), 50_000)
    flow.far.node.bus.write_delay_ns[AxiId.PAYLOAD] = 4000
    verdicts = watch_flags(flow, 2500)
    flow.start(message=2500).finish()
    assert verdicts == [True] * 20


@pytest.mark.covers("exactly-once", "repeated-signal")
def test_lost_acks_and_replayed_packets_store_nothing_again(network):
    cluster = network()
    flow = Flow(cluster, 5000)
    tap, stored = Tap(flow.near.node), landings(flow.far.node, flow.flags)
    hook = drop(cluster, lambda transit: transit.headers.opcode == Opcode.ACK)
    flow.start(message=1000)
    cluster.run_until(lambda: tap.resent)
    cluster.fabric.hooks.remove(hook)
    flow.finish()
    flow.target.write(0, bytes(5000))
    for frame in reversed(tap.frames):
        cluster.fabric.inject(1, frame)
    cluster.run_for(10)
    assert [data[0] for _, _, data in stored] == [1, 2, 3, 4, 5]
    assert not any(flow.target.read()), "a late duplicate overwrote a reused buffer"
    assert counter(flow.far.node, "rx_duplicates") == 10 + 2 * len(tap.resent)


@pytest.mark.covers("placement")
def test_ordered_placement_writes_in_psn_order_under_skew_and_loss(network):
    flow = Flow(network(loss=0.01), 800_000, mtu=1024, mpr=1, ordered=True)
    stored = landings(flow.far.node, flow.target)
    flow.start(message=50_000).finish()
    offsets = [offset for _, offset, _ in stored]
    assert offsets == sorted(offsets) and counter(flow.near.node, "tx_resent")


@pytest.mark.covers("placement")
def test_direct_placement_does_not_wait_for_a_hole(network):
    cluster = network()
    flow = Flow(cluster, 3 * 4096)
    stored = landings(flow.far.node, flow.target)
    drop(cluster, lambda t: t.headers.is_write and t.headers.psn == 0 and not t.headers.resent)
    flow.start().finish()
    assert [offset for _, offset, _ in stored][2:] == [0]


@pytest.mark.covers("lost-completion")
def test_each_message_has_one_completion_under_corrupt_frames(network):
    cluster = network(corrupt=0.1, duplicate=0.1, driver={"ring_start": 0xFFFF_FFF0})
    ends = cluster.connect(*cluster.nodes, QpAttributes(), QpAttributes(flag_mode=False))
    flow = Flow(cluster, 60_000, ends=ends).start(message=1000)
    cluster.run(flow.thread)
    assert flow.far.node.driver.poll_cq() == [(flow.far.qp.qpn, n, 0) for n in range(1, 61)]
    assert flow.target.read() == flow.data and not any(flow.flags.read())
    assert counter(flow.far.node, "rx_bad_icrc") and counter(flow.far.node, "rx_bad_frames")


@pytest.mark.covers("dma-deadlock")
def test_traffic_goes_on_while_the_event_ring_is_full(network):
    cluster = network(loss=0.1, driver={"event_entries": 2})
    flow = Flow(cluster, 300_000, mtu=1024)
    flows = [flow, flow.back(300_000)]
    for each in flows:
        each.start(message=30_000)
    for each in flows:
        each.finish()
    assert all(counter(node, "events_dropped") for node in cluster.nodes)


@pytest.mark.covers("no-silent-failure")
def test_a_completion_that_a_failed_write_cancels_holds_up_no_other_qps(network):
    cluster = network(nodes=1)
    doomed = Peer(cluster, flag_mode=False)
    doomed.node.memory.poison(doomed.memory)
    doomed.send(doomed.write(0), doomed.flag(1, rqmsn=1, value=7))
    healthy = Peer(cluster, flag_mode=False)
    healthy.send(healthy.flag(0, rqmsn=1, value=8))
    assert doomed.node.driver.poll_cq() == [(healthy.qp.qpn, 8, 0)]
    assert counter(doomed.node, "flags") == 1
