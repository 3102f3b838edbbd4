"""A workload of one's own: every rank gathers a block from each of the others.

uv run python examples/all_gather.py [model|native|cocotb]
"""

import sys
from pathlib import Path

from openrdma_sim.scenario import from_job, run
from openrdma_sim.workloads import Job

job = Job(ranks=4, name="all-gather")
blocks, ready = job.slots(job.ranks, 32_768), job.flags(job.ranks)
channel = job.channel(blocks, blocks, ready)


@job.kernel()
def gather(warp):
    warp.write(blocks, warp.rank, job.pattern(blocks.size, warp.rank))
    for peer in warp.peers:
        yield from warp.put_signal(channel, peer, source=warp.rank, destination=warp.rank)
    for peer in warp.peers:
        yield from warp.wait(ready, peer)
        warp.check(warp.read(blocks, peer), job.pattern(blocks.size, peer), f"block {peer}")


backend = sys.argv[1] if len(sys.argv) > 1 else "model"
results = run(from_job(job, fabric={"loss": 0.05}), backend, out=Path("out"))
print(*results["errors"], *results["workloads"], "See out/report.html", sep="\n")
sys.exit(not results["ok"])
