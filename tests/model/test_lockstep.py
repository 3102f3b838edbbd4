"""Lock step must fire when the NIC under it is wrong in any one way."""

from functools import partial

import pytest

from openrdma.abi import token
from openrdma.abi.records import EVENT, PACKET, AxiId
from openrdma.abi.token import STATUS_LINE
from openrdma_sim.checks.lockstep import LockStep, Mismatch
from openrdma_sim.model import ModelBackend
from openrdma_sim.model.codec import decode, encode
from openrdma_sim.model.commit import Commit
from openrdma_sim.model.headers import Opcode
from openrdma_sim.model.timed.dma import Dma
from tests.model.rig import EVENTS, LOG, STATUS, Rig


class Tampered:
    """Passes one kind of output through `change`, which returns its arguments, or None to drop."""

    def __init__(self, outputs, name, change):
        self.outputs, self.name, self.change = outputs, name, change

    def __getattr__(self, name):
        def call(time, *arguments):
            if arguments := self.change(*arguments) if name == self.name else arguments:
                getattr(self.outputs, name)(time, *arguments)

        return call


def tampered(name, change):
    def make(config, board, outputs):
        return ModelBackend(config, board, [Tampered(each, name, change) for each in outputs])

    return partial(LockStep, make)


def in_frames(opcode, header, field, change):
    def edit(port, frame):
        packet = decode(frame)
        if packet.bth.opcode == opcode:
            target = getattr(packet, header) if header else packet
            setattr(target, field, change(getattr(target, field)))
        return port, encode(packet)

    return tampered("transmit", edit)


def without(opcode):
    return tampered("transmit", lambda *out: None if decode(out[1]).bth.opcode == opcode else out)


def in_records(at, layout, field, change):
    def edit(axi_id, address, data):
        if address == at:
            record = layout.decode(data)
            data = layout.encode(**record | {field: change(record[field])})
        return axi_id, address, data

    return tampered("dma_write", edit)


def in_stores(wanted, change):
    return tampered("dma_write", lambda i, *w: (i, *(change(*w) if i == wanted else w)))


def flip(value):
    return value ^ 1 if isinstance(value, int) else bytes([value[0] ^ 1]) + value[1:]


def exercise(make, finish=True):
    rig = Rig(make)
    rig.lose({2})
    rig.a.ring(token.put_signal(0, 0, 5000))
    rig.run(6)
    rig.a.ring(token.put(0, 0, 2000))
    rig.run(10)
    rig.a.command(**rig.a.log(2))
    rig.run(30)
    if finish:
        rig.backend.finish()
    return rig


def test_a_true_nic_passes_with_every_output_compared():
    rig = exercise(partial(LockStep, ModelBackend))
    assert rig.backend.checked == {
        "frames": len(rig.a.frames + rig.b.frames),
        "writes": len(rig.a.writes + rig.b.writes),
        "counters": 2,
    }


FAULTS = {
    "reth.va": in_frames(Opcode.WRITE_MIDDLE, "reth", "va", flip),
    "payload byte 0": in_frames(Opcode.WRITE_FIRST, "", "payload", flip),
    "bth.ar": in_frames(Opcode.WRITE_LAST, "bth", "ar", lambda _: 0),
    "immdt.immediate": in_frames(Opcode.WRITE_ONLY_IMM, "immdt", "immediate", flip),
    "timestamp": in_frames(Opcode.WRITE_FIRST, "tseth", "tx_timestamp", lambda now: now + 99),
    "EV": in_frames(Opcode.WRITE_FIRST, "udp", "src_port", lambda port: port + 4),
    "seth.sack_bitmap": in_frames(Opcode.SACK, "seth", "sack_bitmap", flip),
    "aeth.msn": in_frames(Opcode.ACK, "aeth", "msn", flip),
    "NAK": in_frames(Opcode.ACK, "aeth", "syndrome", lambda _: 0x63),
    "ACK: the model has owed": without(Opcode.ACK),
    "SACK: the model has owed": without(Opcode.SACK),
    "reads": tampered("dma_read", lambda address, size: (address, size + 64)),
    "payload address": in_stores(AxiId.PAYLOAD, lambda address, data: (address + 1, data)),
    "flag at": in_stores(AxiId.FLAG, lambda address, data: (address, flip(data))),
    "log.offset": in_records(LOG, PACKET, "offset", flip),
    "log.ev": in_records(LOG, PACKET, "ev", flip),
    "log.time": in_records(LOG, PACKET, "time", flip),
    "event.missing": in_records(EVENTS, EVENT, "missing", flip),
    "status.completed": in_records(STATUS, STATUS_LINE, "completed", lambda count: count + 1),
    "final status.consumed": in_records(STATUS, STATUS_LINE, "consumed", lambda _: 0),
    "status.error": in_records(STATUS, STATUS_LINE, "error", flip),
}


@pytest.mark.covers("lock-step")
@pytest.mark.parametrize("field", FAULTS)
def test_tampered_output_is_named(field):
    with pytest.raises(Mismatch, match=field):
        exercise(FAULTS[field])


def test_mismatch_tells_when_where_and_both_values():
    with pytest.raises(Mismatch) as caught:
        exercise(FAULTS["immdt.immediate"])
    mismatch = caught.value
    assert (mismatch.node, mismatch.model, mismatch.nic) == (0, 1, 0)
    assert f"(cycle {mismatch.time // 4000}), node 0" in str(mismatch)


def test_flag_that_does_not_wait_for_its_payload(monkeypatch):
    write = Dma.write

    def hasty(dma, axi_id, address, data, done, *_):
        if getattr(done, "__func__", None) is not Commit.payload_done:
            return write(dma, axi_id, address, data, done)
        write(dma, axi_id, address, data, lambda _: None)
        dma.agenda.at(0, done, False)

    monkeypatch.setattr(Dma, "write", hasty)
    with pytest.raises(Mismatch, match="still waits for memory"):
        exercise(partial(LockStep, ModelBackend))


@pytest.mark.covers("lock-step")
def test_send_past_a_shut_window():
    rig = Rig(partial(LockStep, ModelBackend), cwnd=2000)
    rig.backend.inner.nics[0].node.qp(1).requester.sent_bytes -= 5000
    rig.backend.inner.nics[0].node.qp(1).requester.schedule = lambda *_, **__: True
    rig.a.ring(token.put(0, 0, 2000), token.put(0, 0, 2000))
    with pytest.raises(Mismatch, match="send gate"):
        rig.run(5)


def test_resend_of_a_packet_acknowledged_long_ago():
    rig = exercise(partial(LockStep, ModelBackend), finish=False)
    rig.backend.inner.nics[0].node.qp(1).wants = lambda _: True
    rig.a.command(**rig.a.log(2))
    with pytest.raises(Mismatch, match="no command that asks for it"):
        rig.run(5)


def test_a_new_field_of_a_record_is_compared_without_being_listed(monkeypatch):
    decode = STATUS_LINE.decode
    monkeypatch.setattr(STATUS_LINE, "decode", lambda raw: decode(raw) | {"depth": 1})
    with pytest.raises(Mismatch, match=r"status\.depth"):
        exercise(partial(LockStep, ModelBackend))


@pytest.mark.covers("lock-step")
def test_a_sprayer_that_passes_over_a_good_ev():
    rig = Rig(partial(LockStep, ModelBackend))
    rig.run(15)
    rig.backend.inner.nics[0].sender.egress.sprayer.skipped[0].add(2)
    rig.a.ring(token.put(0, 0, 5000))
    with pytest.raises(Mismatch, match="EV index after 1: the model has 2 before it, the NIC 3"):
        rig.run(5)


@pytest.mark.covers("lock-step")
def test_an_output_that_is_owed_only_since_the_last_moment():
    rig = Rig(without(Opcode.ACK))
    rig.a.ring(token.put(0, 0, 8))
    while not rig.b.frames:
        rig.run(0.5)
    with pytest.raises(Mismatch, match="ACK: the model has owed"):
        rig.backend.finish()
