"""Lock step follows the frames that a NIC has no room for, and fires if the NIC is wrong there."""

from functools import partial

import pytest

from openrdma.abi import token
from openrdma_sim.checks.lockstep import LockStep, Mismatch, Unsupported
from openrdma_sim.model import ModelBackend
from openrdma_sim.model.headers import NackReason, Opcode
from openrdma_sim.model.responder import Response
from openrdma_sim.model.timed.nic import ModelNic
from openrdma_sim.ports import Admission
from tests.model.rig import TOO_LONG, Rig, clean_wire
from tests.model.test_lockstep import in_frames, without

LOCKED = partial(LockStep, ModelBackend)
FOR_THE_HOST = b"\xff" * 60


def put(rig, padding=b""):
    rig.wire = lambda sender, frame: clean_wire(sender, frame if sender else frame + padding)
    rig.a.ring(token.put(0, 0, 8))
    rig.run(25)


def finish(rig):
    rig.run(25)
    rig.backend.finish()


def reporting(rig, change):
    """Node b reports the admissions that `change` lists in place of each true one."""
    receiver = rig.backend.inner.nics[1].receiver
    watcher = receiver.watcher
    receiver.watcher = lambda admission: [watcher(told) for told in change(admission)]
    return rig


def test_a_refused_write_draws_a_nack_only_while_it_is_new():
    rig = Rig(LOCKED)
    put(rig, TOO_LONG)
    write = rig.a.frames[0][2]
    for frame in (write, write + TOO_LONG):
        rig.b.inject(frame)
        rig.run(25)
    assert [packet.bth.opcode for packet in rig.b.packets] == [Opcode.NACK, Opcode.SACK, Opcode.ACK]
    assert rig.b.packets[0].neth.nack_reason == NackReason.NO_PKT_BUFFER
    counted = [rig.b.count(name) for name in ("rx_no_buffer", "rx_packets", "rx_duplicates")]
    assert counted == [2, 1, 0]
    finish(rig)


def test_feedback_needs_no_room():
    rig = Rig(LOCKED)
    rig.wire = lambda sender, frame: clean_wire(sender, frame + TOO_LONG * sender)
    rig.a.ring(token.put(0, 0, 8))
    rig.run(40)
    assert rig.a.status["completed"] == 1
    assert rig.a.count("rx_overruns") == rig.a.count("rx_no_buffer") == 0
    finish(rig)


@pytest.mark.covers("lock-step")
@pytest.mark.parametrize(
    ("make", "found"),
    [
        (without(Opcode.NACK), "NACK: the model has owed"),
        (in_frames(Opcode.NACK, "neth", "nack_reason", lambda _: 1), "neth.nack_reason"),
    ],
)
def test_a_refusal_needs_its_nack(make, found):
    rig = Rig(make)
    with pytest.raises(Mismatch, match=found):
        put(rig, TOO_LONG)
        finish(rig)


@pytest.mark.covers("lock-step")
def test_a_refused_write_may_not_reach_memory():
    rig = Rig(LOCKED)
    responder = rig.backend.inner.nics[1].node.qp(1).responder
    responder.no_buffer = lambda packet: Response(work=responder.arrive(packet).work[:1])
    with pytest.raises(Mismatch, match="payload write: the model has none"):
        put(rig, TOO_LONG)


@pytest.mark.covers("lock-step")
def test_a_buffer_that_stays_full_after_it_has_drained():
    rig = Rig(LOCKED)
    put(rig, TOO_LONG)
    rig.run(15)
    rig.backend.inner.nics[1].dma.buffered = 1 << 20
    with pytest.raises(Mismatch, match="receive buffer: the model has at most 1 frames"):
        put(rig)


@pytest.mark.covers("lock-step")
@pytest.mark.parametrize(
    ("frame", "told", "found"),
    [
        (FOR_THE_HOST, [Admission.OVERRUN], "receive queue"),
        (FOR_THE_HOST + TOO_LONG, [Admission.NO_ROOM], "raw frame without room"),
        (FOR_THE_HOST + TOO_LONG, [Admission.STORED], "raw frame: the model has owed"),
        (FOR_THE_HOST, [], "frames that the ingress did not report"),
        (FOR_THE_HOST, [Admission.STORED] * 2, "frames that only the ingress reported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_admission_is_named(frame, told, found):
    rig = reporting(Rig(LOCKED), lambda _: told)
    rig.b.inject(frame)
    with pytest.raises(Mismatch, match=found):
        finish(rig)


def test_outputs_are_checked_once_the_frames_before_them_are_reported():
    rig, held = Rig(LOCKED), []
    watcher = rig.backend.inner.nics[1].receiver.watcher
    reporting(rig, lambda admission: held.append(admission) or [])
    put(rig, TOO_LONG)
    assert rig.backend.checked["frames"] == len(rig.a.frames) == len(rig.b.frames) == 1
    watcher(*held)
    finish(rig)
    assert rig.backend.checked["frames"] == 2


@pytest.mark.parametrize("counter", ["rx_overruns", "rx_no_buffer"])
def test_overload_is_unsupported_in_a_nic_that_does_not_tell(monkeypatch, counter):
    monkeypatch.delattr(ModelNic, "watch_admissions")
    rig = Rig(LOCKED)
    with pytest.raises(Unsupported, match=f"{counter.upper()}: node 1 counted 1"):
        if counter == "rx_overruns":
            rig.b.inject(FOR_THE_HOST + TOO_LONG)
        else:
            put(rig, TOO_LONG)
        finish(rig)
