"""The token against a GPU-built WQE and against a CPU proxy.

Each is a cost to the posting thread and a relay in front of the same model NIC.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from openrdma.abi import token
from openrdma.verbs import QpAttributes

from ....cluster import Cluster
from ....model.timed.timing import DOORBELL_TO_READ
from ....ports import Nic
from ....world.gpu import Steps, Thread
from ....world.kernel import NS
from ..rows import Effort, Row, Source

L2_TRIP_NS = 250
"""Assumed for an atomic, and for a fence within the GPU."""
PROXY_POST_NS = 300
"""Assumed for a CPU core to notice a request and build its WQE."""

_QUEUE = 64
_PUTS = 40


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    stored_bytes: int
    l2_trips: int
    fetches_wqe: bool = False
    proxied: bool = False


METHODS = (
    # The trip takes a ticket.
    Method("token", "Token", 8, 1),
    # A 48-byte WQE, a 4-byte doorbell record and the doorbell. The trips reserve the slot, fence
    # the WQE, publish it in order and fence the record.
    Method("ibgda", "GPU-built WQE (IBGDA)", 48 + 4 + 8, 4, fetches_wqe=True),
    # A 16-byte request in host memory. The CPU's WQE rides in its doorbell write.
    Method("proxy", "CPU proxy", 16, 1, proxied=True),
)


@dataclass(frozen=True)
class Work:
    """Each warp computes, posts one put, and does so again."""

    warps: int
    compute_ns: int
    size: int
    puts: int = _PUTS


_IDLE = Work(1, 0, 64, puts=1)
_KERNELS = {"sparse": Work(16, 20_000, 7408), "dense": Work(32, 2000, 256)}


class _Relay:
    """Holds each doorbell back for as long as the method takes to give the NIC its request."""

    def __init__(self, nic: Nic, method: Method, cluster: Cluster) -> None:
        one_way = cluster.nodes[0].bus.one_way
        fetch = 2 * one_way + DOORBELL_TO_READ * cluster.board.cycle_ps
        self._delay = method.fetches_wqe * fetch + method.proxied * one_way
        self._service = method.proxied * PROXY_POST_NS * NS
        self._nic, self._free_at = nic, 0

    def doorbell(self, time: int, offset: int, data: bytes) -> None:
        self._free_at = max(time, self._free_at) + self._service
        self._nic.doorbell(self._free_at + self._delay, offset, data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._nic, name)


def run(method: Method, work: Work) -> tuple[float, float]:
    """Nanoseconds until the first frame is on the wire, and the share of time spent posting."""
    with Cluster("model") as cluster:
        (a, b), kernel = cluster.nodes, cluster.kernel
        size = work.warps * work.puts * work.size
        near, _ = cluster.connect(a, b, QpAttributes(queue_depth=_QUEUE))
        strides = {"src_stride": work.size, "dst_stride": work.size}
        doorbell = near.context(a.buffer(size), b.buffer(size), None, **strides).doorbell
        cluster.flush()
        a.plug(_Relay(a.nic, method, cluster))
        frames: list[int] = []
        a.tx_taps.append(lambda time, port, frame: frames.append(time))
        start = kernel.now

        def warp(thread: Thread, n: int) -> Steps:
            for put in range(n * work.puts, (n + 1) * work.puts):
                yield from thread.sleep(work.compute_ns)
                yield from thread.sleep(method.l2_trips * L2_TRIP_NS)
                yield from thread.post(near.queue, doorbell, token.put(put, put, work.size))
            blocked = 1 - work.puts * work.compute_ns * NS / (kernel.now - start)
            yield from thread.quiet(near.queue)
            return blocked

        warps = [a.gpu.launch(warp, n) for n in range(work.warps)]
        cluster.run()
    return (frames[0] - start) / NS, fmean(thread.result for thread in warps)


def submission(effort: Effort) -> list[Row]:
    """Modelled: the token against IBGDA and a CPU proxy, in latency, bytes and blocked time."""
    rows = []
    for method in METHODS:
        figures = [
            ("latency", "from posting to the wire", run(method, _IDLE)[0], "ns"),
            ("bytes", "stored by the GPU for a put", method.stored_bytes, "B"),
            *(
                (name, f"time blocked, {name} puts", 100 * run(method, work)[1], "%")
                for name, work in _KERNELS.items()
            ),
        ]
        rows += [
            Row(
                f"submit/{method.name}-{name}",
                f"{method.title}: {what}",
                value,
                unit,
                Source.MODELLED,
            )
            for name, what, value, unit in figures
        ]
    return rows
