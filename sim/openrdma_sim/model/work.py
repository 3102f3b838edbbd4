"""What accepting a packet leaves for the commit stage to do, in order."""

from dataclasses import dataclass

from openrdma.abi.causes import Cause

from .framer import Body
from .headers import Aeth, Bth, Opcode, Syndrome
from .serial import PSN_MASK
from .translation import Span


@dataclass(slots=True)
class Place:
    """One burst of payload. It is written at once."""

    span: Span
    data: bytes


@dataclass(slots=True)
class Flag:
    """A store that vouches for all payload before it."""

    span: Span
    data: bytes


@dataclass(slots=True)
class Completion:
    """As a Flag, but an entry of its QP's completion ring."""

    immediate: int
    length: int


@dataclass(slots=True)
class Ack:
    """A transport ACK or NAK. It vouches for all payload and flags before it."""

    psn: int
    msn: int
    syndrome: int = Syndrome.ACK

    def body(self) -> Body:
        aeth = Aeth(self.syndrome, self.msn & PSN_MASK)
        return Body(Bth(Opcode.ACK, psn=self.psn & PSN_MASK), aeth=aeth)


Store = Place | Flag | Completion
Work = Store | Ack

_SYNDROMES = {
    Cause.INVALID_REQUEST: Syndrome.INVALID_REQUEST,
    Cause.ACCESS_VIOLATION: Syndrome.REMOTE_ACCESS,
}


def nak_syndrome(cause: Cause) -> Syndrome:
    return _SYNDROMES.get(cause, Syndrome.REMOTE_OPERATION)


def place(spans: list[Span], payload: bytes) -> list[Place]:
    pieces, at = [], 0
    for span in spans:
        pieces.append(Place(span, payload[at : at + span.size]))
        at += span.size
    return pieces
