"""Ethernet, IP and UDP around the frames that software handles."""

import zlib
from dataclasses import dataclass

from ..abi import wire
from ..abi.layout import Header
from ..abi.wire import ETHERNET, HOP_LIMIT, ICRC_BYTES, IPV4, IPV6, MIN_FRAME, SRH, UDP, Protocol

ETHERTYPES = {4: wire.ETHERTYPE_IPV4, 6: wire.ETHERTYPE_IPV6}
_VLAN_TAG = 4
# The bits that a switch may change, which the iCRC takes as ones.
_VARIANT_FIELDS = {
    IPV4: ("dscp", "ecn", "ttl", "checksum"),
    IPV6: ("dscp", "ecn", "flow_label", "hop_limit"),
}
_BTH_VARIANT_BYTE = 4


class MalformedError(Exception):
    """A frame ends early, or contradicts itself."""


@dataclass(frozen=True)
class Link:
    """The way to a neighbour. `tag` is an 802.1Q tag, or empty."""

    port: int
    mac: int
    tag: bytes = b""


@dataclass(frozen=True)
class Datagram:
    version: int
    source: int
    destination: int
    protocol: int
    payload: bytes
    hop_limit: int = HOP_LIMIT
    dscp: int = 0
    flow_label: int = 0

    def encode(self) -> bytes:
        common = {"version": self.version, "src": self.source, "dst": self.destination}
        common |= {"dscp": self.dscp, "length": len(self.payload)}
        if self.version == 6:
            route = {"next_header": self.protocol, "hop_limit": self.hop_limit}
            return IPV6.encode(**common, **route, flow_label=self.flow_label) + self.payload
        common["length"] += IPV4.size
        common |= {"ihl": IPV4.size // 4, "df": 1, "ttl": self.hop_limit, "protocol": self.protocol}
        return IPV4.encode(**common, checksum=checksum(IPV4.encode(**common))) + self.payload


def split(header: Header, data: bytes) -> tuple[dict[str, int], bytes]:
    """A header's fields, and what follows it."""
    if len(data) < header.size:
        raise MalformedError(f"{header.name} is cut short")
    return header.decode(data), data[header.size :]


def encode_frame(source_mac: int, link: Link, ethertype: int, payload: bytes) -> bytes:
    header = ETHERNET.encode(dst=link.mac, src=source_mac, ethertype=ethertype)
    return (header[:-2] + link.tag + header[-2:] + payload).ljust(MIN_FRAME, b"\0")


def decode_frame(port: int, frame: bytes) -> tuple[Link, int, bytes]:
    """The way back to the sender, the EtherType and the payload."""
    ethernet, payload = split(ETHERNET, frame)
    if ethernet["ethertype"] != wire.ETHERTYPE_VLAN:
        return Link(port, ethernet["src"]), ethernet["ethertype"], payload
    tag = frame[ETHERNET.size - 2 :][:_VLAN_TAG]
    return Link(port, ethernet["src"], tag), int.from_bytes(payload[2:4]), payload[_VLAN_TAG:]


def decode_ip(version: int, packet: bytes) -> tuple[Datagram, bytes]:
    """The innermost datagram, without any SRv6 wrapping, and its bytes."""
    if version == 4:
        ip, rest = split(IPV4, packet)
        if ip["ihl"] * 4 != IPV4.size or ip["mf"] or ip["fragment"]:
            raise MalformedError("IPv4 options and fragments are not taken")
        protocol, hop_limit, length = ip["protocol"], ip["ttl"], ip["length"] - IPV4.size
    else:
        ip, rest = split(IPV6, packet)
        protocol, hop_limit, length = ip["next_header"], ip["hop_limit"], ip["length"]
    if ip["version"] != version or not 0 <= length <= len(rest):
        raise MalformedError("the IP header does not match its frame")
    payload, whole = rest[:length], packet[: len(packet) - len(rest) + length]
    if version == 6 and protocol == Protocol.SRH:
        srh, _ = split(SRH, payload)
        protocol, payload = srh["next_header"], payload[8 * srh["length"] + 8 :]
    if version == 6 and protocol in (Protocol.IPV4, Protocol.IPV6):
        return decode_ip(4 if protocol == Protocol.IPV4 else 6, payload)
    return Datagram(version, ip["src"], ip["dst"], protocol, payload, hop_limit), whole


def checksum(data: bytes) -> int:
    """The Internet checksum; 0 over data that holds a right one."""
    data += bytes(len(data) % 2)
    # 2^16 is 1 modulo 0xFFFF, so the whole number has the residue of the sum of its words.
    return -int.from_bytes(data) % 0xFFFF


def icrc(version: int, packet: bytes) -> bytes:
    """Of an IP packet whose last four bytes are the place for it."""
    header = IPV4 if version == 4 else IPV6
    ones = header.encode(**{n: (1 << header.spans[n][1]) - 1 for n in _VARIANT_FIELDS[header]})
    ones += UDP.encode(checksum=0xFFFF) + bytes(_BTH_VARIANT_BYTE) + b"\xff"
    masked = bytes(byte | one for byte, one in zip(packet, ones, strict=False))
    covered = b"\xff" * 8 + masked + packet[len(ones) : -ICRC_BYTES]
    return zlib.crc32(covered).to_bytes(ICRC_BYTES, "little")
