"""Flag latencies, whose percentiles come from counts and not from a list."""

import math

from hypothesis import given
from hypothesis import strategies as st

from openrdma_sim.workloads.flag_times import FlagTimes, percentiles_us
from openrdma_sim.world.kernel import US


@given(st.lists(st.integers(1, 10**12), min_size=1, max_size=300))
def test_percentiles_are_right_to_three_digits_and_the_longest_is_exact(latencies):
    qps = FlagTimes(), FlagTimes()
    for n, latency in enumerate(latencies):
        qps[n % 2].stored(0, arrival=0)
        qps[n % 2].landed(latency, packet=n)
    found, ranked = percentiles_us(qps), sorted(latencies)
    for name, share in ("median", 0.5), ("p99", 0.99):
        exact = ranked[math.ceil(share * len(ranked)) - 1] / US
        assert 0.99 * exact < found[name] <= exact
    assert found["max"] == ranked[-1] / US


def test_flags_land_in_the_order_of_their_arrival_at_the_doorbell():
    qp, landed = FlagTimes(), []
    qp.watchers.append(lambda *flag: landed.append(flag))
    assert percentiles_us([qp]) is None
    qp.stored(10, arrival=90)
    qp.stored(20, arrival=80)
    qp.landed(200, packet=0)
    qp.landed(300, packet=1)
    qp.landed(400, packet=2)  # A faulty NIC's, which no token asked for.
    assert landed == [(200, 0, 180), (300, 1, 290)]
