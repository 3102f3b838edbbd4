from dataclasses import fields, is_dataclass
from itertools import groupby

import cocotb

from openrdma.abi.config import NicConfig

SMALL = {
    "qps": 16,
    "contexts": 64,
    "regions": 16,
    "pages": 256,
    "tokens": 256,
    "window_packets": 8192,
    "flags": 256,
    "profiles": 4,
    "ev_lists": 2,
}
"""Tables that take few cycles to clear."""

under_stalls = cocotb.parametrize((("idle", "stall"), [(0, 0), (0.5, 0.3), (0.1, 0.8)]))


def small(**changes):
    return NicConfig(**SMALL | changes)


def edgy(rng, bits):
    """A number of this many bits, often at or near an end of its range."""
    near = rng.randrange(4)
    choices = [near, -1 - near, rng.getrandbits(bits), rng.getrandbits(rng.randint(1, bits))]
    return rng.choice(choices) % (1 << bits)


def random_fields(rng, layout):
    return {name: edgy(rng, bits) for name, (_, bits) in layout.spans.items()}


def turns(order):
    """Each run of equal items, as the item and the run's length."""
    return [(item, len(list(run))) for item, run in groupby(order)]


def headers_of(body):
    """Those after BTH that one of the model's bodies has, by name and in their order."""
    found = {field.name: getattr(body, field.name) for field in fields(body)[1:]}
    return {name: header for name, header in found.items() if is_dataclass(header)}
