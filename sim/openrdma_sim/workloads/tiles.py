"""A persistent kernel whose warps put each small tile as soon as they have computed it."""

from pydantic import Field

from ..world.gpu import Steps
from ..world.settings import Nanoseconds, Whole
from .job import Job
from .warp import Warp
from .workload import SlotSize, Warps, Workload


class Tiles(Workload):
    count: Whole = Field(default=1024, ge=1, le=1 << 20)
    bytes: SlotSize = 1024
    compute_ns: Nanoseconds = 10_000
    warps: Warps = 64

    def declare(self, job: Job) -> None:
        """Tile n goes 1 + n mod (ranks - 1) ranks on, so each rank gets one tile n."""
        made, taken = job.slots(self.count, self.bytes), job.slots(self.count, self.bytes)
        ready = job.flags(self.count)
        channel = job.channel(made, taken, ready)

        @job.kernel(self.warps)
        def produce(warp: Warp) -> Steps:
            rng = job.random("pace", warp.rank, warp.index)
            for tile in warp.share(self.count):
                yield from warp.compute(self.compute_ns * rng.uniform(0.5, 1.5))
                warp.mark("computed")
                warp.write(made, tile, job.pattern(self.bytes, warp.rank, tile))
                yield from warp.put_signal(channel, warp.peers[tile % len(warp.peers)], tile, tile)

        @job.kernel(self.warps)
        def consume(warp: Warp) -> Steps:
            for tile in warp.share(self.count):
                yield from warp.wait(ready, tile)
                expected = job.pattern(self.bytes, warp.peers[~(tile % len(warp.peers))], tile)
                warp.check(warp.read(taken, tile), expected, f"tile {tile}")
