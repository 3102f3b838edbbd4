"""Lays out the flows' memory. A node has one source, one destination and one flag region."""

from random import Random

from openrdma.abi.config import NicConfig
from openrdma_flow.inputs import InputError

from ..cluster import Cluster
from ..cluster.node import Node
from ..world.memory import FRAME, PAGE_SIZES, Span, round_up
from .plan import FlowPlan, Scenario

_QUICK_PAGES = 1024
"""More page entries than this make setting up a noticeable part of a run."""
_CHUNK = 1 << 20

Part = tuple[int, int, int]
"""A flow's number, its offset from a page boundary and its size."""


def allocate(cluster: Cluster, scenario: Scenario) -> list[tuple[Span, Span, Span]]:
    """Each flow's filled source, its destination and its flags."""
    parts: list[tuple[list[Part], list[Part], list[Part]]] = [([], [], []) for _ in cluster.nodes]
    for n, plan in enumerate(scenario.flows):
        flow = plan.settings
        parts[flow.src][0].append((n, flow.src_offset, plan.size))
        parts[flow.dst][1].append((n, flow.dst_offset, plan.destination_size))
        parts[flow.dst][2].append((n, 0, 4 * plan.flags))
    spans: list[dict[int, Span]] = [{}, {}, {}]
    for node, own in zip(cluster.nodes, parts, strict=True):
        total = sum(round_up(offset + size, FRAME) for kind in own for _, offset, size in kind)
        page_size = scenario.document.host.page_size or page_size_for(total, scenario.config)
        for found, of_kind in zip(spans, own, strict=True):
            found |= _pack(node, of_kind, page_size)
    for n, plan in enumerate(scenario.flows):
        _fill(spans[0][n], plan, Random(f"flow {n} {scenario.document.seed}"))
    return [(spans[0][n], spans[1][n], spans[2][n]) for n in range(len(scenario.flows))]


def page_size_for(total: int, config: NicConfig) -> int:
    """The smallest page with which a node's memory takes few page entries."""
    room = min(_QUICK_PAGES, config.pages // 4)
    return next((size for size in PAGE_SIZES if total <= size * room), PAGE_SIZES[-1])


def _pack(node: Node, parts: list[Part], page_size: int) -> dict[int, Span]:
    if not parts:
        return {}
    starts, end = {}, 0
    for flow, offset, size in parts:
        starts[flow] = round_up(end, FRAME) + offset
        end = starts[flow] + size
    first = parts[0][1]
    buffer = node.buffer(end - first, offset=first, page_size=page_size)
    return {flow: Span(buffer, start - first) for flow, start in starts.items()}


def _fill(span: Span, plan: FlowPlan, rng: Random) -> None:
    if plan.file:
        data = plan.file.read_bytes()
        if len(data) != plan.size:
            raise InputError(f"{plan.file}: its size changed while the run was starting")
        span.buffer.write(span.start, data)
        return
    for at in range(0, plan.size, _CHUNK):
        span.buffer.write(span.start + at, rng.randbytes(min(_CHUNK, plan.size - at)))
