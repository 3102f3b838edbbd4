"""Short runs that fail at once when the NIC stalls, and not after the driver's last retry."""

import pytest

from openrdma.verbs import Envelope

from .flows import Flow

PATIENCE_US = 150
"""Several of the driver's timeouts."""


@pytest.mark.parametrize(
    ("loss", "size", "envelopes"), [(0, 9001, [Envelope.IPV4]), (0.08, 40_001, list(Envelope))]
)
def test_an_exchange_never_stalls(network, loss, size, envelopes):
    cluster = network(loss=loss, duplicate=loss / 2, stall=loss)
    flows = [
        Flow(
            cluster,
            size,
            ordered=e == Envelope.IPV6,
            mtu=1024,
            mpr=1,
            paths={"envelope": e, "count": 16},
        )
        for e in envelopes
    ]
    flows += [flow.back(size // 2) for flow in flows]
    cluster.run(*(flow.start(message=4567).thread for flow in flows), patience_us=PATIENCE_US)
    for flow in flows:
        flow.finish()
