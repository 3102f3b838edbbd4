"""One direction of a load: its buffers and QPs, the threads that post, and its data check."""

from random import Random
from typing import Any

from openrdma.abi import token
from openrdma.abi.tables import MPR_PACKETS
from openrdma.verbs import QpAttributes

from ...cluster import Cluster
from ...cluster.node import Endpoint, Node
from ...world.gpu import WARP, Steps, Thread, WrongResult
from .load import FLAG_CREDITS, QUEUED_TOKENS, Load

_GPU_PAGE = 1 << 16


def _attributes(load: Load) -> QpAttributes:
    """As deep as the bench allows, or else an equal share of the NIC's RAMs."""
    config, shares = load.config, 1 << (load.qps * (1 + load.both_ways) - 1).bit_length()
    return QpAttributes(
        mtu=config.mtu,
        queue_depth=min(QUEUED_TOKENS, config.tokens // shares),
        mpr=min(load.psn_window, config.window_packets // shares) // MPR_PACKETS,
        max_wimm=min(FLAG_CREDITS, config.flags // shares),
    )


def _paths(load: Load, rng: Random) -> dict[str, Any]:
    """A QP that does not spray has a random UDP source port of its own."""
    return {} if load.spray else {"spray": False, "entropies": (rng.randrange(0xC000, 1 << 16),)}


class Transfer:
    def __init__(self, cluster: Cluster, load: Load, sender: Node, receiver: Node) -> None:
        self.sender, self.receiver = sender, receiver
        self.ended_at = 0
        """When the last flag landed."""
        self._kernel, self._load = cluster.kernel, load
        size = load.stride * load.puts * load.qps
        rng = Random(f"{load.seed} {sender.index}")
        contents = rng.randbytes(size)
        self._source = sender.buffer(contents, offset=load.offsets[0], page_size=_GPU_PAGE)
        self._target = receiver.buffer(size, offset=load.offsets[1], page_size=_GPU_PAGE)
        self._flags = receiver.buffer(4 * load.qps)
        self._ends = [
            cluster.connect(sender, receiver, _attributes(load), **_paths(load, rng))[0]
            for _ in range(load.qps)
        ]
        self._doorbells = [self._context(n, end) for n, end in enumerate(self._ends)]
        self._threads: list[Thread] = []

    @property
    def placed(self) -> int:
        return self.receiver.checkers.placement.placed_bytes

    def start(self) -> None:
        self._threads = [self.sender.gpu.launch(self._produce, n) for n in range(self._load.qps)]
        self.receiver.gpu.launch(self._consume)

    def over(self) -> bool:
        while self._threads and self._threads[-1].done:
            if cause := self._threads.pop().error:
                raise WrongResult(f"a QP of node {self.sender.index} stopped: {cause.name}")
        return not self._threads and self.ended_at > 0

    def _context(self, n: int, end: Endpoint) -> int:
        load, source, target = self._load, self._source, self._target
        start = n * load.puts * load.stride
        return end.context(
            source,
            target,
            self._flags,
            src_base=source.address + start,
            dst_base=target.address + start,
            src_stride=load.stride,
            dst_stride=load.stride,
            src_limit=load.puts,
            dst_limit=load.puts,
            unit=load.size,
            own_flag=n,
        ).doorbell

    def _produce(self, thread: Thread, n: int) -> Steps:
        load, queue, doorbell = self._load, self._ends[n].queue, self._doorbells[n]
        make = token.put_signal if load.signalled else token.put
        for first in range(0, load.puts, WARP):
            puts = range(first, min(first + WARP, load.puts))
            yield from thread.post(queue, doorbell, *(make(put, put, 1) for put in puts))
        if not load.signalled:
            yield from thread.fence()
            yield from thread.post(queue, doorbell, token.signal(n, load.puts))
        yield from thread.quiet(queue)

    def _consume(self, thread: Thread) -> Steps:
        """Compares each QP's data on seeing its last flag."""
        load = self._load
        for n in range(load.qps):
            yield from thread.wait_flag(self._flags, n, load.puts)
            for put in range(n * load.puts, (n + 1) * load.puts):
                span = put * load.stride, load.size
                if self._target.read(*span) != self._source.read(*span):
                    self._kernel.fail(WrongResult(f"put {put} arrived with wrong bytes"))
        self.ended_at = self._kernel.now
