"""When the RTL hangs, the watchdog names the block in which its work is waiting."""

from unittest.mock import Mock

import pytest

from openrdma_sim.world.watchdog import NoProgress

from .flows import Flow, drop, pause_cpus


def findings(flow):
    pause_cpus(flow.cluster)
    with pytest.raises(NoProgress) as caught:
        flow.cluster.run(flow.start().thread, patience_us=16)
    return [finding.partition(" (")[0] for finding in str(caught.value).split("; ")[1:]]


@pytest.mark.covers("watchdog")
@pytest.mark.parametrize(
    ("node", "answer", "block"), [(0, "read_done", "fetch"), (1, "write_done", "commit")]
)
def test_a_block_that_waits_for_memory_is_named(network, node, answer, block):
    flow = Flow(network(lockstep=False), 30_000)
    bus = flow.cluster.nodes[node].bus
    bus.nic = Mock(wraps=bus.nic, **{answer: Mock()})
    assert findings(flow) == [f"node {node}: block {block} is stuck"]


@pytest.mark.covers("watchdog")
def test_of_a_full_pipeline_only_the_block_at_its_head_is_named(network):
    flow = Flow(network(lockstep=False, link_gbps=0.1), 200_000, nscc=False)
    assert findings(flow) == ["node 0: block sprayer is stuck"]


@pytest.mark.covers("watchdog")
def test_where_no_block_holds_work_the_missing_packets_are_named(network):
    flow = Flow(network(), 5 * 4096, nscc=False, window_packets=3)
    drop(flow.cluster, lambda transit: transit.src == 1 or transit.headers.psn == 1)
    near, far = flow.near.qp.index, flow.far.qp.index
    assert findings(flow) == [
        f"node 0: the scheduler has not sent PSN 3 of QP {near}",
        f"node 1: PSN 1 of QP {far} never arrived",
    ]
