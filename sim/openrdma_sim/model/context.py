"""How a context turns a token into messages, and a packet's record into its addresses."""

from dataclasses import dataclass, replace
from typing import Self

from openrdma.abi.records import PACKET, PacketKind
from openrdma.abi.token import MAX_INDICES, Op

from .doorbell import Ring, flag_index, has_immediate, parse_token, put_bytes
from .headers import Opcode, Reth
from .serial import MASK_32, MASK_64
from .tables import Entry

FLAG_BYTES = 4
OFFSET_UNIT = 256
# Python 3.11 looks an enum's member up slowly, and these are tested many times for each packet.
_PUT, _SIGNAL, _RAW = PacketKind.PUT, PacketKind.SIGNAL, PacketKind.RAW


@dataclass(slots=True)
class Descriptor:
    """Enough to build one packet: the fields of `abi.records.PACKET`."""

    kind: int
    context: int = 0
    source: int = 0
    destination: int = 0
    value: int = 0
    offset: int = 0
    psn: int = 0
    msn: int = 0
    rqmsn: int = 0
    qp: int = 0
    generation: int = 0
    resent: int = 0
    force: int = 0
    pinned: int = 0
    logged: int = 0
    ev: int = 0
    time: int = 0
    plain: int = 0
    with_immediate: int = 0

    @classmethod
    def from_command(cls, word: int) -> Self:
        command = cls(**PACKET.unpack(word))
        return replace(command, resent=int(command.is_write))

    @property
    def is_write(self) -> bool:
        return self.kind in (_PUT, _SIGNAL)

    @property
    def takes_rqmsn(self) -> bool:
        """Its message is a WriteIMM, each packet of which carries the RQMSN (MRC 6.2.2.4)."""
        return not self.plain if self.kind == _SIGNAL else bool(self.with_immediate)

    def immediate(self, mtu: int) -> int | None:
        """Its ImmDt, which only the last packet of a WriteIMM has (MRC Table 6-2)."""
        if not (self.takes_rqmsn and self.ends_message(mtu)):
            return None
        if self.kind == _SIGNAL:
            return self.value
        return self.source * MAX_INDICES + self.destination & MASK_32

    @property
    def inline_payload(self) -> bytes:
        """Payload that is not fetched: the value of a portable flag."""
        is_portable = self.plain and self.kind == _SIGNAL
        return self.value.to_bytes(FLAG_BYTES, "little") if is_portable else b""

    def log_record(self, ev: int, time: int) -> bytes:
        # fmt: off
        return PACKET.encode(
            kind=self.kind, context=self.context, source=self.source, destination=self.destination,
            value=self.value, offset=self.offset, psn=self.psn, msn=self.msn, rqmsn=self.rqmsn,
            qp=self.qp, generation=self.generation, resent=self.resent, plain=self.plain,
            with_immediate=self.with_immediate, logged=1, ev=ev, time=time & MASK_32,
        )
        # fmt: on

    def payload_bytes(self, mtu: int) -> int:
        """Those that are fetched."""
        if self.kind == _PUT:
            left = self.value - OFFSET_UNIT * self.offset
            return mtu if left >= mtu else max(0, left)
        return self.value if self.kind == _RAW else 0

    def ends_message(self, mtu: int) -> bool:
        return self.kind != _PUT or OFFSET_UNIT * self.offset + mtu >= self.value


def messages(ring: Ring, context: Entry) -> list[Descriptor]:
    """The first packet of each message of a good token. A PUT_SIGNAL adds to `context.count`."""
    token = parse_token(ring.token)
    flag = flag_index(token, context)
    if token.op == Op.SIGNAL:
        return [Descriptor(_SIGNAL, ring.context, 0, flag, token.value)]
    length = put_bytes(token, context)
    put = Descriptor(_PUT, ring.context, token.source, token.destination, length)
    put.with_immediate = int(has_immediate(token, context))
    if token.op == Op.PUT:
        return [put]
    context.count = context.count + 1 & MASK_32
    return [put, Descriptor(_SIGNAL, ring.context, 0, flag, context.count)]


def source_address(descriptor: Descriptor, context: Entry) -> int:
    """The virtual address of the message's first byte."""
    return context.src_base + descriptor.source * context.src_stride & MASK_64


def write_reth(descriptor: Descriptor, context: Entry) -> Reth:
    if descriptor.kind == _SIGNAL:
        va = context.flag_base + FLAG_BYTES * descriptor.destination
        return Reth(va & MASK_64, context.flag_rkey, len(descriptor.inline_payload))
    va = context.dst_base + descriptor.destination * context.dst_stride
    return Reth(va + OFFSET_UNIT * descriptor.offset & MASK_64, context.rkey, descriptor.value)


def write_opcode(descriptor: Descriptor, mtu: int) -> Opcode:
    if descriptor.immediate(mtu) is not None:
        return Opcode.WRITE_LAST_IMM if descriptor.offset else Opcode.WRITE_ONLY_IMM
    if descriptor.ends_message(mtu):
        return Opcode.WRITE_LAST if descriptor.offset else Opcode.WRITE_ONLY
    return Opcode.WRITE_MIDDLE if descriptor.offset else Opcode.WRITE_FIRST
