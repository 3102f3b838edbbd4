"""What a NIC drops is a loss in the results, as what the fabric drops is."""

from types import SimpleNamespace

import pytest

from openrdma_sim.scenario.overruns import overruns


def flow(src, dst, duplicates=0):
    return SimpleNamespace(src=src, dst=dst, window=SimpleNamespace(duplicates=duplicates))


@pytest.mark.parametrize(
    ("flows", "refused", "dropped", "shares"),
    [
        ([flow(1, 0, 7), flow(2, 0, 3), flow(0, 1, 9)], [0, 0, 0], [10, 0, 0], [7, 3, 0]),
        ([flow(1, 0, 7), flow(2, 0, 3)], [5, 0], [5, 0, 0], [2, 3]),
        ([flow(1, 0, 1), flow(1, 0, 1), flow(1, 0, 1)], [0, 0, 0], [4, 0], [1, 1, 2]),
        ([flow(0, 1, 4), flow(0, 1), flow(2, 1)], [0, 0, 0], [6, 0, 0], [3, 3, 0]),
    ],
    ids=["by repeats", "less refusals", "whole shares", "replies at a sender"],
)
def test_every_overrun_is_some_flows_loss(flows, refused, dropped, shares):
    assert overruns(flows, refused, [{"rx_overruns": count} for count in dropped]) == shares
