"""What a workload declares before it runs: its memory, its channels and its kernels."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache
from hashlib import blake2s
from random import Random

from openrdma.abi.token import MAX_INDICES
from openrdma.gpu.team import DEFAULT_CHUNK, DEFAULT_COUNTERS, LINE, SLOTS_PER_RANK, check_team

from ..world.gpu import unit_for
from .arrays import Channel, Flags, Slots
from .team import Team
from .warp import GpuKernel, Program

_POOL_BYTES = 8 << 20
"""Two labels give the same data with a chance of 1 in 4 million."""


@cache
def _pool() -> bytes:
    return Random(0).randbytes(_POOL_BYTES)


class Job:
    """Rank n runs on node n. A job holds no state of a run, so it can be run many times."""

    def __init__(self, ranks: int, name: str = "job", seed: int = 1) -> None:
        if ranks < 2:
            raise ValueError(f"a job needs at least 2 ranks, not {ranks}")
        self.ranks, self.name, self.seed = ranks, name, seed
        self.arrays: list[Slots] = []
        self.channels: list[Channel] = []
        self.kernels: list[GpuKernel] = []

    @property
    def bytes_per_rank(self) -> int:
        return sum(array.count * array.size for array in self.arrays)

    @property
    def qps(self) -> list[tuple[int, int]]:
        """One QP serves all channels between two ranks, in both directions."""
        pairs = (pair for channel in self.channels for pair in channel.pairs)
        return sorted({(min(pair), max(pair)) for pair in pairs})

    def slots(self, count: int, size: int) -> Slots:
        self._declare(slots := Slots(count, size))
        return slots

    def flags(self, count: int) -> Flags:
        self._declare(flags := Flags(count, 4))
        return flags

    def channel(
        self,
        source: Slots,
        destination: Slots,
        flags: Flags | None = None,
        to: Callable[[int], Iterable[int]] | None = None,
    ) -> Channel:
        """`to` gives the ranks that a rank may send to. Without it, it may send to all."""
        if any(array not in self.arrays for array in (source, destination, flags) if array):
            raise ValueError("a channel's arrays must be of its own job")
        if (unit := unit_for(source.size)) is None:
            raise ValueError(f"no token can give a put of {source.size} bytes: use smaller slots")
        ranks = range(self.ranks)
        pairs = [(rank, peer) for rank in ranks for peer in (to(rank) if to else ranks)]
        for rank, peer in pairs:
            if peer not in ranks:
                raise ValueError(f"rank {rank} cannot send to {peer}: there are {self.ranks} ranks")
        remote = tuple(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))
        self.channels.append(Channel(source, destination, flags, remote, unit))
        return self.channels[-1]

    def team(self, chunk: int = DEFAULT_CHUNK, counters: int = DEFAULT_COUNTERS) -> Team:
        """For counted signals and collectives. `chunk` is the most bytes in one message."""
        ranks = self.ranks
        check_team(ranks, chunk, counters)
        slots = self.slots(SLOTS_PER_RANK * ranks, LINE + chunk)
        flags = self.flags((2 + counters) * ranks)
        steps, busy = (self.flags(1) for _ in range(2))
        totals, turns = (self.flags(max(1, counters * ranks)) for _ in range(2))
        channel = self.channel(slots, slots, flags)
        return Team(ranks, chunk, counters, channel, flags, steps, busy, totals, turns)

    def kernel(self, warps: int = 1) -> Callable[[Program], Program]:
        """Decorates a generator that so many warps of each rank run. All kernels start at once."""
        if not isinstance(warps, int) or warps < 1:
            raise ValueError("write @job.kernel(), or @job.kernel(warps=N) with N at least 1")

        def add(program: Program) -> Program:
            if not inspect.isgeneratorfunction(program):
                raise TypeError(f"{program.__name__} must call its warp with `yield from`")
            self.kernels.append(GpuKernel(program, warps, self.flags(1)))
            return program

        return add

    def random(self, *label: object) -> Random:
        """The same for the same label, on any rank."""
        return Random(repr((self.seed, label)))

    def pattern(self, size: int, *label: object) -> bytes:
        """Data that a sender can write and a receiver can expect, from the label alone."""
        if size > _POOL_BYTES // 2:
            return self.random(*label).randbytes(size)
        # Copying from a pool is much quicker than drawing each byte.
        digest = blake2s(repr((self.seed, label)).encode()).digest()
        start = int.from_bytes(digest[:7]) % (_POOL_BYTES // 2)
        return _pool()[start : start + size]

    def _declare(self, array: Slots) -> None:
        if not 1 <= array.count <= MAX_INDICES:
            raise ValueError(f"an array has from 1 to {MAX_INDICES} slots, not {array.count}")
        if array.size < 1:
            raise ValueError(f"a slot has at least 1 byte, not {array.size}")
        self.arrays.append(array)
