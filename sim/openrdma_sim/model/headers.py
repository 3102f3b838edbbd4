"""The headers of OCP MRC 1.0 from BTH on. Reserved bits are sent as 0 and ignored."""

from dataclasses import dataclass
from enum import IntEnum
from struct import Struct
from typing import ClassVar, Self


class Opcode(IntEnum):
    WRITE_FIRST = 0xC6
    WRITE_MIDDLE = 0xC7
    WRITE_LAST = 0xC8
    WRITE_LAST_IMM = 0xC9
    WRITE_ONLY = 0xCA
    WRITE_ONLY_IMM = 0xCB
    ACK = 0xD1
    ENDPOINT_REQUEST = 0xD8
    ENDPOINT_RESPONSE = 0xD9
    SACK = 0xDC
    NACK = 0xDD
    PROBE = 0xDE


WRITES = frozenset(range(Opcode.WRITE_FIRST, Opcode.WRITE_ONLY_IMM + 1))
IMMEDIATES = frozenset({Opcode.WRITE_LAST_IMM, Opcode.WRITE_ONLY_IMM})
FEEDBACK = frozenset({Opcode.ACK, Opcode.SACK, Opcode.NACK})
RELIABILITY = frozenset({Opcode.SACK, Opcode.NACK, Opcode.PROBE})
ENDPOINT = frozenset({Opcode.ENDPOINT_REQUEST, Opcode.ENDPOINT_RESPONSE})


class Syndrome(IntEnum):
    ACK = 0x1F
    INVALID_REQUEST = 0x61
    REMOTE_ACCESS = 0x62
    REMOTE_OPERATION = 0x63


class NackReason(IntEnum):
    TRIMMED = 0x01
    TRIMMED_LASTHOP = 0x02
    NO_BITMAP = 0x06
    NO_PKT_BUFFER = 0x07
    NO_RESOURCE = 0x0A
    PSN_OOR_WINDOW = 0x0B
    UNEXP_EVENT = 0x19


FTYPE_TIMESTAMP = 1
_LOW_24 = 0xFFFFFF


@dataclass(slots=True)
class Bth:
    opcode: int
    dqp: int = 0
    psn: int = 0
    p_key: int = 0xFFFF
    ar: int = 0
    rtx: int = 0
    ts: int = 0
    pad: int = 0
    se: int = 0
    migreq: int = 0
    version: int = 0
    byte4: int = 0
    WIRE: ClassVar = Struct(">BBHII")

    def pack(self) -> bytes:
        return self.WIRE.pack(
            self.opcode,
            self.se << 7 | self.migreq << 6 | self.pad << 4 | self.version,
            self.p_key,
            self.byte4 << 24 | self.dqp,
            self.ar << 31 | self.rtx << 29 | self.ts << 28 | self.psn,
        )

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        opcode, bits, p_key, qp, word = cls.WIRE.unpack_from(frame, at)
        ar, rtx, ts = word >> 31, word >> 29 & 1, word >> 28 & 1
        pad, se, migreq, version = bits >> 4 & 3, bits >> 7, bits >> 6 & 1, bits & 15
        dqp, psn = qp & _LOW_24, word & _LOW_24
        return cls(opcode, dqp, psn, p_key, ar, rtx, ts, pad, se, migreq, version, qp >> 24)


@dataclass(slots=True)
class Meth:
    rqmsn: int = 0
    msn: int = 0
    WIRE: ClassVar = Struct(">HH")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.rqmsn, self.msn)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        rqmsn, msn = cls.WIRE.unpack_from(frame, at)
        return cls(rqmsn, msn)


@dataclass(slots=True)
class Tseth:
    tx_timestamp: int = 0
    tsr: int = 0
    ftype: int = 1
    WIRE: ClassVar = Struct(">HBB")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.tx_timestamp, self.tsr << 7, self.ftype)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        timestamp, tsr, ftype = cls.WIRE.unpack_from(frame, at)
        return cls(timestamp, tsr >> 7, ftype & 15)


@dataclass(slots=True)
class Reth:
    va: int = 0
    r_key: int = 0
    dmalen: int = 0
    WIRE: ClassVar = Struct(">QII")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.va, self.r_key, self.dmalen)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        va, r_key, dmalen = cls.WIRE.unpack_from(frame, at)
        return cls(va, r_key, dmalen)


@dataclass(slots=True)
class ImmDt:
    immediate: int = 0
    WIRE: ClassVar = Struct(">I")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.immediate)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        (immediate,) = cls.WIRE.unpack_from(frame, at)
        return cls(immediate)


@dataclass(slots=True)
class Aeth:
    syndrome: int = Syndrome.ACK
    msn: int = 0
    WIRE: ClassVar = Struct(">I")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.syndrome << 24 | self.msn)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        (word,) = cls.WIRE.unpack_from(frame, at)
        return cls(word >> 24, word & _LOW_24)


@dataclass(slots=True)
class Seth:
    m: int = 0
    pr: int = 0
    ack_psn_offset: int = 0
    """Signed. With `pr`, its 16 bits are the probe's ID."""
    entropy: int = 0
    spdcid: int = 0
    dpdcid: int = 0
    cack_psn: int = 0
    cc_type: int = 0
    cc_fl: int = 0
    mpr: int = 0
    sack_offset: int = 0
    sack_bitmap: int = 0
    WIRE: ClassVar = Struct(">xBhIHHIBBhQ")

    def pack(self) -> bytes:
        bits, cc = self.m << 5 | self.pr << 1, self.cc_type << 4 | self.cc_fl
        offset, ev, src, dst = self.ack_psn_offset, self.entropy, self.spdcid, self.dpdcid
        base, bitmap = self.sack_offset, self.sack_bitmap
        return self.WIRE.pack(bits, offset, ev, src, dst, self.cack_psn, cc, self.mpr, base, bitmap)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        bits, offset, ev, src, dst, cack, cc, mpr, base, bitmap = cls.WIRE.unpack_from(frame, at)
        m, pr, cack = bits >> 5 & 3, bits >> 1 & 1, cack & _LOW_24
        return cls(m, pr, offset, ev, src, dst, cack, cc >> 4, cc & 15, mpr, base, bitmap)


@dataclass(slots=True)
class CcState:
    tx_timestamp: int = 0
    ooo_count: int = 0
    restore_cwnd: int = 0
    rcv_cwnd_pen: int = 0
    rcvd_bytes: int = 0
    WIRE: ClassVar = Struct(">HHI")

    def pack(self) -> bytes:
        word = self.restore_cwnd << 31 | self.rcv_cwnd_pen << 24 | self.rcvd_bytes
        return self.WIRE.pack(self.tx_timestamp, self.ooo_count, word)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        timestamp, ooo, word = cls.WIRE.unpack_from(frame, at)
        return cls(timestamp, ooo & 0x7FFF, word >> 31, word >> 24 & 0x7F, word & _LOW_24)


@dataclass(slots=True)
class Neth:
    nack_reason: int = 0
    vendor_info: int = 0
    entropy: int = 0
    spdcid: int = 0
    dpdcid: int = 0
    nack_psn: int = 0
    cc_type: int = 2
    cc_fl: int = 0
    tx_timestamp: int = 0
    WIRE: ClassVar = Struct(">2xBBIHHIBxH")

    def pack(self) -> bytes:
        path, cc = (self.entropy, self.spdcid, self.dpdcid), self.cc_type << 4 | self.cc_fl
        return self.WIRE.pack(
            self.nack_reason, self.vendor_info, *path, self.nack_psn, cc, self.tx_timestamp
        )

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        reason, vendor, ev, src, dst, psn, cc, timestamp = cls.WIRE.unpack_from(frame, at)
        return cls(reason, vendor, ev, src, dst, psn & _LOW_24, cc >> 4, cc & 15, timestamp)


@dataclass(slots=True)
class Peth:
    vendor_info: int = 0
    probe_id: int = 0
    spdcid: int = 0
    dpdcid: int = 0
    tx_timestamp: int = 0
    tsr: int = 0
    ftype: int = 1
    WIRE: ClassVar = Struct(">3xBH2xHHHBB")

    def pack(self) -> bytes:
        stamp = self.tx_timestamp, self.tsr << 7, self.ftype
        return self.WIRE.pack(self.vendor_info, self.probe_id, self.spdcid, self.dpdcid, *stamp)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        vendor, probe_id, src, dst, timestamp, tsr, ftype = cls.WIRE.unpack_from(frame, at)
        return cls(vendor, probe_id, src, dst, timestamp, tsr >> 7, ftype & 15)


@dataclass(slots=True)
class Erth:
    op: int = 0
    vendor_info: int = 0
    port_status_mask: int = 0
    tx_timestamp: int = 0
    tsr: int = 0
    ftype: int = 1
    WIRE: ClassVar = Struct(">xBxBI4xHBB")

    def pack(self) -> bytes:
        stamp = self.tx_timestamp, self.tsr << 7, self.ftype
        return self.WIRE.pack(self.op, self.vendor_info, self.port_status_mask, *stamp)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        op, vendor, mask, timestamp, tsr, ftype = cls.WIRE.unpack_from(frame, at)
        return cls(op & 3, vendor, mask, timestamp, tsr >> 7, ftype & 15)


@dataclass(slots=True)
class Eeth:
    op: int = 0
    tx_timestamp: int = 0
    WIRE: ClassVar = Struct(">xB26xH6x")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.op << 2, self.tx_timestamp)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        op, timestamp = cls.WIRE.unpack_from(frame, at)
        return cls(op >> 2 & 3, timestamp)
