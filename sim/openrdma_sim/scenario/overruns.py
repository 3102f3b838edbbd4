"""Shares a NIC's receive overruns out among the flows, whose losses they are."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ..workloads.transfer import Transfer


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Whole shares that add up to `total`. The weights may not all be 0."""
    bounds = [total * reached // sum(weights) for reached in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(bounds)]


def overruns(
    flows: Sequence[Transfer], refused: Sequence[int], counters: Sequence[dict[str, int]]
) -> list[int]:
    """Each flow's share of the nodes' `rx_overruns`, which a NIC does not count by QP.

    An overrun write must come again, so the shares follow the writes that came again without
    having been refused. Where none did, the NIC dropped replies or probes, and all its flows share.
    """
    shares = [0] * len(flows)
    for node, own in enumerate(counters):
        if not own.get("rx_overruns"):
            continue
        weights = [
            max(0, flow.window.duplicates - nacks) * (flow.dst == node)
            for flow, nacks in zip(flows, refused, strict=True)
        ]
        if not any(weights):
            weights = [int(node in (flow.src, flow.dst)) for flow in flows]
        if any(weights):
            for n, share in enumerate(apportion(own["rx_overruns"], weights)):
                shares[n] += share
    return shares
