"""Each call of the GPU header, compiled as C++, against the golden model."""

import struct
from pathlib import Path
from random import Random

import pytest

from openrdma.abi import token
from openrdma.gpu import HANDLE, QUEUE_BYTES, GpuQueue, describe, register
from openrdma.verbs import ArgumentError, Binding, Cause, QpAttributes
from openrdma_sim.cluster import Cluster
from openrdma_sim.workloads.bridge import Program, build
from openrdma_sim.world.settings import Fault

OPS = ["put", "put_signal", "signal", "put_warp", "put_signal_warp", "wait_flag", "quiet"]
CALL = struct.Struct("9Q")
WRAP = 1 << 32


def call(op, a=0, b=0, c=0, *, context=0, active=True, timeout_us=1000):
    return CALL.pack(OPS.index(op), context, a, b, c, active, 1000 * timeout_us, 0, 0)


class Rig:
    """Node 0 makes the calls, and node 1 receives."""

    def __init__(self, cluster, program):
        self.cluster, self.program = cluster, program
        self.node, self.far = cluster.nodes
        self.gpu = program.gpus[0]
        self.handles = []
        self.tokens, self.words = [], []
        store = self.node.gpu.store

        def record(offset, data):
            self.words.append(offset % token.DOORBELL_WINDOW // 8)
            self.tokens.append(int.from_bytes(data, "little"))
            return store(offset, data)

        self.node.gpu.store = record

    def connect(self, size=4096, attributes=None, **binding):
        node, attributes = self.node, attributes or QpAttributes()
        self.data = Random(size).randbytes(size)
        source = self.gpu.allocate(size)
        source.write(0, self.data)
        self.target, self.flags = self.far.buffer(size), self.far.buffer(256)
        self.queue = GpuQueue(node.driver, node.pd, self.gpu, attributes)
        self.far_qp = self.far.create_qp(attributes).qp
        self.meet()
        fields = {"src_stride": 1, "dst_stride": 1, "src_limit": 4096, "dst_limit": 4096}
        fields |= {"flag_base": self.flags.address, "flag_rkey": self.flags.key, "flag_limit": 64}
        fields |= {"rkey": self.target.key, "dst_base": self.target.address}
        region = register(node.driver, node.pd, source)
        self.handles.append(self.queue.bind(Binding(region, source.address, **fields | binding)))

    def meet(self):
        self.queue.qp.connect(self.far_qp.info())
        self.far_qp.connect(self.queue.qp.info())

    def run(self, *threads):
        """Takes a list of calls for each thread, and returns a list of statuses for each."""
        count = len(threads[0])
        contexts = self.share(b"".join(self.handles))
        calls = self.share(b"".join(it for thread in threads for it in thread))
        arguments = [struct.pack("3Q", contexts.address, calls.address, n) for n in (count, 0)]
        assert self.program.run(arguments, threads=len(threads)) == 0
        done = list(CALL.iter_unpack(calls.read()))
        self.ended_us = [(it[-1] - done[0][-1]) / 1000 for it in done]
        names = [describe(it[-2]) for it in done]
        return [names[at : at + count] for at in range(0, len(names), count)]

    def share(self, data):
        buffer = self.gpu.allocate(len(data))
        buffer.write(0, data)
        return buffer


@pytest.fixture
def rig():
    executable = build(Path(__file__).with_name("calls.cu"), "calls")
    with Cluster("model") as cluster, Program(cluster, executable) as program:
        yield Rig(cluster, program)


def test_each_call_stores_one_token(rig):
    rig.connect(own_flag=3, count=WRAP - 1)
    calls = [call("put", 5, 7, 11), call("signal", 1, WRAP - 1), call("put_signal", 9, 99, 0)]
    assert rig.run([*calls, call("put_signal", 0, 50, 2), call("quiet")]) == [["OK"] * 5]
    wanted = [token.put(5, 7, 11), token.signal(1, WRAP - 1), token.put_signal(9, 99, 0)]
    assert rig.tokens == [*wanted, token.put_signal(0, 50, 2)]
    assert rig.target.read(7, 11) == rig.data[5:16]
    assert (rig.flags.word(1), rig.flags.word(3), rig.queue.tickets) == (WRAP - 1, 1, 6)


def test_arguments_that_do_not_fit_are_refused_and_the_qp_goes_on(rig):
    rig.connect(flag_by_destination=True)
    rig.connect(flag_limit=0)
    rig.connect(src_stride=0)
    minus_one = (1 << 64) - 1
    bad = [
        call("put", 4096, 0, 1),
        call("put", 0, 4096, 1),
        call("put", WRAP, 0, 1),
        call("put", 0, minus_one, 1),
        call("put", 0, 0, 1 << 20),
        call("put", 0, 0, WRAP + 1),
        call("put", 0, 0, minus_one),
        call("put", 0, 0, 1 << 20, context=2),
        call("put_signal", 0, 64, 1),
        call("put_signal", 0, 0, 1, context=1),
        call("signal", 64, 1),
        call("signal", WRAP, 1),
        call("signal", 0, WRAP),
        call("wait_flag", 0, WRAP),
    ]
    good = [call("put_signal", 4095, 63, 1), call("quiet")]
    assert rig.run(bad + good) == [["BAD_ARGUMENT"] * len(bad) + ["OK"] * 2]
    assert rig.tokens == [token.put_signal(4095, 63, 1)]


def test_a_long_put_is_split_and_its_flag_follows_every_piece(rig):
    size, length = (2 << 20) + 16384, (2 << 20) + 77
    rig.connect(size, src_stride=1536, dst_stride=1024, flag_by_destination=True)
    rig.cluster.fabric.configure(loss=0.02)
    at_flag = []
    rig.far.memory.on_write(rig.flags.bus(4 * 5), lambda: at_flag.append(rig.target.read()))
    assert rig.run([call("put_signal", 2, 5, length), call("quiet")]) == [["OK", "OK"]]
    assert len(rig.tokens) == 3
    wanted = bytes(5 * 1024) + rig.data[2 * 1536 :][:length]
    assert at_flag == [wanted.ljust(size, b"\0")]


@pytest.mark.parametrize(
    ("unit", "stride", "length", "tokens"),
    [
        (1, 4096, (1 << 20) - 1, [(0, (1 << 20) - 1)]),
        (1, 4096, 1 << 20, [(255, 4096), (0, 255 * 4096)]),
        (4096, 1 << 20, 1 << 19, [(0, 1 << 19)]),
        (4096, 1 << 20, (1 << 19) + 1, [(2048, 1), (0, 1 << 19)]),
    ],
)
def test_pieces_respect_the_length_field_and_the_longest_message(rig, unit, stride, length, tokens):
    rig.connect(unit=unit, src_stride=stride, dst_stride=stride)
    rig.node.gpu.store = lambda offset, data: rig.tokens.append(int.from_bytes(data, "little")) or 0
    assert rig.run([call("put", 0, 0, length)]) == [["OK"]]
    assert rig.tokens == [token.put(index, index, units) for index, units in tokens]


@pytest.mark.parametrize("depth", [1, 4])
def test_threads_share_a_shallow_queue_across_counter_wrap(rig, depth):
    rig.connect(attributes=QpAttributes(queue_depth=depth, start_messages=WRAP - 20))
    rig.cluster.fabric.configure(loss=0.05)
    threads = [
        [call(OPS[n % 2], at, at, 16) for n, at in enumerate(range(first, 1024, 128))]
        for first in range(0, 128, 16)
    ]
    assert rig.run(*([*it, call("quiet")] for it in threads)) == [["OK"] * 9] * 8
    assert rig.target.read(0, 1024) == rig.data[:1024]
    assert (rig.flags.word(0), rig.queue.tickets) == (32, 96 - 20)


def test_a_warp_takes_tickets_for_its_active_lanes_and_each_has_its_own_word(rig):
    attributes = QpAttributes(queue_depth=64, start_messages=WRAP - 50)
    rig.connect(attributes=attributes, src_stride=32, dst_stride=32)
    lanes = [
        [call("put_signal_warp", lane + first, lane + first, 32) for first in (0, 32, 64)]
        + [call("put_warp", 96 + lane, 96 + lane if lane < 5 else WRAP, 32, active=lane < 5)]
        + [call("put_warp", active=False), call("quiet")]
        for lane in range(32)
    ]
    assert rig.run(*lanes) == [["OK"] * 6] * 32
    assert rig.target.read() == rig.data[: 101 * 32].ljust(4096, b"\0")
    assert (rig.flags.word(0), rig.queue.tickets) == (96, 2 * 96 + 5 - 50)
    assert sorted(rig.words[:32]) == list(range(32))


def test_one_lane_of_a_warp_may_need_splitting(rig):
    rig.connect((1 << 20) + (32 << 12), src_stride=4096, dst_stride=4096)
    lengths = [4096] * 31 + [(1 << 20) + 4096]
    lanes = [[call("put_warp", n, n, length), call("quiet")] for n, length in enumerate(lengths)]
    assert rig.run(*lanes) == [["OK", "OK"]] * 32
    assert (len(rig.tokens), rig.target.read()) == (33, rig.data)


def test_a_warp_is_refused_as_a_whole(rig):
    rig.connect()
    rig.connect()
    rig.connect(attributes=QpAttributes(queue_depth=32))
    lanes = [
        [
            call("put_warp", 4096 if lane == 17 else 0, 0, 1),
            call("put_warp", 0, 0, 1, context=int(lane == 31)),
            call("put_warp", 0, 0, 1, context=2),
        ]
        for lane in range(32)
    ]
    assert rig.run(*lanes) == [["BAD_ARGUMENT"] * 3] * 32
    assert rig.tokens == []


def test_a_flag_is_compared_across_wrap_and_a_wait_times_out(rig):
    rig.connect()
    flag = rig.share((2).to_bytes(4, "little")).address
    waits = [(WRAP - 2, 0), (2, 0), (3, 0), (3, 40)]
    calls = [call("wait_flag", flag, value, timeout_us=us) for value, us in waits]
    assert rig.run(calls) == [["OK", "OK", "TIMEOUT", "TIMEOUT"]]
    assert rig.ended_us[2] == 0 and 40 <= rig.ended_us[3] <= 55


def test_quiet_may_time_out_and_be_called_again(rig):
    rig.connect()
    rig.cluster.add_fault(Fault(kind="lossy", port=0, loss=1, until_us=60))
    calls = [call("put", 0, 0, 9), call("quiet", timeout_us=20), call("quiet")]
    assert rig.run(calls) == [["OK", "TIMEOUT", "OK"]]


def test_a_put_that_gets_no_credit_stops_the_qp_so_no_flag_vouches_for_it(rig):
    rig.connect(1 << 19, QpAttributes(queue_depth=1))
    calls = [call("put", 0, 0, 1 << 19), call("put", 0, 0, 1, timeout_us=2), call("signal", 0, 1)]
    assert rig.run([*calls, call("quiet")]) == [["OK", "TIMEOUT", "BAD_OP", "BAD_OP"]]
    rig.cluster.run_for(50)
    assert (rig.queue.qp.cause, rig.flags.word(0)) == (Cause.BAD_OP, 0)


def test_every_call_returns_the_error_of_a_stopped_qp(rig):
    rig.connect(rkey=0x1234)
    flag = rig.share((1).to_bytes(4, "little")).address
    later = [call("quiet"), call("put", 0, 0, 1), call("put_signal", 0, 0, 1), call("signal", 0, 1)]
    calls = [call("put", 0, 0, 1), call("wait_flag", flag, 2), *later, call("wait_flag", flag, 1)]
    assert rig.run(calls) == [["OK", *["REMOTE_ACCESS"] * 5, "OK"]]
    assert len(rig.tokens) == 1


def test_a_handle_outlives_a_reset_and_the_cpu_can_drain(rig):
    rig.connect(attributes=QpAttributes(start_messages=7))
    rig.queue.qp.stop()
    rig.cluster.run_for(20)
    rig.queue.reset()
    rig.far_qp.reset()
    rig.meet()
    assert rig.run([call("put", 0, 0, 4096)]) == [["OK"]]
    rig.queue.drain()
    assert (rig.queue.tickets, rig.target.read()) == (8, rig.data)


def test_queues_can_share_a_buffer(rig):
    driver, pd, memory = rig.node.driver, rig.node.pd, rig.gpu.allocate(8192)
    for offset in (8192 - QUEUE_BYTES + 128, 16):
        with pytest.raises(ArgumentError):
            GpuQueue(driver, pd, rig.gpu, memory=memory, offset=offset)
    queue = GpuQueue(driver, pd, rig.gpu, memory=memory, offset=4096 + QUEUE_BYTES)
    region = register(driver, pd, memory)
    handle = HANDLE.decode(queue.bind(Binding(region, memory.address, 0, 0)))
    assert handle["queue"] == memory.address + 4096 + QUEUE_BYTES
    queue.qp.to_init()
    queue.qp.stop()
    rig.cluster.run_for(20)
    assert memory.word((4096 + QUEUE_BYTES) // 4 + 2) == Cause.STOPPED
