"""What a switch or a probe on the wire can read from a frame, and what a switch does to one."""

import struct

from zlib_ng.zlib_ng import crc32

from openrdma.abi import wire
from openrdma.abi.wire import PSN_MASK, Ecn, Opcode, Protocol

_IPV6_BYTES = wire.IPV6.size
_BTH = struct.Struct(">BBxxII")
_RETH = struct.Struct(">QII")
_UDP = int(Protocol.UDP)
_WRITES = frozenset(range(Opcode.WRITE_FIRST, Opcode.WRITE_ONLY_IMM + 1))
_IMMEDIATES = (int(Opcode.WRITE_LAST_IMM), int(Opcode.WRITE_ONLY_IMM))
_WRITE_HEADERS = wire.BTH.size + wire.METH.size + wire.TSETH.size + wire.RETH.size
_ICRC_SEED = crc32(b"\xff" * 8)


def psn_distance(later: int, earlier: int) -> int:
    """Negative if `later` is in fact behind."""
    return (later - earlier + (1 << 23) & PSN_MASK) - (1 << 23)


class Headers:
    """Offsets and main fields of an MRC packet. Made by `peek`."""

    __slots__ = (
        *("bth", "dqp", "dscp", "ecn", "end", "frame", "inner", "is_ipv4"),
        *("is_write", "opcode", "outer", "pad", "psn", "resent", "stamped"),
    )

    def __init__(self, frame: bytes, outer: int, inner: int, udp: int, end: int) -> None:
        self.frame, self.outer, self.inner, self.end = frame, outer, inner, end
        self.bth = udp + 8
        self.is_ipv4 = frame[inner] >> 4 == 4
        first, second = frame[outer], frame[outer + 1]
        traffic_class = second if first >> 4 == 4 else (first << 4 | second >> 4) & 0xFF
        self.dscp, self.ecn = traffic_class >> 2, traffic_class & 3
        self.opcode, flags, dqp, psn = _BTH.unpack_from(frame, udp + 8)
        self.is_write = self.opcode in _WRITES
        self.pad = flags >> 4 & 3
        self.dqp = dqp & PSN_MASK
        self.psn = psn & PSN_MASK
        self.resent = psn >> 29 & 1 == 1
        self.stamped = psn >> 28 & 1 == 1

    @property
    def entropy(self) -> int:
        frame, ip, udp = self.frame, self.inner, self.bth - 8
        label = 0 if self.is_ipv4 else frame[ip + 2] << 8 | frame[ip + 3]
        return label << 16 | frame[udp] << 8 | frame[udp + 1]

    @property
    def flow_key(self) -> bytes:
        """The fields that a switch hashes: flow label, addresses and ports."""
        frame, ip = self.frame, self.inner
        if self.is_ipv4:
            return frame[ip + 12 : self.bth - 4]
        return frame[ip + 2 : ip + 4] + frame[ip + 8 : self.bth - 4]

    @property
    def destination(self) -> bytes:
        """The MAC address, then the inner IP address."""
        return self.frame[:6] + self.destination_ip

    @property
    def destination_ip(self) -> bytes:
        udp = self.bth - wire.UDP.size
        return self.frame[udp - (4 if self.is_ipv4 else 16) : udp]

    @property
    def source(self) -> bytes:
        """The inner IP address."""
        at, size = (self.inner + 12, 4) if self.is_ipv4 else (self.inner + 8, 16)
        return self.frame[at : at + size]

    def matches(self, p_key: int) -> bool:
        """Whether a QP with this P_Key takes the packet's version and P_Key."""
        frame, bth = self.frame, self.bth
        flags, own = frame[bth + 1], frame[bth + 2] << 8 | frame[bth + 3]
        return not flags & 0xF and not (own ^ p_key) & 0x7FFF and own | p_key > 0x7FFF

    @property
    def after_bth(self) -> bytes:
        return self.frame[self.bth + wire.BTH.size : self.end - wire.ICRC_BYTES]

    @property
    def payload_size(self) -> int:
        """Of a write. It is negative if the packet is too short for its headers."""
        if self.end > len(self.frame):
            return -1
        return self.end - wire.ICRC_BYTES - self.pad - self._payload_at

    @property
    def payload(self) -> bytes:
        return self.frame[self._payload_at : self._payload_at + self.payload_size]

    def target(self) -> tuple[int, int, int, int | None]:
        """The va, R_Key, dmalen and immediate of a write that is not too short."""
        at = self._reth_at
        va, rkey, dmalen = _RETH.unpack_from(self.frame, at)
        immediate = self.frame[at + _RETH.size : self._payload_at]
        return va, rkey, dmalen, int.from_bytes(immediate) if immediate else None

    def write(self) -> tuple[int, int, int, int | None, bytes] | None:
        """A write's target and its payload, or None if it is too short."""
        return None if self.payload_size < 0 else (*self.target(), self.payload)

    @property
    def _reth_at(self) -> int:
        return self.bth + (20 if self.stamped else 16)

    @property
    def _payload_at(self) -> int:
        return self._reth_at + (20 if self.opcode in _IMMEDIATES else 16)

    def icrc_is_good(self) -> bool:
        head = bytearray(self.frame[self.inner : self.bth + 5])
        if self.is_ipv4:
            head[1] = head[8] = head[10] = head[11] = 0xFF
        else:
            head[0] |= 0x0F
            head[1] = head[2] = head[3] = head[7] = 0xFF
        head[-7] = head[-6] = head[-1] = 0xFF
        frame, stop = self.frame, self.end - wire.ICRC_BYTES
        crc = crc32(frame[self.bth + 5 : stop], crc32(head, _ICRC_SEED))
        return crc.to_bytes(4, "little") == frame[stop : self.end]


def peek(frame: bytes) -> Headers | None:
    """None unless the frame holds an MRC packet with a whole BTH."""
    try:
        ethertype, outer = frame[12] << 8 | frame[13], 14
        if ethertype == wire.ETHERTYPE_VLAN:
            ethertype, outer = frame[16] << 8 | frame[17], 18
        if ethertype not in (wire.ETHERTYPE_IPV4, wire.ETHERTYPE_IPV6):
            return None
        ip, is_ipv4 = outer, ethertype == wire.ETHERTYPE_IPV4
        if not is_ipv4 and frame[ip + 6] != _UDP:
            protocol, ip = frame[ip + 6], ip + _IPV6_BYTES
            if protocol == Protocol.SRH:
                protocol, ip = frame[ip], ip + 8 * frame[ip + 1] + 8
            if protocol not in (Protocol.IPV4, Protocol.IPV6):
                return None
            is_ipv4 = protocol == Protocol.IPV4
        if is_ipv4:
            protocol, udp, end = frame[ip + 9], ip + 20, ip + (frame[ip + 2] << 8 | frame[ip + 3])
        else:
            protocol, udp = frame[ip + 6], ip + _IPV6_BYTES
            end = udp + (frame[ip + 4] << 8 | frame[ip + 5])
        # Any UDP port passes, because the NIC's is configurable.
        if protocol != _UDP or frame[udp + 8] < 0xC0:
            return None
        return Headers(frame, outer, ip, udp, end)
    except (IndexError, struct.error):
        return None


def mark(headers: Headers) -> bytes:
    """The frame with Congestion Experienced set."""
    return _with_class(bytearray(headers.frame), headers.outer, headers.dscp, Ecn.CE)


def trim(headers: Headers, dscp: int) -> bytes:
    """The frame cut after its RETH. Only the outermost IP length is corrected."""
    frame, ip = bytearray(headers.frame[: headers.bth + _WRITE_HEADERS]), headers.outer
    if frame[ip] >> 4 == 4:
        frame[ip + 2 : ip + 4] = (len(frame) - ip).to_bytes(2)
    else:
        frame[ip + 4 : ip + 6] = (len(frame) - ip - _IPV6_BYTES).to_bytes(2)
    return _with_class(frame, ip, dscp, headers.ecn)


def take_usid(headers: Headers) -> tuple[int, bytes]:
    """The first uSID after a 32-bit locator, and the frame with it shifted out."""
    frame, at, end = headers.frame, headers.outer + 28, headers.outer + _IPV6_BYTES
    shifted = b"".join((frame[:at], frame[at + 2 : end], bytes(2), frame[end:]))
    return frame[at] << 8 | frame[at + 1], shifted


def flip_bit(frame: bytes, bit: int) -> bytes:
    changed = bytearray(frame)
    changed[bit >> 3] ^= 1 << (bit & 7)
    return bytes(changed)


def _with_class(frame: bytearray, ip: int, dscp: int, ecn: int) -> bytes:
    value = dscp << 2 | ecn
    if frame[ip] >> 4 == 4:
        frame[ip + 1] = value
        frame[ip + 10 : ip + 12] = bytes(2)
        total = int.from_bytes(bytes(frame[ip : ip + 20])) % 0xFFFF
        frame[ip + 10 : ip + 12] = (-total % 0xFFFF).to_bytes(2)
    else:
        frame[ip] = 0x60 | value >> 4
        frame[ip + 1] = frame[ip + 1] & 0x0F | (value & 0x0F) << 4
    return bytes(frame)
