"""A reset in the middle of traffic leaves a NIC that works, and nothing of its former life."""

from dataclasses import replace

import pytest

from openrdma.abi import registers, token
from openrdma.verbs import Cause, QpAttributes

from .flows import Flow, Tap, assert_stopped, counter
from .peer import Peer

REPLAYED = 40


def play_old_life(cluster, flow, frames):
    """Its frames and tokens come again. Returns the NIC's answers and writes."""
    node, written = flow.near.node, []
    tap = Tap(node)
    node.bus.write_watchers.append(lambda *write: written.append(write))
    for frame in frames:
        cluster.fabric.inject(node.index, frame)
    node.gpu.store(flow.context.doorbell, token.put_signal(0, 0, 9).to_bytes(8, "little"))
    cluster.run_for(25)
    return tap.frames, written


@pytest.mark.covers("reset")
@pytest.mark.parametrize(("after_us", "stall"), [(2.2, 0), (9, 0.3), (17, 0)])
def test_a_reset_under_traffic_leaves_a_clean_nic(network, after_us, stall):
    cluster = network(lockstep=False, loss=0.03, stall=stall, seed=round(after_us))
    node, peer = cluster.nodes
    old = [Flow(cluster, 200_000, mtu=1024, mpr=1, ordered=ordered) for ordered in (False, True)]
    old += [flow.back(200_000) for flow in old]
    arrivals = Tap(peer)
    for flow in old:
        flow.start(message=3000)
    cluster.run_for(after_us)
    assert not any(flow.thread.done for flow in old)
    settings = node.driver.settings
    node.reset()
    for flow in old[:2]:
        peer.driver.destroy_qp(flow.far.qp)
    frames = arrivals.frames[-REPLAYED:]

    # First while it clears its tables, and then with nothing set up but its addresses and rings.
    assert play_old_life(cluster, old[0], frames) == ([], [])
    node.open(replace(settings, seed=99))
    assert not any(node.driver.counters("tokens", "tx_packets", "rx_packets", "flags").values())
    answers, _ = play_old_life(cluster, old[0], frames)
    assert not answers and counter(node, "rx_bad_qp") == len(frames) > 0
    assert node.driver.stray_tokens == [old[0].context.index]

    new = [Flow(cluster, 60_000, mtu=1024, mpr=1, ordered=ordered) for ordered in (True, False)]
    new += [flow.back(60_000) for flow in new]
    for flow in [flow.start(message=3000) for flow in new]:
        flow.finish()


@pytest.mark.covers("reset")
def test_a_reset_takes_away_every_region_and_restores_every_register(network):
    cluster = network(lockstep=False)
    node, peer = cluster.nodes
    old = [node.buffer(100) for _ in range(5)][-1]
    settable = [it for it in registers.REGISTERS if it.access == "rw"]
    settable = [it for it in settable if it not in (registers.TIME, registers.FENCE)]
    settings = node.driver.settings
    node.reset()
    found = {it.name: node.device.read_register(it.offset) for it in settable}
    assert found == {it.name: it.reset for it in settable}

    node.open(replace(settings, seed=99))
    binding = {"rkey": old.key, "dst_base": old.address}
    flow = Flow(cluster, 100, ends=cluster.connect(peer, node, QpAttributes()), binding=binding)
    assert_stopped(cluster, flow.start().near, Cause.REMOTE_ACCESS)
    assert not any(old.read())


@pytest.mark.covers("reset")
def test_a_peer_that_skips_an_rqmsn_cannot_release_a_flag_from_before_the_reset(network):
    cluster = network(lockstep=False, nodes=1)
    (node,), old = cluster.nodes, Peer(cluster)
    old.send(old.flag(0, rqmsn=1, value=77))
    settings = node.driver.settings
    node.reset()
    node.open(settings)
    new = Peer(cluster)
    new.send(new.flag(0, rqmsn=2, value=5))
    assert_stopped(cluster, new.end, Cause.INVALID_REQUEST)
    assert not any(new.flags.read())
