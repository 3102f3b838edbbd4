"""Puts a job on a cluster and runs its warps."""

from collections.abc import Callable
from typing import Any

from openrdma.abi.causes import Cause

from ..cluster import Cluster
from ..cluster.node import Endpoint, Node
from ..world.gpu import Steps, Thread, WrongResult
from ..world.kernel import US
from .job import Job
from .rank import Rank
from .transfer import Transfer, gbps
from .warp import GpuKernel, Warp

Connect = Callable[[Node, Node], tuple[Endpoint, Endpoint]]

_ERROR_POLL = 50 * US
_NAMED_WARPS = 3


class Launch:
    def __init__(self, cluster: Cluster, job: Job, connect: Connect, page_size: int) -> None:
        self.job = job
        self._kernel = cluster.kernel
        self._ranks = [
            Rank(node, {a: node.buffer(a.count * a.size, page_size=page_size) for a in job.arrays})
            for node in cluster.nodes[: job.ranks]
        ]
        ends: dict[tuple[int, int], Endpoint] = {}
        for a, b in job.qps:
            ends[a, b], ends[b, a] = connect(cluster.nodes[a], cluster.nodes[b])
        pairs = sorted({pair for channel in job.channels for pair in channel.pairs})
        transfers = {(a, b): Transfer(ends[a, b], ends[b, a]) for a, b in pairs}
        for channel in job.channels:
            for a, b in channel.pairs:
                self._ranks[a].open(channel, transfers[a, b], self._ranks[b])
        self.transfers = list(transfers.values())
        self._warps: list[Warp] = []
        self._running = 0
        self._began = self._last_return = 0
        self._stopped = False

    @property
    def ended(self) -> bool:
        return not self._running or self._stopped

    def start(self) -> None:
        self._began = self._last_return = self._kernel.now
        for rank in self._ranks:
            for kernel in self.job.kernels:
                for index in range(kernel.warps):
                    rank.node.gpu.launch(self._run, rank, kernel, index)
                    self._running += 1
        self._kernel.suspects.insert(0, self._waits)
        self._kernel.every(_ERROR_POLL, self._look_for_errors)

    def result(self) -> dict[str, Any]:
        sent = [0] * self.job.ranks
        for transfer in self.transfers:
            sent[transfer.src] += transfer.size
        marks: dict[str, int] = {}
        for rank in self._ranks:
            marks |= {name: max(at, marks.get(name, 0)) for name, at in rank.marks.items()}
        time = None if self._running else self._last_return - self._began
        return {
            "name": self.job.name,
            "ranks": self.job.ranks,
            **{f"{name}_us": (at - self._began) / US for name, at in marks.items()},
            "time_us": None if time is None else time / US,
            "sent_bytes": sum(sent),
            "rank_gbps": gbps(max(sent), time or 0),
            "checked_bytes": sum(rank.checked_bytes for rank in self._ranks),
        }

    def _run(self, thread: Thread, rank: Rank, kernel: GpuKernel, index: int) -> Steps:
        warp = Warp(self.job, kernel, index, rank, thread)
        self._warps.append(warp)
        try:
            yield from kernel.program(warp)
        except WrongResult as wrong:
            self._kernel.fail(wrong)
            return
        self._last_return = self._kernel.now
        yield from warp.quiet()
        self._running -= 1
        if not self._running:
            self._finish()

    def _finish(self) -> None:
        for transfer in self.transfers:
            transfer.last_flag = transfer.flags.last_landing or self._kernel.now
            transfer.on_delivered()

    def _waits(self) -> list[str]:
        """Names the first warps that still wait for a flag: the clue to a hang."""
        waiting = [f"{warp} waits for {warp.waits_for}" for warp in self._warps if warp.waits_for]
        if len(waiting) > _NAMED_WARPS:
            waiting[_NAMED_WARPS:] = [f"{len(waiting) - _NAMED_WARPS} more warps wait for flags"]
        return waiting

    def _look_for_errors(self) -> None:
        """A warp that waits for a flag would never learn that the flag's QP has stopped."""
        self._stopped = any(each.sender.queue.error != Cause.NONE for each in self.transfers)
