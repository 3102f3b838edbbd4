"""MRC packets to and from Ethernet frames without FCS."""

import struct
from collections.abc import Callable, Container
from dataclasses import dataclass, fields
from ipaddress import ip_address
from typing import Any

from zlib_ng.zlib_ng import crc32

from openrdma.abi.registers import DSCP_LASTHOP, DSCP_TRIMMED

from . import envelope as net
from .envelope import Ethernet, Ipv4, Ipv6, Srh, Udp
from .headers import (
    FTYPE_TIMESTAMP,
    IMMEDIATES,
    WRITES,
    Aeth,
    Bth,
    CcState,
    Eeth,
    Erth,
    ImmDt,
    Meth,
    Neth,
    Opcode,
    Peth,
    Reth,
    Seth,
    Tseth,
)

PORTS = (net.MRC_PORT, net.ROCE_PORT)
TRIMMED_DSCPS = (DSCP_TRIMMED.reset, DSCP_LASTHOP.reset)
MIN_FRAME = 60
ICRC_BYTES = 4
NOMINAL_OVERHEAD = 40
"""A packet's nominal size is its UDP length plus this, on any IP version."""

_PAD = bytes(3)
_UDP_AND_BTH = Udp.WIRE.size + Bth.WIRE.size


@dataclass(slots=True)
class Packet:
    """A header that the packet does not carry is None."""

    ethernet: Ethernet
    ip: Ipv4 | Ipv6
    udp: Udp
    bth: Bth
    outer: Ipv6 | None = None
    srh: Srh | None = None
    meth: Meth | None = None
    tseth: Tseth | None = None
    reth: Reth | None = None
    immdt: ImmDt | None = None
    aeth: Aeth | None = None
    seth: Seth | None = None
    cc_state: CcState | None = None
    neth: Neth | None = None
    peth: Peth | None = None
    erth: Erth | None = None
    eeth: Eeth | None = None
    payload: bytes = b""
    icrc: bytes = b""
    icrc_ok: bool = False
    trimmed: bool = False

    @property
    def ev(self) -> int:
        label = self.ip.flow_label & 0xFFFF if isinstance(self.ip, Ipv6) else 0
        return label << 16 | self.udp.src_port

    @property
    def dscp(self) -> int:
        return (self.outer or self.ip).dscp

    @property
    def ce(self) -> bool:
        return (self.outer or self.ip).ecn == net.CE

    @property
    def timestamp(self) -> int:
        """What a SACK or NACK of this request echoes."""
        stamp = self.tseth or self.peth
        return stamp.tx_timestamp if stamp and stamp.ftype == FTYPE_TIMESTAMP else 0


class DecodeError(ValueError):
    pass


class NotMrc(DecodeError):
    """The frame is some other traffic."""


class TooShort(NotMrc):
    """The frame ends before its headers have shown what it is."""


class Malformed(DecodeError):
    """An MRC packet of impossible length. `packet` has its headers up to BTH."""

    def __init__(self, message: str, packet: Packet) -> None:
        super().__init__(message)
        self.packet = packet


_Headers = list[tuple[str, int, Callable[[bytes, int], object]]]
"""Of each header after BTH: its name in `Packet`, its size, and what unpacks it."""
_CONTROL: dict[int, dict[str, Any]] = {
    Opcode.ACK: {"aeth": Aeth},
    Opcode.SACK: {"seth": Seth, "cc_state": CcState},
    Opcode.NACK: {"neth": Neth},
    Opcode.PROBE: {"peth": Peth},
    Opcode.ENDPOINT_REQUEST: {"erth": Erth},
    Opcode.ENDPOINT_RESPONSE: {"eeth": Eeth},
}


def _headers_of(opcode: int, ts: int) -> _Headers:
    kinds = _CONTROL.get(opcode, {})
    if opcode in WRITES:
        stamp = {"tseth": Tseth} if ts else {}
        immediate = {"immdt": ImmDt} if opcode in IMMEDIATES else {}
        kinds = {"meth": Meth, **stamp, "reth": Reth, **immediate}
    return [(name, kind.WIRE.size, kind.unpack) for name, kind in kinds.items()]


_HEADERS = [[_headers_of(opcode, ts) for ts in (0, 1)] for opcode in range(256)]

_AFTER_IP_MASK = bytes.fromhex("000000000000ffff00000000ff00000000000000")
_ICRC_MASKS = {
    4: bytes.fromhex("00ff000000000000ff00ffff") + bytes(8) + _AFTER_IP_MASK,
    6: bytes.fromhex("0fffffff000000ff") + bytes(32) + _AFTER_IP_MASK,
}
_ICRC_ONES = {version: (len(mask), int.from_bytes(mask)) for version, mask in _ICRC_MASKS.items()}
_ICRC_SEED = crc32(b"\xff" * 8)


def icrc(datagram: bytes) -> bytes:
    """The iCRC of everything from the inner IP header through the pad, in wire order."""
    return _icrc(datagram, 0, len(datagram))


def _icrc(frame: bytes, start: int, end: int) -> bytes:
    size, ones = _ICRC_ONES[frame[start] >> 4]
    front = (int.from_bytes(frame[start : start + size]) | ones).to_bytes(size)
    crc: int = crc32(frame[start + size : end], crc32(front, _ICRC_SEED))
    return crc.to_bytes(ICRC_BYTES, "little")


def encode(packet: Packet) -> bytes:
    """The frame, not yet padded to MIN_FRAME.

    Fills in, on `packet` too, what follows from the rest: lengths, next headers, the IPv4
    checksum, BTH.pad, BTH.ts and the iCRC.
    """
    bth, ip, udp = packet.bth, packet.ip, packet.udp
    bth.pad, bth.ts = -len(packet.payload) % 4, int(packet.tseth is not None)
    headers = bth.pack()
    for name, _, _ in _HEADERS[bth.opcode][bth.ts]:
        header = getattr(packet, name)
        if header is None:
            raise ValueError(f"opcode {bth.opcode:#04x} needs a {name.upper()} header")
        headers += header.pack()
    length = Udp.WIRE.size + len(headers) + len(packet.payload) + bth.pad + ICRC_BYTES
    udp.length = udp.length or length
    if isinstance(ip, Ipv4):
        ip.total_length = Ipv4.WIRE.size + length
        ip.set_checksum()
    else:
        ip.payload_length = length
    datagram = b"".join([ip.pack(), udp.pack(), headers, packet.payload, _PAD[: bth.pad]])
    packet.icrc, packet.icrc_ok = icrc(datagram), True
    return b"".join([_encapsulation(packet, len(datagram) + ICRC_BYTES), datagram, packet.icrc])


def _encapsulation(packet: Packet, inner_length: int) -> bytes:
    ethernet, outer, srh, ipv4 = packet.ethernet, packet.outer, packet.srh, type(packet.ip) is Ipv4
    ethernet.ethertype = net.ETHERTYPE_IPV4 if ipv4 and not outer else net.ETHERTYPE_IPV6
    if not outer:
        return ethernet.pack()
    (srh or outer).next_header = net.NEXT_IPV4 if ipv4 else net.NEXT_IPV6
    routing = b""
    if srh:
        outer.next_header, routing = net.NEXT_SRH, srh.pack()
    outer.payload_length = len(routing) + inner_length
    return ethernet.pack() + outer.pack() + routing


def decode(
    frame: bytes, ports: Container[int] = PORTS, trimmed_dscps: Container[int] = TRIMMED_DSCPS
) -> Packet:
    """Raises NotMrc or Malformed. A wrong iCRC is no error: see `Packet.icrc_ok`."""
    packet, ip_at = decode_front(frame, ports, trimmed_dscps)
    udp_at = ip_at + _size_of(packet.ip)
    at, end = udp_at + _UDP_AND_BTH, udp_at + packet.ip.payload_length
    headers = _HEADERS[packet.bth.opcode][packet.bth.ts]
    if packet.trimmed:
        _read_headers(packet, headers, frame, at, min(end, len(frame)))
        return packet
    if end > len(frame):
        raise Malformed(f"the IP length runs {end - len(frame)} bytes past the frame", packet)
    if (end - ip_at) % 4:
        raise Malformed(f"the IP length, {end - ip_at}, is not a multiple of 4", packet)
    # Only a write has a pad. In a control packet the field is ignored (MRC Table 7-11).
    payload_end = end - ICRC_BYTES - (packet.bth.pad if packet.bth.opcode in WRITES else 0)
    at = _read_headers(packet, headers, frame, at, payload_end)
    if at > payload_end:
        message = f"the IP length, {end - ip_at}, is too short for opcode {packet.bth.opcode:#04x}"
        raise Malformed(message, packet)
    packet.payload, packet.icrc = frame[at:payload_end], frame[end - ICRC_BYTES : end]
    packet.icrc_ok = packet.icrc == _icrc(frame, ip_at, end - ICRC_BYTES)
    return packet


def decode_cut(frame: bytes, ports: Container[int] = PORTS) -> tuple[Packet, int]:
    """The whole headers in the first bytes of a frame, and the length that its payload had."""
    packet, ip_at = decode_front(frame, ports)
    udp_at = ip_at + _size_of(packet.ip)
    payload_end = udp_at + packet.ip.payload_length - ICRC_BYTES - packet.bth.pad
    headers = _HEADERS[packet.bth.opcode][packet.bth.ts]
    at = _read_headers(packet, headers, frame, udp_at + _UDP_AND_BTH, len(frame))
    return packet, max(payload_end - at, 0)


def _read_headers(packet: Packet, headers: _Headers, frame: bytes, at: int, end: int) -> int:
    """Reads those that fit before `end`, and returns where the last of all would stop."""
    for name, size, unpack in headers:
        if at + size <= end:
            setattr(packet, name, unpack(frame, at))
        at += size
    return at


def decode_front(
    frame: bytes, ports: Container[int] = PORTS, trimmed_dscps: Container[int] = TRIMMED_DSCPS
) -> tuple[Packet, int]:
    """The headers up to BTH alone, and the inner IP header's offset. Raises only NotMrc."""
    try:
        ethernet, at = _read_ethernet(frame)
        outer, srh, ip, at = _read_network(frame, at, ethernet.ethertype)
        udp = Udp.unpack(frame, at + _size_of(ip))
        if udp.dst_port not in ports:
            raise NotMrc(f"UDP port {udp.dst_port} is not an MRC port")
        bth = Bth.unpack(frame, at + _size_of(ip) + Udp.WIRE.size)
    except (struct.error, IndexError):
        raise TooShort(f"the frame ends at {len(frame)} bytes, before a whole BTH") from None
    return Packet(
        ethernet, ip, udp, bth, outer, srh, trimmed=(outer or ip).dscp in trimmed_dscps
    ), at


def _size_of(ip: Ipv4 | Ipv6) -> int:
    return Ipv4.WIRE.size if isinstance(ip, Ipv4) else Ipv6.WIRE.size


def _read_ethernet(frame: bytes) -> tuple[Ethernet, int]:
    ethertype = frame[12] << 8 | frame[13]
    if ethertype != net.ETHERTYPE_VLAN:
        return Ethernet(frame[:6], frame[6:12], ethertype), 14
    vlan, ethertype = struct.unpack_from(">HH", frame, 14)
    return Ethernet(frame[:6], frame[6:12], ethertype, vlan), 18


_VERSION_BY_ETHERTYPE = {net.ETHERTYPE_IPV4: 4, net.ETHERTYPE_IPV6: 6}
_VERSION_BY_NEXT_HEADER = {net.NEXT_IPV4: 4, net.NEXT_IPV6: 6}


def _read_network(
    frame: bytes, at: int, ethertype: int
) -> tuple[Ipv6 | None, Srh | None, Ipv4 | Ipv6, int]:
    if ethertype not in _VERSION_BY_ETHERTYPE:
        raise NotMrc(f"EtherType {ethertype:#06x} is not IP")
    ip = _read_ip(frame, at, _VERSION_BY_ETHERTYPE[ethertype])
    outer, srh = None, None
    if isinstance(ip, Ipv6) and ip.next_header != net.NEXT_UDP:
        outer, at = ip, at + Ipv6.WIRE.size
        if outer.next_header == net.NEXT_SRH:
            if frame[at + 2] != net.ROUTING_TYPE_SRH:
                raise NotMrc(f"routing header type {frame[at + 2]} is not an SRH")
            srh, at = Srh.unpack(frame, at), at + 8 + 8 * frame[at + 1]
        inner = (srh or outer).next_header
        if inner not in _VERSION_BY_NEXT_HEADER:
            raise NotMrc(f"IP protocol {inner} is not UDP")
        ip = _read_ip(frame, at, _VERSION_BY_NEXT_HEADER[inner])
    protocol = ip.protocol if isinstance(ip, Ipv4) else ip.next_header
    if protocol != net.NEXT_UDP:
        raise NotMrc(f"IP protocol {protocol} is not UDP")
    return outer, srh, ip, at


def _read_ip(frame: bytes, at: int, version: int) -> Ipv4 | Ipv6:
    if frame[at] >> 4 != version:
        raise NotMrc(f"IP version {frame[at] >> 4} where {version} was announced")
    if version == 6:
        return Ipv6.unpack(frame, at)
    if frame[at] != 0x45:
        raise NotMrc("IPv4 with options")
    if frame[at + 6] & 0x3F or frame[at + 7]:
        raise NotMrc("an IPv4 fragment")
    return Ipv4.unpack(frame, at)


def describe(packet: Packet) -> dict[str, Any]:
    """Every field, ready for JSON: addresses as text, bytes and 64-bit values as hex."""
    names = {"ip": "ipv4" if isinstance(packet.ip, Ipv4) else "ipv6", "outer": "outer_ipv6"}
    order = ["ethernet", "outer", "srh", "ip", "udp", "bth"]
    order += [name for name, _, _ in _HEADERS[packet.bth.opcode][packet.bth.ts]]
    result: dict[str, Any] = {
        names.get(name, name): _describe_header(header)
        for name in order
        if (header := getattr(packet, name)) is not None
    }
    if packet.payload:
        result["payload_hex"] = packet.payload.hex()
    if packet.icrc:
        result["icrc_hex"] = packet.icrc.hex()
    return result | {"derived": {"trimmed": packet.trimmed, "ev": packet.ev}}


def _describe_header(header: Any) -> dict[str, Any]:
    if isinstance(header, Srh):
        scalars = "next_header", "length", "segments_left", "last_entry"
        segments = [str(ip_address(segment)) for segment in header.segments]
        named = {name: getattr(header, name) for name in scalars}
        return named | {"segments": segments, "tlv_hex": header.tlv.hex()}
    values = ((field.name, getattr(header, field.name)) for field in fields(header))
    return {name: _describe_value(name, value) for name, value in values if value is not None}


def _describe_value(name: str, value: bytes | int) -> str | int:
    if isinstance(value, bytes):
        return value.hex(":") if len(value) == 6 else str(ip_address(value))
    return f"{value:#018x}" if name in ("va", "sack_bitmap") else int(value)
