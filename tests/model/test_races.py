"""Lock step around the model itself must raise no false alarm, whatever happens under traffic."""

import random
from functools import partial

import pytest

from openrdma.abi import registers as reg
from openrdma.abi import tables as t
from openrdma.abi import token
from openrdma.abi.causes import Cause
from openrdma.abi.records import TAIL_PROBE, PacketKind
from openrdma_sim.checks.lockstep import LockStep
from openrdma_sim.model import ModelBackend
from openrdma_sim.ports import Board
from tests.model.rig import FLAGS, INDEX, PAGES, QPN, US, VA, Rig, bus_address

MESSAGES = 24


def flap_ports(host):
    host.nic.set_port_up(host.rig.now, 0)
    host.rig.run(3)
    host.nic.set_port_up(host.rig.now, 0b11)


def narrow_to_a_dead_port(host):
    """The driver's port mask then grows again, before the next frame shows what was dropped."""
    path = {"peer_qpn": QPN, "peer_mac": 0x11, "peer_ip": 0x11}
    host.table(t.QP_PATH, INDEX, **path, port_mask=0b01)
    host.nic.set_port_up(host.rig.now, 0b10)
    host.rig.run(5)
    host.table(t.QP_PATH, INDEX, **path, port_mask=0b11)


def shrink_event_ring(host):
    host.set(reg.EVENT_BITS, 0)
    host.set(reg.EVENT_BITS, 1)


def deregister(host):
    host.table(t.REGION, INDEX)
    host.table(t.PAGE, 0, more=PAGES - 1)


HARMLESS = {
    "nothing": lambda host: None,
    "flap": flap_ports,
    "health": lambda host: host.table(t.HEALTH, 0, usable=0),
    "events": shrink_event_ring,
    "mask": narrow_to_a_dead_port,
}
FATAL = {
    "stop": lambda host: host.table(t.QP_STOP, INDEX, cause=Cause.STOPPED),
    "destroy": lambda host: host.table(t.QP, INDEX),
    "deregister": deregister,
    "torn": lambda host: host.nic.doorbell(host.rig.now, 0, bytes(4)),
    "flag_error": lambda host: host.bad_addresses.add(bus_address(FLAGS)),
    "read_error": lambda host: host.bad_addresses.add(bus_address(VA + 4096)),
    "write_error": lambda host: host.bad_addresses.add(bus_address(VA + 20_480)),
}


def recover(host):
    """Probes, and resends all that is not acknowledged."""
    acked, sent = host.progress["acked"], host.progress["sent"]
    host.command(kind=PacketKind.PROBE, qp=INDEX, generation=3, value=TAIL_PROBE)
    for ahead in range(1, (sent - acked) % (1 << 24) + 1):
        host.command(**host.log(acked + ahead) | {"force": int(ahead == 1)})


def race(upset, seed, rounds):
    rng = random.Random(seed)
    board, ordered = Board(stall=0.2, seed=seed), seed % 2
    rig = Rig(partial(LockStep, ModelBackend), 2, 0xFFFFF0, 15_000, board=board, ordered=ordered)
    rig.wire = lambda _, frame: [
        (rng.randrange(US, 5 * US), frame) for _ in range(rng.choice([0, 2] + [1] * 8))
    ]
    for host in rig.hosts:
        host.store(VA, rng.randbytes(9000))
        sizes = (rng.randrange(5000) for _ in range(MESSAGES // 2))
        host.ring(*(token.put_signal(rng.randrange(4000), 20_000, size) for size in sizes))
    rig.run(rng.uniform(0.5, 12))
    upset(rig.a)
    for _ in range(rounds):
        rig.run(8)
        if all(host.status["completed"] == MESSAGES for host in rig.hosts):
            break
        for host in rig.hosts:
            recover(host)
    rig.run(40)
    rig.backend.finish()
    return rig


@pytest.mark.parametrize(("seed", "upset"), list(enumerate(HARMLESS)))
def test_traffic_goes_on(seed, upset):
    rig = race(HARMLESS[upset], seed, rounds=200)
    assert rig.a.flag() == rig.b.flag() == MESSAGES // 2


@pytest.mark.parametrize(("seed", "upset"), list(enumerate(FATAL)))
def test_traffic_stops(seed, upset):
    rig = race(FATAL[upset], seed, rounds=6)
    assert bool(rig.a.status["error"]) == (upset != "destroy")
    assert rig.a.status["completed"] < MESSAGES


def test_a_qp_is_reused_with_its_old_packets_on_the_wire():
    rig = Rig(partial(LockStep, ModelBackend))
    rig.wire = lambda _, frame: [(2 * US, frame), (20 * US, frame), (30 * US, frame)]
    rig.a.ring(token.put(0, 0, 100_000))
    rig.run(5)
    for host in rig.hosts:
        host.table(t.QP, INDEX)
        host.set(reg.FENCE, 1)
    while rig.a.get(reg.FENCE) or rig.b.get(reg.FENCE):
        pass
    for host in rig.hosts:
        host.set_up(5000, 200_000, t.Envelope.IPV4, {"generation": 4})
    rig.settle()
    rig.a.ring(token.put_signal(0, 0, 3000))
    rig.run(90)
    assert (rig.b.flag(), rig.b.count("rx_duplicates") > 100) == (1, True)
    rig.backend.finish()


def test_holes_are_not_taken_for_those_of_a_tail_probe_whose_events_were_dropped():
    rig = Rig(partial(LockStep, ModelBackend))
    host, probe = rig.a, {"kind": PacketKind.PROBE, "qp": INDEX, "generation": 3}
    host.set(reg.EVENT_BITS, 0)
    for _ in range(2):
        host.ring(*[token.put(0, 0, 8)] * 32)
    rig.run(15)
    host.command(**probe, value=TAIL_PROBE)
    rig.run(15)
    host.set(reg.EVENT_BITS, 8)
    rig.lose({65})
    host.ring(*[token.put(0, 0, 8)] * 4)
    rig.run(15)
    host.command(**probe, value=TAIL_PROBE | 1)
    rig.run(15)
    assert (host.events[0]["psn"], host.events[0]["missing"]) == (64, 0b10)
    rig.backend.finish()
