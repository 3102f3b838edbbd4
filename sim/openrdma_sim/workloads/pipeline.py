"""Pipeline parallelism: activations go forward and gradients back, one of each in turn."""

from pydantic import Field

from ..world.gpu import Steps
from ..world.settings import Nanoseconds, Whole
from .job import Job
from .pipe import Pipe
from .warp import Warp
from .workload import SlotSize, Workload


class Pipeline(Workload):
    microbatches: Whole = Field(default=8, ge=1, le=4096)
    bytes: SlotSize = 256 << 10
    forward_ns: Nanoseconds = 20_000
    backward_ns: Nanoseconds = 40_000
    slots: Whole = Field(default=2, ge=1, le=1024)

    def declare(self, job: Job) -> None:
        stages = range(job.ranks)
        pipes = {
            1: Pipe(job, self.bytes, lambda n: n + 1 if n + 1 in stages else None, self.slots),
            -1: Pipe(job, self.bytes, lambda n: n - 1 if n else None, self.slots),
        }

        def work(warp: Warp, way: int, batch: int) -> Steps:
            if warp.rank - way in stages:
                found = yield from pipes[way].receive(warp)
                expected = job.pattern(self.bytes, way, warp.rank - way, batch)
                warp.check(found, expected, f"microbatch {batch} from stage {warp.rank - way}")
            yield from warp.compute(self.forward_ns if way > 0 else self.backward_ns)
            if warp.rank + way in stages:
                yield from pipes[way].send(warp, job.pattern(self.bytes, way, warp.rank, batch))

        @job.kernel()
        def stage(warp: Warp) -> Steps:
            ahead = min(stages[-1] - warp.rank, self.microbatches)
            for batch in range(self.microbatches + ahead):
                if batch < self.microbatches:
                    yield from work(warp, 1, batch)
                if batch >= ahead:
                    yield from work(warp, -1, batch - ahead)
