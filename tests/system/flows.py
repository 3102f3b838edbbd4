"""A QP with its buffers, and ways to watch and spoil its frames."""

from random import Random

from openrdma.abi import token
from openrdma.verbs import Cause, QpAttributes, State
from openrdma_sim.model.codec import DecodeError, decode
from openrdma_sim.model.headers import WRITES
from openrdma_sim.world.gpu import WARP
from openrdma_sim.world.settings import Fault

PSNS = 1 << 24


def post(end, doorbell, tokens):
    """Starts a thread that posts these in order and waits for their completion."""

    def program(thread):
        lanes = min(WARP, end.queue.depth // 2)
        for first in range(0, len(tokens), lanes):
            yield from thread.post(end.queue, doorbell, *tokens[first : first + lanes])
            yield from thread.fence()
        yield from thread.quiet(end.queue)

    return end.node.gpu.launch(program)


class Flow:
    """Random bytes on one node, and as many zeros and some flags on the other. Indices are bytes.

    `ends` are those of a QP that exists already. Other keywords are attributes of a new one.
    """

    def __init__(self, cluster, size, *, ends=None, paths=None, binding=None, **attributes):
        self.cluster = cluster
        self.near, self.far = ends or cluster.connect(
            *cluster.nodes[:2], QpAttributes(**attributes), **paths or {}
        )
        self.data = Random(f"{size} {cluster.now_ns}").randbytes(size)
        self.source, self.target = self.near.node.buffer(self.data), self.far.node.buffer(size)
        self.flags = self.far.node.buffer(1024)
        self.context = self.near.context(self.source, self.target, self.flags, **binding or {})
        cluster.flush()

    def back(self, size):
        return Flow(self.cluster, size, ends=(self.far, self.near))

    def post(self, *tokens):
        return post(self.near, self.context.doorbell, tokens)

    def start(self, message=1 << 19):
        """Sends all of the data, with a flag after each message."""
        size = len(self.data)
        tokens = [token.put_signal(n, n, min(message, size - n)) for n in range(0, size, message)]
        self.last_flag = self.context.binding.count + len(tokens) & 0xFFFF_FFFF
        self.thread = self.post(*tokens)
        return self

    def finish(self):
        self.cluster.run(self.thread)
        assert self.thread.error == Cause.NONE
        assert self.flags.word(0) == self.last_flag
        assert self.target.read() == self.data

    def is_untouched(self):
        return not any(self.target.read()) and not any(self.flags.read())


def assert_stopped(cluster, end, cause):
    """Both the GPU and the driver see the cause."""
    cluster.run_until(lambda: end.queue.error and end.qp.cause, patience_us=500)
    assert (end.queue.error, end.qp.cause, end.qp.state) == (cause, cause, State.ERROR)


def counter(node, name):
    return node.driver.counters(name)[name]


def pause_cpus(cluster):
    """From now on the NICs are on their own."""
    cluster.add_fault(Fault(kind="pause"))


def drop(cluster, chosen):
    """Loses the packets whose `Transit` is `chosen`. Returns the hook, which a test may remove."""

    def hook(transit):
        transit.drop |= bool(transit.headers and chosen(transit))

    cluster.fabric.hooks.append(hook)
    return hook


def landings(node, buffer):
    """A list that gets the AXI ID, offset and bytes of each write as it lands in the buffer."""
    seen = []

    def watch(axi_id, address, data):
        owner, at = node.memory.locate(address, len(data))
        if owner is buffer:
            seen.append((axi_id, at - buffer.lead, data))

    node.bus.write_watchers.append(watch)
    return seen


class Tap:
    """What a node sends from now on."""

    def __init__(self, node):
        self.frames, self.packets, self.times_ns, self.ports = [], [], [], []
        self.others = []
        """Frames that are not MRC packets."""
        node.tx_taps.append(self.take)

    def of(self, *opcodes):
        return [packet for packet in self.packets if packet.bth.opcode in opcodes]

    @property
    def new(self):
        return [packet for packet in self.of(*WRITES) if not packet.bth.rtx]

    @property
    def resent(self):
        return [packet for packet in self.of(*WRITES) if packet.bth.rtx]

    def take(self, time, port, frame):
        try:
            self.packets.append(decode(frame))
        except DecodeError:
            self.others.append(frame)
            return
        self.frames.append(frame)
        self.times_ns.append(time // 1000)
        self.ports.append(port)
