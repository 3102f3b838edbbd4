"""The driver's slower paths, which the world must carry and the checkers must let pass."""

from unittest.mock import Mock

import pytest

from openrdma.abi import token
from openrdma.verbs import Cause, QpAttributes
from openrdma_sim.cluster import Cluster

DATA = bytes(range(241)) * 300


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster
        cluster.run_for(150)


def start(cluster, near, source, target, **binding):
    doorbell = near.context(source, target, **binding).doorbell
    cluster.flush()

    def program(thread):
        yield from thread.post(near.queue, doorbell, token.put(0, 0, len(DATA)))
        yield from thread.quiet(near.queue)

    return near.node.gpu.launch(program)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_a_neighbour_is_resolved_by_broadcast(cluster, family):
    a, b = cluster.nodes
    assert a.driver.resolve(getattr(b.addresses, family)) == b.addresses.mac


def test_the_cpu_writes(cluster):
    a, b = cluster.nodes
    source, target = a.buffer(DATA), b.buffer(len(DATA))
    near, far = a.driver.create_qp(a.pd, None), b.create_qp(QpAttributes()).qp
    near.connect(far.info())
    far.connect(near.info())
    cluster.flush()
    near.write(a.regions[source], source.address, len(DATA), target.key, target.address).wait()
    assert target.read() == DATA


@pytest.mark.parametrize(
    ("poisoned", "binding", "cause"),
    [
        (0, {}, Cause.DMA_READ),
        (1, {}, Cause.REMOTE_OPERATION),
        (None, {"rkey": 5}, Cause.REMOTE_ACCESS),
        (None, {"unit": 2}, Cause.LOCAL_ACCESS),
    ],
)
def test_a_fault_reaches_the_posting_thread(cluster, poisoned, binding, cause):
    a, b = cluster.nodes
    buffers = a.buffer(DATA), b.buffer(len(DATA))
    if poisoned is not None:
        cluster.nodes[poisoned].memory.poison(buffers[poisoned], 20_000, 1)
    thread = start(cluster, cluster.connect(a, b)[0], *buffers, **binding)
    cluster.run()
    assert thread.error == cause


@pytest.mark.parametrize("after_us", [1, 5, 7])
def test_qps_and_memory_are_released_under_traffic_and_their_entries_reused(cluster, after_us):
    a, b = cluster.nodes
    source, target, ends = a.buffer(DATA), b.buffer(len(DATA)), cluster.connect(a, b)
    start(cluster, ends[0], source, target)
    cluster.run_for(after_us)
    b.release(target)
    for end in ends:
        end.node.driver.destroy_qp(end.qp)
    a.release(source)
    source, target = a.buffer(DATA[::-1]), b.buffer(len(DATA))
    cluster.run(start(cluster, cluster.connect(a, b)[0], source, target))
    assert target.read() == DATA[::-1]


def test_a_failure_of_the_last_check_is_timed_then_and_not_at_an_earlier_stop():
    with pytest.raises(AssertionError, match="owed"), Cluster() as cluster:
        cluster.nodes[0].checkers.failure.first_stop = 1
        cluster.kernel.backends[0].finish = Mock(side_effect=AssertionError("owed"))
    assert cluster.failed_at == cluster.kernel.now > 1
