"""Memory, the bus, the CPU and the GPU, against a NIC that only records what it is given."""

import struct
from itertools import pairwise
from random import Random
from unittest.mock import Mock

import pytest

from openrdma.abi import token
from openrdma.abi.causes import Cause
from openrdma_sim.world.bus import Bus
from openrdma_sim.world.cpu import Cpu, SimDevice
from openrdma_sim.world.faults import Outage
from openrdma_sim.world.gpu import Gpu, SendQueue
from openrdma_sim.world.kernel import NS, US, Kernel
from openrdma_sim.world.memory import FRAME, GUARD, Memory
from openrdma_sim.world.settings import Fault, HostSettings
from openrdma_sim.world.watchdog import NoProgress


class Host:
    def __init__(self):
        rng = Random(1)
        self.kernel, self.memory = Kernel(500 * NS), Memory(rng)
        self.bus = Bus(self.kernel, HostSettings(), self.memory, Mock(), 64, rng)
        self.nic = self.bus.nic = Mock()
        self.gpu = Gpu(self.kernel, self.bus, self.memory, rng)
        self.device = SimDevice(self.kernel, self.bus, self.memory, 250, access_cycles=5000)

    def calls(self, name):
        return [call.args for call in getattr(self.nic, name).call_args_list]

    def tokens(self):
        words = (struct.iter_unpack("<Q", data) for _, _, data in self.calls("doorbell"))
        return [word for burst in words for (word,) in burst]

    def queue(self, depth=64, start=0):
        return SendQueue(self.memory.allocate(16), depth, start)

    def show(self, queue, **fields):
        line = token.STATUS_LINE.encode(**fields)
        self.bus.dma_write(self.kernel.now, 2, queue.line.bus_address, line)
        self.run()

    def run(self):
        self.kernel.run_to(self.kernel.now + 100 * US)


@pytest.fixture
def host():
    return Host()


@pytest.mark.parametrize("page_size", [4096, 65536, 2 << 20])
def test_pages_are_scattered_with_nothing_mapped_beside_them(host, page_size):
    buffer = host.memory.allocate(3 * page_size, offset=100, page_size=page_size)
    assert len(buffer.pages) == 4 and all(page % page_size == 0 for page in buffer.pages)
    for page in buffer.pages:
        assert host.memory.locate(page - 1, 1) is host.memory.locate(page + page_size, 1) is None
    assert set(buffer.backing[:100]) == set(buffer.backing[100 + buffer.size :]) == {GUARD}


def test_a_read_takes_the_dma_latency_and_fails_on_poisoned_or_freed_memory(host):
    good, poisoned, freed = (host.memory.allocate(64) for _ in range(3))
    good.write(0, bytes(range(64)))
    host.memory.poison(poisoned)
    host.memory.free(freed)
    for buffer in (good, poisoned, freed):
        host.bus.dma_read(0, buffer.bus_address, 64)
    host.run()
    failed = (US, bytes(64), True)
    assert host.calls("read_done") == [(US, bytes(range(64)), False), failed, failed]


def test_writes_keep_their_order_within_an_id_only_and_are_answered_on_landing(host):
    buffer, landed = host.memory.allocate(1), []
    host.bus.write_watchers.append(lambda axi_id, _, data: landed.append((host.kernel.now, *data)))
    for n in range(200):
        host.bus.dma_write(n * 4 * NS, n % 2, buffer.bus_address, bytes([n]))
    host.run()
    order = [n for _, n in landed]
    assert order != sorted(order)
    assert [n for n in order if n % 2] == list(range(1, 200, 2))
    assert host.calls("write_done") == [(time, n % 2, False) for time, n in landed]
    assert all(time >= n * 4 * NS + 500 * NS for time, n in landed)


def test_a_register_read_takes_a_round_trip_behind_posted_writes(host):
    host.nic.write_register.side_effect = lambda time, *_: host.bus.register_done(time, 0, False)
    host.nic.read_register.side_effect = lambda time, _: host.bus.register_done(time, 42, False)
    host.device.write_register(4, 1)
    assert host.device.read_register(8) == 42
    assert host.calls("write_register") == [(500 * NS, 4, 1)]
    assert host.device.now_ns() == 1000


@pytest.mark.parametrize(("pause_us", "answer_us"), [(None, 15.5), (60, 65.5)])
def test_the_cpu_answers_after_its_latency_and_not_while_paused(host, pause_us, answer_us):
    cpu = Cpu(host.kernel, host.device, lambda: host.device.write_register(4, 1), 5 * US)
    if pause_us:
        cpu.pauses.append(Outage.after(0, Fault(kind="pause", until_us=pause_us)))
    host.kernel.at(10 * US, cpu.wake)
    host.run()
    assert host.calls("write_register") == [(answer_us * US, 4, 1)]


@pytest.mark.parametrize("fenced", [False, True])
def test_only_a_fence_orders_a_threads_stores(host, fenced):
    def program(thread):
        for n in range(50):
            yield from thread.ring(0, [n])
            if fenced:
                yield from thread.fence()

    host.gpu.launch(program)
    host.run()
    assert sorted(host.tokens()) == list(range(50))
    assert (host.tokens() == list(range(50))) == fenced


@pytest.mark.parametrize("start", [0, (1 << 32) - 70])
def test_threads_post_no_more_than_their_credits(host, start):
    queue = host.queue(depth=64, start=start)
    for _ in range(100):
        host.gpu.launch(lambda thread: thread.post(queue, 0, token.put_signal(0, 0, 1)))
    host.run()
    assert len(host.tokens()) == 32
    host.show(queue, consumed=(start + 100) % (1 << 32))
    assert len(host.tokens()) == 82


def test_a_waiting_thread_sees_its_qp_stop(host):
    queue = host.queue()
    thread = host.gpu.launch(lambda t: t.post(queue, 0, *[token.put(0, 0, 1)] * 100))
    host.run()
    assert not thread.done
    host.show(queue, error=Cause.BAD_INDEX)
    assert thread.done and thread.error == Cause.BAD_INDEX


def test_warps_post_faster_than_a_token_a_cycle(host):
    queue = host.queue(depth=4096)
    host.gpu.launch(lambda t: t.post(queue, 0, *[token.put(0, 0, 1)] * 4096))
    host.run()
    times = [time for time, _, _ in host.calls("doorbell")]
    assert len(host.tokens()) == 4096
    assert all(a <= b for a, b in pairwise(times)) and times[-1] - times[0] < 4096 * 2 * NS


@pytest.mark.covers("watchdog")
def test_a_register_read_that_is_never_answered_ends_the_run():
    with pytest.raises(NoProgress, match="no progress for 20 us"):
        Host().device.read_register(0)


def test_only_a_buffers_own_frames_are_mapped_whatever_the_size_of_its_pages():
    memory = Memory(Random(1))
    sizes = FRAME, 16 * FRAME, 512 * FRAME
    buffers = [memory.allocate(3 * size, offset=size - 100, page_size=size) for size in sizes]
    for buffer in buffers:
        for offset in 0, 99, 100, buffer.page_size + 7, buffer.size - 1:
            assert memory.locate(buffer.bus(offset), 1) == (buffer, buffer.lead + offset)
        assert memory.locate(buffer.bus_address - buffer.lead - 1, 1) is None
        assert memory.locate(buffer.bus(buffer.size - 1) + 101, 1) is None
        assert memory.locate(buffer.bus(0), 101) is None
        memory.free(buffer)
        assert memory.locate(buffer.bus_address, 1) is None
