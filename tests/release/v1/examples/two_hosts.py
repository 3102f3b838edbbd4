"""Two hosts with a card each write a buffer to each other. It needs no GPU.

On the first:   python two_hosts.py 0 first-host:7471 10.0.0.1
On the second:  python two_hosts.py 1 first-host:7471 10.0.0.2
"""

import argparse
import hashlib
import os
import sys

from openrdma.card import Card, Exchange, Service, card_attributes, card_settings
from openrdma.gpu import register
from openrdma.verbs import DriverError, PeerInfo

TIMEOUT_NS = 10_000_000_000


def write_to_each_other(card, service, exchange, size):
    """Returns whether the peer's bytes arrived."""
    source, target, data = card.allocate(size), card.allocate(size), os.urandom(size)
    source.write(0, data)
    with service.driver() as driver:
        pd = driver.alloc_pd()
        own, inbox = register(driver, pd, source), register(driver, pd, target)
        qp = driver.create_qp(pd, None, card_attributes(mtu=card.config.mtu))
        offer = {"qp": qp.info().to_dict(), "key": inbox.key, "address": inbox.address}

    # Recovery runs whenever the driver is not lent out, so never wait for the peer with it.
    peer = exchange.swap(offer)
    with service.driver() as driver:
        qp.connect(PeerInfo.from_dict(peer["qp"]))
        driver.flush()
    exchange.swap("connected")

    with service.driver():
        qp.write(own, own.address, size, peer["key"], peer["address"]).wait(TIMEOUT_NS)
        print(f"wrote {size} bytes, with {qp.stats.resends} resends")
    digest = exchange.swap(hashlib.sha256(data).hexdigest())
    return hashlib.sha256(target.read(0, size)).hexdigest() == digest


def main(arguments=None, linux=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rank", type=int, choices=[0, 1])
    parser.add_argument("meeting", help="HOST:PORT, where rank 0 listens")
    parser.add_argument("ipv4", help="an address for this card")
    parser.add_argument("--device", help="the card's PCI address")
    parser.add_argument("--bytes", type=int, default=16 << 20, help="the same on both hosts")
    options = parser.parse_args(arguments)
    try:
        settings = card_settings(options.ipv4)
        with Card(options.device, linux) as card:
            if not card.wait_for_links():
                raise DriverError("no port has a link")
            with (
                Exchange(options.meeting, listen=options.rank == 0) as exchange,
                Service(card, settings) as service,
            ):
                if exchange.swap(options.bytes) != options.bytes:
                    raise DriverError("the two hosts must be given the same --bytes")
                arrived = write_to_each_other(card, service, exchange, options.bytes)
    except DriverError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print("the peer's bytes arrived" if arrived else "FAILED: the peer's bytes are wrong")
    return 0 if arrived else 1


if __name__ == "__main__":
    sys.exit(main())
