"""The cycles that two idle NICs spend on a small put and its flag, timed at their ports."""

from collections import defaultdict
from typing import Any

from openrdma.abi.records import AxiId

from ...cluster import nics
from ...ports import Backend, Board, NicOutputs
from .load import Load
from .rows import Effort, Row
from .stream import measure, open_cluster

_PUT = Load(64, signalled=True, spray=False)

Calls = dict[str, list[tuple[Any, ...]]]


class _Tap:
    """Stands for one side of a NIC's ports, and keeps the arguments of each call by its name."""

    def __init__(self, inner: object, calls: Calls) -> None:
        self._inner, self._calls = inner, calls

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> None:
            self._calls[name].append(arguments)
            getattr(self._inner, name)(*arguments)

        return call


def stages(backend: str) -> dict[str, int]:
    """What lies between two stages is the time of memory or of the wire."""
    sender, receiver = calls = [defaultdict[str, list[tuple[Any, ...]]](list) for _ in range(2)]

    def tapped(config: Any, board: Board, outputs: list[NicOutputs]) -> Backend:
        taps: list[Any] = [_Tap(*pair) for pair in zip(outputs, calls, strict=True)]
        return nics.factory(backend)(config, board, taps)

    with open_cluster(_PUT, tapped) as cluster:
        for node, own in zip(cluster.nodes, calls, strict=True):
            node.plug(_Tap(node.nic, own))
        measure(cluster, _PUT)

    def cycle(of: Calls, name: str, axi_id: AxiId | None = None) -> int:
        time = next(call[0] for call in of[name] if axi_id in (None, call[1]))
        return -(-time // cluster.board.cycle_ps)

    written, answered = (cycle(receiver, n, AxiId.PAYLOAD) for n in ("dma_write", "write_done"))
    return {
        "doorbell to read request": cycle(sender, "dma_read") - cycle(sender, "doorbell"),
        "read data to frame out": cycle(sender, "transmit") - cycle(sender, "read_done"),
        "frame in to payload write": written - cycle(receiver, "receive"),
        "write response to flag write": cycle(receiver, "dma_write", AxiId.FLAG) - answered,
    }


def latency(effort: Effort) -> list[Row]:
    """NIC cycles from the doorbell to the read request, and to the flag at the far end."""
    cycles = stages(effort.backend)
    common: dict[str, Any] = {"unit": "cycles", "source": effort.source, "less_is_better": True}
    return [
        Row(
            "latency/doorbell",
            "Doorbell to DMA read request, idle NIC",
            cycles["doorbell to read request"],
            must=28,
            goal=19,
            **common,
        ),
        Row(
            "latency/flag",
            "Both NICs, for a 64 B put and its flag",
            sum(cycles.values()),
            must=170,
            goal=115,
            parts=dict(cycles),
            **common,
        ),
    ]
