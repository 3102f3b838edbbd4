"""Puts and flags of every shape arrive whole."""

from itertools import accumulate, product
from random import Random

import pytest

from openrdma.abi import token
from openrdma.abi.registers import TIME
from openrdma.verbs import Cause, QpAttributes
from openrdma_sim.model.headers import Opcode

from .flows import Flow, Tap, counter, landings, post


def copy_all(flow, puts):
    """`puts` are (source, destination, length), and no two destinations overlap."""
    expected = bytearray(flow.target.size)
    for source, destination, length in puts:
        expected[destination : destination + length] = flow.data[source : source + length]
    thread = flow.post(*(token.put(*put) for put in puts), token.signal(3, 77))
    flow.cluster.run(thread)
    assert (thread.error, flow.flags.word(3)) == (Cause.NONE, 77)
    assert flow.target.read() == expected


def packed(lengths, gap=1):
    starts = accumulate((length + gap for length in lengths), initial=0)
    return [(start // 3, start, length) for start, length in zip(starts, lengths, strict=False)]


@pytest.mark.covers("one-store")
def test_each_token_operation(network):
    flow = Flow(network(), 10_000, binding={"own_flag": 5})
    tokens = token.put(7, 100, 5000), token.signal(2, 0xDEAD_BEEF), token.put_signal(0, 9000, 1000)
    flow.cluster.run(flow.post(*tokens, token.put_signal(1, 0, 1)))
    data = flow.data
    assert flow.target.read() == data[1:2] + bytes(99) + data[7:5007] + bytes(3900) + data[:1000]
    assert [flow.flags.word(n) for n in range(7)] == [0, 0, 0xDEAD_BEEF, 0, 0, 2, 0]
    assert flow.near.queue.consumed == flow.near.queue.completed == 6


@pytest.mark.covers("one-store")
def test_strides_and_units_dispatch_any_row_to_any_slot(network):
    row, slot, rng = 7408, 7411, Random(1)
    binding = {"src_stride": row, "dst_stride": slot, "unit": 16, "flag_by_destination": True}
    flow = Flow(network(loss=0.03), 24 * slot, binding=binding)
    moves = [(rng.randrange(24), to) for to in rng.sample(range(24), 16)]
    flow.cluster.run(flow.post(*(token.put_signal(*move, row // 16) for move in moves)))
    for count, (source, to) in enumerate(moves, 1):
        assert flow.flags.word(to) == count
        assert flow.target.read(to * slot, slot) == flow.data[source * row :][:row] + bytes(3)


@pytest.mark.covers("several-mtus")
@pytest.mark.parametrize("mtu", [256, 512, 1024, 2048, 4096])
def test_lengths_around_each_multiple_of_the_mtu(network, mtu):
    flow = Flow(network(stall=0.2, seed=mtu), 20 * mtu, mtu=mtu)
    tap = Tap(flow.near.node)
    lengths = [k * mtu + more for k in (1, 2, 3) for more in (-1, 0, 1)]
    puts = packed(lengths)
    copy_all(flow, puts)
    expected = []
    for msn, (_, start, length) in enumerate(puts, 1):
        for at in range(0, length, mtu):
            ends = ["MIDDLE", "FIRST", "LAST", "ONLY"][(at == 0) + 2 * (at + mtu >= length)]
            va, size = flow.target.address + start + at, min(mtu, length - at)
            expected.append((Opcode[f"WRITE_{ends}"], msn, va, length, size))
    *writes, flag = tap.new
    found = [(p.bth.opcode, p.meth.msn, p.reth.va, p.reth.dmalen, len(p.payload)) for p in writes]
    assert found == expected
    assert [packet.bth.psn for packet in tap.new] == list(range(len(expected) + 1))
    assert {packet.meth.rqmsn for packet in writes} == {0} and flag.meth.rqmsn == 1


@pytest.mark.covers("unaligned-read")
def test_every_pair_of_source_and_destination_alignments(network):
    flow, rng = Flow(network(), 64 * 64 * 192), Random(2)
    pairs = enumerate(product(range(64), repeat=2))
    copy_all(flow, [(192 * n + s, 192 * n + d, rng.randint(1, 128)) for n, (s, d) in pairs])


@pytest.mark.covers("burst-across-page")
def test_offsets_and_lengths_around_a_page_edge(network):
    before, lengths = [1, 2, 63, 64, 65], [1, 2, 63, 64, 65, 66, 4096, 4097]
    cases = list(product(before, lengths))
    flow = Flow(network(stall=0.1), (2 * len(cases) + 2) * 4096)
    edges = range(4096, flow.target.size, 8192)
    puts = zip(edges, cases, strict=False)
    copy_all(flow, [(edge - before[edge % 5], edge - gap, size) for edge, (gap, size) in puts])


@pytest.mark.covers("full-buffer")
@pytest.mark.parametrize(("page_size", "offset"), [(4096, 0), (65536, 65533), (2 << 20, 2097100)])
def test_a_put_fills_its_region_exactly(network, page_size, offset):
    """The memory has guard bytes and an unmapped page beside each region."""
    cluster = network()
    (a, b), size = cluster.nodes, 3 * 4096 + -offset % 4096
    data = Random(offset).randbytes(size)
    source = a.buffer(data, offset=offset, page_size=page_size)
    target = b.buffer(size, offset=offset, page_size=page_size)
    near, _ = cluster.connect(a, b)
    context = near.context(source, target)
    cluster.flush()
    cluster.run(post(near, context.doorbell, [token.put(0, 0, size)]))
    assert target.read() == data


@pytest.mark.covers("empty-operation")
def test_an_empty_put_completes_alone_and_with_a_flag(network):
    flow = Flow(network(), 16)
    flow.cluster.run(flow.post(token.put(0, 0, 0)))
    assert flow.near.queue.completed == 1 and flow.is_untouched()
    flow.cluster.run(flow.post(token.put_signal(15, 15, 0)))
    assert (flow.near.queue.completed, flow.flags.word(0)) == (3, 1)
    assert not any(flow.target.read())


@pytest.mark.covers("short-payload")
@pytest.mark.parametrize("stall", [0, 0.5])
def test_back_to_back_messages_shorter_than_a_beat(network, stall):
    copy_all(Flow(network(stall=stall), 8192), packed([*range(1, 64), *range(63, 0, -1)], gap=0))


@pytest.mark.covers("resend-length")
def test_resends_and_new_packets_of_other_lengths_interleave_under_stalls(network):
    flow, rng = Flow(network(loss=0.15, stall=0.3), 400_000, mtu=1024, mpr=1), Random(3)
    copy_all(flow, packed([rng.randint(1, 1 << rng.randint(1, 11)) for _ in range(400)]))
    assert counter(flow.near.node, "tx_resent") > 40


def test_many_qps_in_both_directions_under_loss_and_stalls(network):
    cluster = network(loss=0.02, duplicate=0.02, corrupt=0.02, stall=0.15)
    flows = []
    for n in range(24):
        flow = Flow(cluster, 9000 + 997 * n, mtu=256 << n % 5, queue_depth=8, mpr=1, max_wimm=2)
        flows += [flow, flow.back(30_000 - 997 * n)]
    for n, flow in enumerate(flows):
        flow.start(message=1500 + 211 * n)
    for flow in flows:
        flow.finish()
    assert all(counter(node, "tx_resent") for node in cluster.nodes)


@pytest.mark.covers("scheduling")
def test_a_long_message_holds_up_no_other_qp(network):
    cluster = network()
    long, short = Flow(cluster, 1 << 19), Flow(cluster, 100)
    long.start()
    cluster.run_for(3)
    short.start().finish()
    assert not long.thread.done
    long.finish()


@pytest.mark.covers("shared-queue")
def test_many_threads_share_one_doorbell_and_a_short_queue(network):
    cluster, threads, each, size = network(loss=0.01), 96, 4, 50
    flow, rng = Flow(cluster, threads * each * size, queue_depth=64), Random(4)
    queue, doorbell = flow.near.queue, flow.context.doorbell

    def producer(thread, n):
        for at in range(n * each * size, (n + 1) * each * size, size):
            yield from thread.sleep(rng.randrange(300))
            yield from thread.post(queue, doorbell + 8 * (n % 32), token.put(at, at, size))
        yield from thread.fence()
        yield from thread.post(queue, doorbell + 8 * (n % 32), token.signal(n, 1))

    def consumer(thread, n):
        yield from thread.wait_flag(flow.flags, n, 1)
        return flow.target.read(n * each * size, each * size)

    for n in range(threads):
        flow.near.node.gpu.launch(producer, n)
    consumers = [flow.far.node.gpu.launch(consumer, n) for n in range(threads)]
    cluster.run()
    assert b"".join(thread.result for thread in consumers) == flow.data


@pytest.mark.covers("counter-wrap")
def test_every_count_wraps_under_loss(network):
    driver = {"ring_start": 0xFFFF_FFFD, "start_time": 0xFFFF_FD80}
    cluster = network(loss=0.08, duplicate=0.03, driver=driver)
    starts = {"start_psn": 0xFF_FFC0, "start_messages": 0xFFFF_FFE1, "start_rqmsn": 0xFFF0}
    flow = Flow(cluster, 600_000, binding={"count": 0xFFFF_FFF0}, max_wimm=8, **starts)
    stored = landings(flow.far.node, flow.flags)
    assert flow.near.node.device.read_register(TIME.offset) > driver["start_time"]
    flow.start(message=6000).finish()
    values = [int.from_bytes(data, "little") for _, _, data in stored]
    assert values == [(0xFFFF_FFF1 + n) % (1 << 32) for n in range(100)]
    assert flow.near.queue.completed == 0xFFFF_FFE1 + 200 - (1 << 32)
    assert flow.near.node.device.read_register(TIME.offset) < driver["start_time"]
    assert flow.near.node.driver.reports > 3


def test_the_peers_lower_limits_hold(network):
    cluster = network()
    small = QpAttributes(mtu=512, mpr_dest=1, max_wimm_dest=1)
    flow = Flow(cluster, 8000, ends=cluster.connect(*cluster.nodes, QpAttributes(), small))
    tap = Tap(flow.near.node)
    flow.start(message=2000).finish()
    assert max(len(packet.payload) for packet in tap.new) == 512


def test_sixteen_qps_can_have_an_mpr_of_8_and_32_flags_in_flight(network):
    cluster = network()
    flows = [Flow(cluster, 320, mpr=8, max_wimm=32) for _ in range(16)]
    for flow in flows:
        flow.start(message=10)
    for flow in flows:
        flow.finish()
