"""The headers in front of BTH. Addresses are bytes in wire order."""

from dataclasses import dataclass
from struct import Struct
from typing import ClassVar, Self

ETHERTYPE_IPV4, ETHERTYPE_IPV6, ETHERTYPE_VLAN = 0x0800, 0x86DD, 0x8100
NEXT_IPV4, NEXT_UDP, NEXT_IPV6, NEXT_SRH = 4, 17, 41, 43
NOT_ECT, ECT0, CE = 0, 2, 3
MRC_PORT, ROCE_PORT = 4971, 4791
ROUTING_TYPE_SRH = 4


@dataclass(slots=True)
class Ethernet:
    dst: bytes
    src: bytes
    ethertype: int = 0
    vlan: int | None = None
    """The 802.1Q tag's control field."""

    def pack(self) -> bytes:
        tag = b"" if self.vlan is None else (ETHERTYPE_VLAN << 16 | self.vlan).to_bytes(4)
        return self.dst + self.src + tag + self.ethertype.to_bytes(2)


@dataclass(slots=True)
class Ipv4:
    src: bytes
    dst: bytes
    dscp: int = 0
    ecn: int = NOT_ECT
    ttl: int = 64
    id: int = 0
    df: int = 1
    protocol: int = NEXT_UDP
    total_length: int = 0
    checksum: int = 0
    WIRE: ClassVar = Struct(">BBHHHBBH4s4s")

    def pack(self) -> bytes:
        tos, length, flags = self.dscp << 2 | self.ecn, self.total_length, self.df << 14
        ttl, protocol, src, dst = self.ttl, self.protocol, self.src, self.dst
        return self.WIRE.pack(
            0x45, tos, length, self.id, flags, ttl, protocol, self.checksum, src, dst
        )

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        _, tos, length, ident, flags, ttl, protocol, sum_, src, dst = cls.WIRE.unpack_from(
            frame, at
        )
        return cls(src, dst, tos >> 2, tos & 3, ttl, ident, flags >> 14 & 1, protocol, length, sum_)

    def set_checksum(self) -> None:
        # 2^16 is 1 modulo 0xFFFF, so this gives the ones' complement sum of the 16-bit words.
        total = (0x45 + self.ttl << 8) + (self.dscp << 2 | self.ecn) + self.protocol
        total += self.total_length + self.id + (self.df << 14)
        self.checksum = -(total + int.from_bytes(self.src) + int.from_bytes(self.dst)) % 0xFFFF

    @property
    def payload_length(self) -> int:
        return self.total_length - self.WIRE.size


@dataclass(slots=True)
class Ipv6:
    src: bytes
    dst: bytes
    dscp: int = 0
    ecn: int = NOT_ECT
    flow_label: int = 0
    hop_limit: int = 64
    next_header: int = NEXT_UDP
    payload_length: int = 0
    WIRE: ClassVar = Struct(">IHBB16s16s")

    def pack(self) -> bytes:
        word = 6 << 28 | self.dscp << 22 | self.ecn << 20 | self.flow_label
        return self.WIRE.pack(
            word, self.payload_length, self.next_header, self.hop_limit, self.src, self.dst
        )

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        word, length, next_header, hops, src, dst = cls.WIRE.unpack_from(frame, at)
        dscp, ecn, label = word >> 22 & 63, word >> 20 & 3, word & 0xFFFFF
        return cls(src, dst, dscp, ecn, label, hops, next_header, length)


@dataclass(slots=True)
class Srh:
    segments: tuple[bytes, ...]
    segments_left: int = 0
    tlv: bytes = b""
    next_header: int = NEXT_IPV6
    flags: int = 0
    tag: int = 0
    WIRE: ClassVar = Struct(">BBBBBBH")

    @property
    def length(self) -> int:
        return self.WIRE.size + 16 * len(self.segments) + len(self.tlv)

    @property
    def last_entry(self) -> int:
        return max(len(self.segments) - 1, 0)

    def pack(self) -> bytes:
        front = self.next_header, self.length // 8 - 1, ROUTING_TYPE_SRH, self.segments_left
        fixed = self.WIRE.pack(*front, self.last_entry, self.flags, self.tag)
        return fixed + b"".join(self.segments) + self.tlv

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        next_header, words, _, left, last_entry, flags, tag = cls.WIRE.unpack_from(frame, at)
        body = frame[at + 8 : at + 8 + 8 * words]
        count = min(last_entry + 1, len(body) // 16)
        segments = tuple(body[16 * n : 16 * n + 16] for n in range(count))
        return cls(segments, left, body[16 * count :], next_header, flags, tag)


@dataclass(slots=True)
class Udp:
    src_port: int = 0
    dst_port: int = MRC_PORT
    length: int = 0
    """0 asks `encode` for the true length. A trim NACK carries that of the trimmed packet."""
    checksum: int = 0
    WIRE: ClassVar = Struct(">HHHH")

    def pack(self) -> bytes:
        return self.WIRE.pack(self.src_port, self.dst_port, self.length, self.checksum)

    @classmethod
    def unpack(cls, frame: bytes, at: int) -> Self:
        src_port, dst_port, length, checksum = cls.WIRE.unpack_from(frame, at)
        return cls(src_port, dst_port, length, checksum)
