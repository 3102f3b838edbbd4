"""The limits that a card and its host add."""

from dataclasses import replace
from time import thread_time

from .limits import limit
from .load import Load
from .rates import SMALL, lossy, packet_row
from .rows import Effort, Row, Source
from .stream import measure, open_cluster

READ_TAGS = 32
"""The reads that a PCIe endpoint may have outstanding."""
_LOSS = 0.01


def few_reads(effort: Effort) -> list[Row]:
    """8-byte puts when PCIe allows only 32 reads outstanding."""
    load = replace(SMALL, read_tags=READ_TAGS)
    what = f"8 B puts, {READ_TAGS} reads outstanding"
    return [packet_row(f"small/{READ_TAGS}-reads", what, load, effort)]


def _polling(load: Load) -> tuple[float, int]:
    """The CPU seconds that the sender's driver spends in `poll`, and the writes lost."""
    seconds = 0.0
    with open_cluster(load, "model") as cluster:
        sender = cluster.nodes[0]

        def timed_poll() -> int | None:
            nonlocal seconds
            start = thread_time()
            wake_at = sender.driver.poll()
            seconds += thread_time() - start
            return wake_at

        sender.cpu.poll = timed_poll
        measure(cluster, load)
    return seconds, cluster.fabric.lost.total()


def recovery_loop(effort: Effort) -> list[Row]:
    """The loss at 100G that the Python recovery loop keeps up with on one of this CPU's cores.

    What the loop spends without loss is taken off: a slower loop just looks at progress less often.
    """
    load = lossy(_LOSS, effort)[0]
    (idle, _), (busy, lost) = _polling(lossy(0, effort)[0]), _polling(load)
    each = (busy - idle) / lost
    packets_per_second = limit(load).gbps * 1e9 / 8 / load.config.mtu
    most = 100 / each / packets_per_second
    return [
        Row("recovery/cost", "CPU time for each lost packet", 1e6 * each, "us", Source.TIMED),
        Row("recovery/loss", "Loss that one core keeps up with at 100G", most, "%", Source.TIMED),
    ]
