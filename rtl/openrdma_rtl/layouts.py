"""What travels between blocks. Indices have the ABI's widths; synthesis drops the unused bits."""

from amaranth.lib import data, enum

from openrdma.abi import records, tables, wire
from openrdma.abi.layout import Header
from openrdma.abi.registers import COUNTERS, Register

from .lib.bits import extend, struct

QP = 16
SIZE = 13
"""Bytes of payload, up to the largest MTU."""
BUFFER_ADDRESS = 20
FLAG_BYTES = 4
BACKLOG = 512
"""Entries of a queue that absorbs bursts: one block RAM deep."""
BODY_BYTES = wire.SETH.size + wire.CC_STATE.size
"""The longest run of headers after the BTH."""


def settings(*registers: Register) -> data.StructLayout:
    """The registers that a block reads."""
    return data.StructLayout({register.name.lower(): register.bits for register in registers})


def counts(*names: str) -> data.StructLayout:
    """A pulse for each counter that a block advances."""
    assert set(names) <= COUNTERS.keys()
    return data.StructLayout(dict.fromkeys(names, 1))


def header_words(*headers: Header) -> int:
    return sum(header.size for header in headers) // 4


def _fields(layout: tables.Layout, *skip: str) -> dict[str, int]:
    return {name: bits for name, (_, bits) in layout.spans.items() if name not in skip}


FAULT = struct(qp=QP, cause=5)
QP_ERROR = struct(cause=5, stopped=1, write_failed=1)

RING = struct(context=16, token=64, torn=1)
"""A store to the doorbell."""

QUEUED = struct(op=2, context=16, source=20, destination=20, value=32)
"""A token in its queue. A put's `value` is its bytes less one, with the two bits below."""
ONE_PACKET = 31
EMPTY = 30
"""Counts only together with ONE_PACKET."""

QUEUE_HEAD = struct(head=16, refused=3)
QUEUE_TAIL = struct(tail=16, consumed=32, sent_words=30)
SENT = struct(sent=24)
ACKED = struct(acked=24, cack=24, completed=32, rcvd_bytes=24, peer_mpr=6)
CWND = struct(cwnd=24)

COMMAND = struct(**_fields(records.PACKET, "logged", "time"))
PACKET = extend(COMMAND, ar=1, counted=1, reserved_beats=8)
"""A scheduled packet. `counted` is the signal of a PUT_SIGNAL, whose value the context has."""

ACCESS = struct(key=32, pd=16, any_pd=1, va=64, extent=32)
"""Bytes `va` to `va + extent` of a region."""

LOCATION = struct(page=24, page_size=4, offset=21, tag=16)
"""Checked memory, not yet translated, so that it fails if its page has gone meanwhile."""

WORK = struct(packet=PACKET, opcode=8, size=SIZE, remote_va=64, rkey=32, unbound=1)
"""A packet with its work request rebuilt. `unbound`: its context is no longer this QP's."""

FETCHED = struct(work=WORK, start=BUFFER_ADDRESS, cause=5)

REPLY = struct(qp=QP, opcode=8, psn=24, rtx=1, body=8 * BODY_BYTES, udp_length=16)
"""A SACK or NACK. `body` is in lane order. A NACK has its trigger's UDP length."""

ACK = struct(qp=QP, psn=24, msn=24, syndrome=8)

OUTGOING = struct(
    packet=PACKET,
    opcode=8,
    body=8 * BODY_BYTES,
    body_words=4,
    size=SIZE,
    start=BUFFER_ADDRESS,
    udp_length=16,
    reply=1,
    raw=1,
    cancelled=1,
)
"""Any frame to send. A cancelled one only gives its part of the payload buffer back."""

ROUTE = struct(port=3, ev=8, entropy=32, segments=128, no_port=1)
SKIP = struct(qp=QP, entropy=32)


class ArrivalKind(enum.Enum, shape=3):  # type: ignore[call-arg]
    DISCARD = 0
    WRITE = 1
    TRIMMED = 2
    PROBE = 3
    RAW = 4


_REQUEST = {
    "kind": ArrivalKind,
    "qp": QP,
    "psn": 24,
    "ar": 1,
    "rtx": 1,
    "ce": 1,
    "last_hop": 1,
    "entropy": 32,
    "timestamp": 16,
    "rqmsn": 16,
    "dmalen": 32,
    "immediate": 32,
    "udp_length": 16,
    "size": SIZE,
    "start": BUFFER_ADDRESS,
    "release": BUFFER_ADDRESS,
}
REQUEST = struct(**_REQUEST, opcode=8, va=64, rkey=32, oversize=1, port=3)
"""A frame for the responder. A probe's ID is in `rqmsn`. `release` is its end in the RX buffer."""

ARRIVAL = struct(
    **_REQUEST, last=1, has_immediate=1, flag=1, invalid=1, denied=1, location=LOCATION
)
"""A request with the verdicts that do not depend on its PSN."""


class ActionKind(enum.Enum, shape=3):  # type: ignore[call-arg]
    NONE = 0
    WRITE = 1
    PARK = 2
    UNPARK = 3
    FLAG = 4
    COMPLETION = 5
    ACK = 6


COMMITMENT = struct(
    kind=ActionKind,
    qp=QP,
    raw=1,
    generation=8,
    value=32,
    length=32,
    sequence=32,
    psn=24,
    msn=24,
    syndrome=8,
)
"""What is left to do once earlier writes have landed. A raw frame belongs to no QP."""

ACTION = struct(
    then=COMMITMENT,
    location=LOCATION,
    size=SIZE,
    start=28,
    releases=1,
    release=BUFFER_ADDRESS,
    ordered=1,
    pooled=1,
    page=13,
    pages=7,
)
"""The reorder window's decisions, in the order in which they must take effect."""

PLACED = struct(then=COMMITMENT, address=64, issued=1, page_gone=1, last=1)

STORE = struct(address=64, data=256, size_bits=3)
"""A write of 1 << size_bits aligned bytes, which `data` repeats."""

FEEDBACK = struct(
    opcode=8,
    qp=QP,
    psn=24,
    rtx=1,
    code=8,
    msn=24,
    m=2,
    pr=1,
    ack_psn_offset=16,
    sack_offset=16,
    sack_bitmap=64,
    entropy=32,
    timestamp=16,
    mpr=8,
    rcvd_bytes=24,
    rcv_cwnd_pen=7,
    udp_length=16,
)
"""An ACK, SACK or NACK. `code` is the syndrome or the reason."""

SAMPLE = struct(
    qp=QP, trimmed=1, resent=1, marked=1, timestamp=16, rcvd_bytes=24, rcv_cwnd_pen=7, udp_length=16
)
"""What congestion control learns from a SACK, a trim NACK or an unforced resend."""

EVENT = struct(**_fields(records.EVENT, "time", "sequence"))
