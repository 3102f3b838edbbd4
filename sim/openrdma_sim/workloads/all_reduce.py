"""Ring all-reduce: a reduce-scatter and then an all-gather, through a few reused slots."""

from functools import cache

from pydantic import Field

from ..world.gpu import Steps
from ..world.settings import Size, Whole
from .job import Job
from .pipe import Pipe
from .warp import Warp
from .workload import Warps, Workload

_WORD = 4


class AllReduce(Workload):
    bytes: Size = Field(default=4 << 20, ge=1, le=1 << 30)
    chunk: Size = Field(default=64 << 10, ge=_WORD, lt=16 << 20)
    slots: Whole = Field(default=2, ge=1, le=1024)
    warps: Warps = 4

    def declare(self, job: Job) -> None:
        """A round sums one chunk for each rank. Warps take turns at rounds, and so overlap them."""
        ranks, words = job.ranks, -(-self.bytes // _WORD)
        rounds = -(-words // (ranks * (self.chunk // _WORD)))
        size = _WORD * -(-words // (ranks * rounds))
        pipe = Pipe(job, size, lambda rank: (rank + 1) % ranks, self.slots, self.warps)
        # A chunk is one long integer. Its words have 24 bits, so that no sum of up to 256 carries.
        mask = int.from_bytes(b"\x00\xff\xff\xff" * (size // _WORD))

        def term(rank: int, turn: int, chunk: int) -> int:
            return int.from_bytes(job.pattern(size, rank, turn, chunk)) & mask

        @cache
        def total(turn: int, chunk: int) -> bytes:
            return sum(term(rank, turn, chunk) for rank in range(ranks)).to_bytes(size)

        @job.kernel(self.warps)
        def all_reduce(warp: Warp) -> Steps:
            for turn in warp.share(rounds):
                data = term(warp.rank, turn, warp.rank).to_bytes(size)
                for step in range(1, 2 * ranks - 1):
                    yield from pipe.send(warp, data)
                    data, chunk = (yield from pipe.receive(warp)), (warp.rank - step) % ranks
                    if step < ranks:
                        partial = int.from_bytes(data) + term(warp.rank, turn, chunk)
                        data = (partial % (1 << 8 * size)).to_bytes(size)
                    if step >= ranks - 1:
                        warp.check(data, total(turn, chunk), f"sum {turn * ranks + chunk}")
