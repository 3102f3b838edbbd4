"""Every counter of the ABI is kept by the model back end and checked by lock step."""

from functools import cache, partial

import pytest

from openrdma.abi import registers as reg
from openrdma.abi import tables as t
from openrdma.abi import token
from openrdma.abi.causes import Cause
from openrdma.abi.records import PacketKind
from openrdma_sim.checks.lockstep import LockStep, Mismatch, monitor
from openrdma_sim.checks.lockstep.counters import check_counters
from openrdma_sim.model import ModelBackend, registers
from openrdma_sim.model.codec import decode, encode
from openrdma_sim.model.envelope import CE
from tests.model.rig import INDEX, QPN, TOO_LONG, VA, Rig, bus_address, clean_wire

LOCKED = partial(LockStep, ModelBackend)
PROBE = {"kind": PacketKind.PROBE, "qp": INDEX, "generation": 3}


def send_through(rig, change):
    """One put, whose frame `change` replaces."""
    rig.wire = lambda sender, frame: clean_wire(sender, frame if sender else change(frame))
    rig.a.ring(token.put(0, 0, 100))
    rig.run(8)
    rig.wire = clean_wire


def edited(frame, header, **fields):
    packet = decode(frame)
    for name, value in fields.items():
        setattr(getattr(packet, header), name, value)
    return encode(packet)


def trimmed(frame):
    return frame[:15] + bytes([reg.DSCP_TRIMMED.reset << 2]) + frame[16:62]


def lose_and_repair(rig):
    send_through(rig, lambda frame: edited(frame, "ip", ecn=CE))
    send_through(rig, trimmed)
    for _ in range(2):
        rig.a.command(**rig.a.log(1))
        rig.run(8)
    rig.a.ring(token.signal(0, 1))
    rig.a.command(**PROBE)
    rig.run(12)


def receive_wrong_frames(rig):
    write, ack = rig.a.frames[0][2], next(encode(p) for p in rig.b.packets if p.aeth)
    wrong = [edited(write, "bth", psn=600), edited(write, "bth", dqp=QPN + 1), write[:-1] + b"?"]
    for frame in (write, *wrong):
        rig.b.inject(frame)
    rig.b.inject(write, bad=True)
    rig.a.inject(ack)
    rig.run(8)


def overfill_the_rings(rig):
    rig.a.store(VA + 8192, b"\xff" * 60)
    rig.a.set(reg.EVENT_BITS, 0)
    rig.a.command(**PROBE)
    for _ in range(3):
        rig.a.command(kind=PacketKind.RAW, source=8192, value=60)
    rig.a.ring(token.put(0, 0, 8), context=9)
    rig.run(10)


def lose_the_link(rig):
    """Raw frames that are fetched one at a time hold up the commands behind them."""
    rig.a.nic.set_port_up(rig.now, 0)
    rig.a.set(reg.FETCH_LIMIT, 1)
    for _ in range(16):
        rig.a.command(kind=PacketKind.RAW, source=8192, value=60)
    rig.a.command(**PROBE | {"generation": 0})
    for _ in range(reg.COMMAND_QUEUE + 16):
        rig.a.nic.write_register(rig.now, reg.COMMAND.offset + 4 * reg.COMMAND.words - 4, 0)
        rig.pending[rig.a] += 1
    rig.run(40)
    rig.a.nic.set_port_up(rig.now, 1)


def fail_a_write_and_a_token(rig):
    rig.b.bad_addresses.add(bus_address(VA))
    for _ in range(3):
        rig.a.ring(token.put(0, 0, 8))
        rig.run(5)
    rig.run(10)
    rig.a.ring(0)
    rig.run(1)


def find_no_room(rig):
    """A write is refused, and a foreign frame is dropped."""
    for frame in (rig.a.frames[0][2], b"\xff" * 60):
        rig.b.inject(frame + TOO_LONG)
    rig.run(20)


@pytest.mark.covers("lock-step")
def test_every_counter_moves_on_the_model_and_lock_step_agrees():
    """A new counter needs a step here that moves it."""
    rig = Rig(LOCKED)
    steps = lose_and_repair, receive_wrong_frames, find_no_room, overfill_the_rings, lose_the_link
    for step in (*steps, fail_a_write_and_a_token):
        step(rig)
    assert [name for name in reg.COUNTERS if not any(it.count(name) for it in rig.hosts)] == []
    rig.backend.finish()
    assert rig.backend.checked["counters"] == 2


def destroy_another_qp(rig):
    for state in (t.QpState.INIT, t.QpState.RESET):
        rig.a.table(t.QP, INDEX + 1, state=state)


def turn_events_off(rig):
    rig.a.set(reg.EVENT_BITS, 0)


@cache
def finished_run(*steps):
    """The shadow of node a, and its true counters."""
    rig = Rig(LOCKED)
    for step in (*steps, lose_and_repair):
        step(rig)
    rig.backend.finish()
    return rig.backend.nics[0].shadow, rig.backend.inner.nics[0].node.counters


def check_with(errors, *steps):
    shadow, counts = finished_run(*steps)
    check_counters(shadow, {name: counts[name] + errors.get(name, 0) for name in reg.COUNTERS})


@pytest.mark.covers("lock-step")
@pytest.mark.parametrize("steps", [(), (destroy_another_qp,)], ids=["no QP ends", "a QP ends"])
@pytest.mark.parametrize("name", reg.COUNTERS)
def test_a_counter_that_is_one_too_high(name, steps):
    with pytest.raises(Mismatch, match=f"counter {name}:"):
        check_with({name: 1}, *steps)


@pytest.mark.parametrize("name", reg.COUNTERS)
def test_a_counter_that_is_too_low(name):
    # The run has two skips, and a NIC may drop the second.
    error = -2 if name == "ev_skips" else -1
    with pytest.raises(Mismatch, match="counter"):
        check_with({name: error}, turn_events_off)


@pytest.mark.parametrize(
    "errors",
    [{"tx_no_port": 1, "tx_sacks": 1}, {"commands_dropped": 1, "commands_cancelled": -1}],
    ids=["no port while all were up", "dropped while the queue had room"],
)
def test_two_wrong_counters_whose_sum_is_right(errors):
    with pytest.raises(Mismatch, match=f"counter {next(iter(errors))}"):
        check_with(errors)


def test_feedback_to_a_stopped_qp_is_stale():
    rig = Rig(LOCKED)
    rig.wire = lambda sender, frame: [] if sender else clean_wire(sender, frame)
    rig.a.ring(token.put(0, 0, 8))
    rig.run(10)
    rig.a.table(t.QP_STOP, INDEX, cause=Cause.STOPPED)
    rig.settle()
    for _, _, frame in rig.b.frames:
        rig.a.inject(frame)
    rig.run(5)
    assert (rig.a.count("rx_stale_feedback"), rig.a.status["completed"]) == (2, 0)
    rig.backend.finish()


def declare(monkeypatch, name):
    """A read-only register, as if it had been in the ABI when the model was imported."""
    register = reg.Register(name, 0x7FC, "ro", "")
    monkeypatch.setattr(reg, "REGISTERS", [*reg.REGISTERS, register])
    monkeypatch.setitem(registers._WORDS, register.offset, (register, 0))
    return register


@pytest.fixture
def new_counter(monkeypatch):
    register = declare(monkeypatch, "COUNT_RX_NEW")
    monkeypatch.setitem(reg.COUNTERS, "rx_new", register)
    monkeypatch.setitem(registers._COUNTER_NAMES, register, "rx_new")
    monkeypatch.setattr(monitor, "_TIMED", monitor._TIMED | {register})
    return "rx_new"


def test_a_new_counter_is_checked_without_being_listed(new_counter):
    rig = Rig(LOCKED)
    for nic, count in zip(rig.backend.inner.nics, (0, 1), strict=True):
        nic.node.counters[new_counter] = count
    with pytest.raises(Mismatch, match="node 1, counter rx_new: the model has 0, the NIC 1"):
        rig.backend.finish()


def test_a_new_counter_does_not_read_0_on_the_model(new_counter):
    with pytest.raises(NotImplementedError, match=new_counter):
        Rig().a.count(new_counter)


def test_a_new_read_only_register_does_not_read_0_on_the_model(monkeypatch):
    register = declare(monkeypatch, "TEMPERATURE")
    with pytest.raises(NotImplementedError, match="TEMPERATURE"):
        Rig().a.get(register)
