"""A card writes to itself through the transceivers of each port. It needs no cable and no GPU."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from ..abi import token
from ..driver.contexts import Binding
from ..driver.nic import Driver
from ..errors import DriverTimeoutError, QpError
from ..gpu import register
from ..paths.entropy import Paths
from .device import Card
from .settings import card_attributes, card_settings
from .status import snapshot

_OWN_ADDRESS = "192.0.2.1"
_SLOT_BYTES = (64 << 10) + 1
"""Odd, so that each put starts at another alignment."""
_LENGTHS = (1, 63, 64, 65, 4095, 4096, 4097, _SLOT_BYTES)
_TIMEOUT_NS = 1_000_000_000
_NEVER = ("control_errors", "dma_errors", "rx_bad_icrc", "rx_bad_frames", "tx_resent")


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


def self_test(card: Card) -> Iterator[Check]:
    """It takes the links down meanwhile."""
    card.set_links(loopback=True)
    try:
        links = card.wait_for_links()
        before = snapshot(card)["counters"]
        with Driver(card, card_settings(_OWN_ADDRESS)) as driver:
            for port in range(card.config.ports):
                if links >> port & 1:
                    yield Check(f"port {port}", *_write(card, driver, port))
                else:
                    yield Check(f"port {port}", False, "no link in loopback")
        grown = [
            f"{name} +{count - before[name]}"
            for name, count in snapshot(card)["counters"].items()
            if name.rpartition(".")[2] in _NEVER and count != before[name]
        ]
        yield Check("counters", not grown, ", ".join(grown) or "no error and no resend")
    finally:
        card.set_links(loopback=False)


def _write(card: Card, driver: Driver, port: int) -> tuple[bool, str]:
    size, pd = len(_LENGTHS) * _SLOT_BYTES, driver.alloc_pd()
    source, target, flag = buffers = [card.allocate(n) for n in (size, size, 4)]
    data = Random(port).randbytes(size)
    source.write(0, data)
    own, remote, flags = regions = [register(driver, pd, buffer) for buffer in buffers]
    attributes = card_attributes(mtu=card.config.mtu)
    sender, receiver = qps = [driver.create_qp(pd, None, attributes) for _ in range(2)]
    sender.connect(receiver.info(), Paths(port_mask=1 << port))
    receiver.connect(sender.info(), Paths(port_mask=1 << port))
    binding = Binding(
        own,
        own.address,
        remote.key,
        remote.address,
        src_stride=_SLOT_BYTES,
        dst_stride=_SLOT_BYTES,
        src_limit=len(_LENGTHS),
        dst_limit=len(_LENGTHS),
        flag_base=flags.address,
        flag_rkey=flags.key,
        flag_limit=1,
    )
    context = driver.create_context(sender, binding)
    driver.flush()
    try:
        puts = [token.put_signal(slot, slot, length) for slot, length in enumerate(_LENGTHS)]
        for work in [sender.post(context, put) for put in puts]:
            work.wait(_TIMEOUT_NS)
        for slot, length in enumerate(_LENGTHS):
            sent = data[slot * _SLOT_BYTES :][:length].ljust(_SLOT_BYTES, b"\0")
            if target.read(slot * _SLOT_BYTES, _SLOT_BYTES) != sent:
                return False, f"a put of {length} bytes arrived wrong"
        if (count := int.from_bytes(flag.read(0, 4), "little")) != len(puts):
            return False, f"the flag is {count}, not {len(puts)}"
        return True, f"{len(puts)} puts of 1 to {max(_LENGTHS)} bytes and their flags arrived"
    except (QpError, DriverTimeoutError) as error:
        return False, str(error)
    finally:
        for qp in qps:
            driver.destroy_qp(qp)
        for region, buffer in zip(regions, buffers, strict=True):
            driver.deregister(region)
            card.free(buffer)
