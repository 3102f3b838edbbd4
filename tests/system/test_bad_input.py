"""What cannot be done stops one QP, with a cause that the GPU and the driver both see."""

import pytest

from openrdma.abi import token
from openrdma.verbs import Access, Cause, QpAttributes
from openrdma_sim.model.headers import Opcode
from openrdma_sim.world.settings import Fault

from .flows import Flow, Tap, assert_stopped, counter, drop, post

SIZE = 5000


class Scene:
    """A flow whose QPs will stop, beside one that must not notice."""

    def __init__(self, cluster, **options):
        self.cluster, self.victim = cluster, Flow(cluster, SIZE, **options)
        self._bystander = Flow(cluster, 100_000)

    def expect(self, cause, far_cause=None):
        self._bystander.start(message=10_000)
        assert_stopped(self.cluster, self.victim.near, cause)
        if far_cause:
            assert_stopped(self.cluster, self.victim.far, far_cause)
        self._bystander.finish()
        assert [counter(node, "qp_errors") for node in self.cluster.nodes] == [1, bool(far_cause)]


def store(flow, *stores):
    """Stores bytes or tokens to the doorbell in order, with no regard for credits."""

    def program(thread):
        for data in stores:
            raw = data if isinstance(data, bytes) else data.to_bytes(8, "little")
            yield from thread.store(flow.context.doorbell, raw)
            yield from thread.fence()

    flow.near.node.gpu.launch(program)


REFUSED = {
    "zero": (0, {}, Cause.BAD_OP),
    "put-reserved-bit": (token.put(0, 0, 1) | 1 << 20, {}, Cause.BAD_OP),
    "signal-reserved-bit": (token.signal(0, 1) | 1 << 52, {}, Cause.BAD_OP),
    "source": (token.put(SIZE, 0, 0), {}, Cause.BAD_INDEX),
    "destination": (token.put(0, SIZE, 0), {}, Cause.BAD_INDEX),
    "flag": (token.signal(256, 1), {}, Cause.BAD_INDEX),
    "put-flag": (token.put_signal(0, 256, 1), {"flag_by_destination": True}, Cause.BAD_INDEX),
    "length": (token.put(0, 0, (1 << 19) + 1), {"unit": 4096}, Cause.BAD_LENGTH),
    "torn": (token.put(0, 0, 1).to_bytes(8, "little")[:4], {}, Cause.TORN_TOKEN),
    "past-its-region": (token.put(1, 0, SIZE), {}, Cause.LOCAL_ACCESS),
}


@pytest.mark.covers("no-silent-failure")
@pytest.mark.parametrize(("bad", "binding", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refused_token_stops_its_qp_before_a_later_flag(network, bad, binding, cause):
    scene = Scene(network(), binding=binding)
    store(scene.victim, bad, token.signal(0, 1))
    scene.expect(cause)
    assert scene.victim.is_untouched()
    assert counter(scene.victim.near.node, "tokens_refused") or cause == Cause.LOCAL_ACCESS


def test_a_token_before_rts_stops_its_qp(network):
    cluster = network()
    near, far = (node.create_qp(QpAttributes()) for node in cluster.nodes)
    near.qp.to_rtr(far.qp.info())
    scene = Scene(cluster, ends=(near, far))
    store(scene.victim, token.put_signal(0, 0, 1))
    scene.expect(Cause.NOT_READY)


@pytest.mark.covers("queue-overflow")
def test_posting_twice_the_depth_to_a_blocked_qp_overflows_it_aloud(network):
    scene = Scene(network(), queue_depth=16, max_wimm=1)
    flow = scene.victim
    drop(scene.cluster, lambda t: t.src == 1 and t.headers.dqp == flow.near.qp.qpn)
    store(flow, b"".join(token.signal(0, n).to_bytes(8, "little") for n in range(1, 33)))
    scene.expect(Cause.QUEUE_OVERFLOW)
    counts = flow.near.node.driver.counters("tokens", "tokens_refused")
    assert counts["tokens"] + counts["tokens_refused"] == 32 + 10 and flow.flags.word(0) <= 1
    assert counts["tokens_refused"] >= 14


@pytest.mark.covers("doorbell", "tokens_stray")
def test_a_token_for_no_context_is_counted_and_reported(network):
    flow = Flow(network(), SIZE)
    node = flow.near.node
    node.gpu.launch(lambda thread: thread.ring(256 * 777, [token.put(0, 0, 1)]))
    flow.start().finish()
    assert (node.driver.stray_tokens, counter(node, "tokens_stray")) == ([777], 1)


def spoilt_binding(flow, fault):
    target, node = flow.target, flow.far.node
    if fault in ("domain", "rights"):
        own = {"pd": node.driver.alloc_pd()} if fault == "domain" else {"access": Access.LOCAL_READ}
        flow.target = node.buffer(SIZE, **own)
    return {
        "key": {"rkey": target.key ^ 1 << 31},
        "below": {"dst_base": target.address - 1},
        "above": {"dst_base": target.address + SIZE - 99},
        "wrapping": {"dst_base": (1 << 64) - 50},
    }.get(fault, {})


@pytest.mark.covers("exactly-once")
@pytest.mark.parametrize("fault", ["key", "below", "above", "wrapping", "domain", "rights"])
def test_a_write_outside_what_the_peer_allows_stops_both_ends(network, fault):
    scene = Scene(network())
    flow = scene.victim
    binding = spoilt_binding(flow, fault)
    flow.context = flow.near.context(flow.source, flow.target, flow.flags, **binding)
    scene.cluster.flush()
    thread = flow.post(token.put_signal(0, 0, 100))
    scene.expect(Cause.REMOTE_ACCESS, Cause.ACCESS_VIOLATION)
    assert flow.is_untouched() and thread.error == Cause.REMOTE_ACCESS
    assert flow.near.queue.completed == 0 and counter(flow.far.node, "rx_refused")


def test_a_flag_outside_its_region_stops_both_ends(network):
    scene = Scene(network(), binding={"flag_limit": 257})
    scene.victim.post(token.signal(256, 1))
    scene.expect(Cause.REMOTE_ACCESS, Cause.ACCESS_VIOLATION)
    assert scene.victim.is_untouched()


@pytest.mark.covers("no-silent-failure")
def test_a_silent_peer_exhausts_the_retries_of_its_qp_only(network):
    scene = Scene(network(), timeout=4, linear_retries=1, exponential_retries=2)
    flow, tap = scene.victim, Tap(scene.victim.near.node)
    drop(scene.cluster, lambda t: t.src == 0 and t.headers.dqp == flow.far.qp.qpn)
    flow.start()
    scene.expect(Cause.RETRY_EXCEEDED)
    assert flow.thread.error == Cause.RETRY_EXCEEDED and flow.is_untouched()
    assert [packet.bth.psn for packet in tap.resent] == [0, 0, 0] and tap.of(Opcode.PROBE)


@pytest.mark.covers("no-silent-failure")
def test_a_failed_read_stops_the_sender_and_sends_no_flag(network):
    scene = Scene(network())
    flow = scene.victim
    flow.near.node.memory.poison(flow.source, 4500, 1)
    flow.start()
    scene.expect(Cause.DMA_READ)
    assert not any(flow.flags.read()) and not any(flow.target.read(4096))
    assert counter(flow.near.node, "dma_errors")


def test_a_read_that_fails_while_frames_are_held_stops_the_sender_once_a_port_is_back(network):
    scene = Scene(network())
    flow, cluster = scene.victim, scene.cluster
    cluster.add_fault(Fault(node=flow.near.node.index, port=0, until_us=150))
    cluster.run_for(5)
    flow.near.node.memory.poison(flow.source)
    flow.start()
    cluster.run_for(150)
    assert flow.near.queue.error == Cause.DMA_READ
    scene.expect(Cause.DMA_READ)
    assert flow.is_untouched()


@pytest.mark.covers("no-silent-failure")
@pytest.mark.parametrize("bad_byte", [4095, 4096])
@pytest.mark.parametrize("side", ["source", "target"])
def test_either_burst_of_a_packet_across_a_page_edge_can_fail(network, side, bad_byte):
    scene = Scene(network())
    flow = scene.victim
    node = (flow.near if side == "source" else flow.far).node
    node.memory.poison(getattr(flow, side), bad_byte, 1)
    flow.post(token.put_signal(3900, 3900, 500))
    scene.expect(
        *[Cause.DMA_READ] if side == "source" else [Cause.REMOTE_OPERATION, Cause.DMA_WRITE]
    )
    assert not any(flow.flags.read())


@pytest.mark.covers("no-silent-failure")
@pytest.mark.parametrize("buffer", ["target", "flags"])
def test_a_failed_write_stops_both_ends(network, buffer):
    scene = Scene(network())
    flow = scene.victim
    flow.far.node.memory.poison(getattr(flow, buffer), 0, 1)
    flow.start()
    scene.expect(Cause.REMOTE_OPERATION, Cause.DMA_WRITE)
    assert not any(flow.flags.read()) and flow.near.queue.completed < 2
    assert counter(flow.far.node, "dma_errors") == 1


@pytest.mark.covers("lost-completion")
def test_a_failed_qp_is_used_again_without_resetting_the_nic(network):
    cluster = network()
    flow = Flow(cluster, SIZE)
    flow.post(token.put(0, 1, SIZE))
    assert_stopped(cluster, flow.near, Cause.REMOTE_ACCESS)
    for end in (flow.near, flow.far):
        end.qp.reset()
        end.queue.restart()
    flow.near.qp.connect(flow.far.qp.info())
    flow.far.qp.connect(flow.near.qp.info())
    cluster.flush()
    cluster.run(post(flow.near, flow.context.doorbell, [token.put_signal(0, 0, SIZE)]))
    assert flow.target.read() == flow.data and flow.flags.word(0) == 1
    assert flow.near.qp.cause == flow.far.qp.cause == Cause.NONE


@pytest.mark.parametrize("nics", ["native", "model"])
def test_a_stopped_qp_counts_tokens_as_refused_only_from_a_bad_one_on(network, nics):
    flow = Flow(network(nics), 100)
    flow.near.qp.stop()
    flow.cluster.run_for(20)
    good, node = token.put(0, 0, 8), flow.near.node
    for word in good, good, 0, good:
        node.gpu.store(flow.context.doorbell, word.to_bytes(8, "little"))
        flow.cluster.run_for(2)
    assert (counter(node, "tokens"), counter(node, "tokens_refused")) == (2, 2)
