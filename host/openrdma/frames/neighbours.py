"""ARP and IPv6 neighbour discovery: answers for this node, and questions about others."""

from dataclasses import replace

from ..abi.layout import Field, Header, reserved
from ..abi.wire import ETHERTYPE_IPV4, ETHERTYPE_IPV6
from ..errors import ArgumentError
from .codec import Datagram, Link, MalformedError, checksum, split
from .port import RawPort

ETHERTYPE_ARP = 0x0806
ICMPV6 = 58

_BROADCAST = (1 << 48) - 1
_ARP_REQUEST, _ARP_REPLY = 1, 2
_ARP_FORMAT = 0x0001 << 32 | ETHERTYPE_IPV4 << 16 | 6 << 8 | 4
_ARP = Header(
    "arp",
    "ARP for IPv4 over Ethernet.",
    Field("format", 48, "The hardware and protocol types, and their lengths."),
    Field("op", 16),
    Field("sender_mac", 48),
    Field("sender_ip", 32),
    Field("target_mac", 48),
    Field("target_ip", 32),
)

_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOURCE_MAC_OPTION, _TARGET_MAC_OPTION = 1, 2
_ON_LINK = 255
_ALL_NODES = 0xFF02 << 112 | 1
_SOLICITED_NODES = 0xFF02 << 112 | 0x1FF << 24
_ND = Header(
    "nd",
    "A neighbour solicitation or advertisement.",
    Field("type", 8),
    Field("code", 8),
    Field("checksum", 16),
    reserved(1),
    Field("solicited", 1),
    Field("override", 1),
    reserved(29),
    Field("target", 128),
)
_OPTION = Header(
    "nd_option", "The start of an option.", Field("type", 8), Field("words", 8), Field("mac", 48)
)


class Neighbours:
    """Keeps only the answers that it asked for, so that no stranger can fill its memory."""

    def __init__(self, port: RawPort) -> None:
        self._port = port
        self.answers: dict[tuple[int, int], int | None] = {}
        """A MAC address, or None as yet, for each IP version and address that was solicited."""

    def solicit(self, version: int, ip: int) -> None:
        """Asks on every port, since any of them may be down."""
        if version not in self._port.ips:
            raise ArgumentError(f"this node has no IPv{version} address to ask from")
        self.answers.setdefault((version, ip), None)
        for port in range(self._port.ports):
            if version == 4:
                self._send_arp(Link(port, _BROADCAST), _ARP_REQUEST, 0, ip)
            else:
                group = _SOLICITED_NODES | ip & 0xFFFFFF
                link = Link(port, _group_mac(group))
                self._send_nd(link, group, _SOURCE_MAC_OPTION, type=_SOLICITATION, target=ip)

    def on_arp(self, link: Link, payload: bytes) -> None:
        arp, _ = split(_ARP, payload)
        if arp["format"] != _ARP_FORMAT or arp["target_ip"] != self._port.ips.get(4):
            return
        mac, ip = arp["sender_mac"], arp["sender_ip"]
        self._learn(4, ip, mac)
        if arp["op"] == _ARP_REQUEST:
            self._send_arp(replace(link, mac=mac), _ARP_REPLY, mac, ip)

    def on_icmp(self, link: Link, datagram: Datagram) -> None:
        if datagram.payload[:1] not in (bytes([_SOLICITATION]), bytes([_ADVERTISEMENT])):
            return
        nd, options = split(_ND, datagram.payload)
        if datagram.hop_limit != _ON_LINK or nd["code"] or _icmp_checksum(datagram):
            raise MalformedError("neighbour discovery from off the link, or damaged")
        if nd["type"] == _ADVERTISEMENT:
            self._learn(6, nd["target"], _find_mac(options, _TARGET_MAC_OPTION) or link.mac)
        elif nd["target"] == self._port.ips.get(6):
            # A node that is testing whether the address is free has none to be answered at.
            asker = datagram.source
            mac = _find_mac(options, _SOURCE_MAC_OPTION) or link.mac
            self._send_nd(
                replace(link, mac=mac if asker else _group_mac(_ALL_NODES)),
                asker or _ALL_NODES,
                _TARGET_MAC_OPTION,
                type=_ADVERTISEMENT,
                solicited=bool(asker),
                override=1,
                target=nd["target"],
            )

    def _learn(self, version: int, ip: int, mac: int) -> None:
        if (version, ip) in self.answers:
            self.answers[version, ip] = mac

    def _send_arp(self, link: Link, op: int, target_mac: int, target_ip: int) -> None:
        arp = _ARP.encode(
            format=_ARP_FORMAT,
            op=op,
            sender_mac=self._port.mac,
            sender_ip=self._port.ips[4],
            target_mac=target_mac,
            target_ip=target_ip,
        )
        self._port.send(link, ETHERTYPE_ARP, arp)

    def _send_nd(self, link: Link, destination: int, option: int, **fields: int) -> None:
        mac = _OPTION.encode(type=option, words=1, mac=self._port.mac)
        draft = Datagram(6, self._port.ips[6], destination, ICMPV6, _ND.encode(**fields) + mac)
        payload = _ND.encode(**fields, checksum=_icmp_checksum(draft)) + mac
        datagram = replace(draft, payload=payload, hop_limit=_ON_LINK)
        self._port.send(link, ETHERTYPE_IPV6, datagram.encode())


def _group_mac(group: int) -> int:
    return 0x3333 << 32 | group & 0xFFFF_FFFF


def _icmp_checksum(datagram: Datagram) -> int:
    addresses = datagram.source.to_bytes(16) + datagram.destination.to_bytes(16)
    rest = len(datagram.payload).to_bytes(4) + ICMPV6.to_bytes(4)
    return checksum(addresses + rest + datagram.payload)


def _find_mac(options: bytes, wanted: int) -> int | None:
    while options:
        option, _ = split(_OPTION, options)
        if not option["words"]:
            raise MalformedError("an option of length 0")
        if option["type"] == wanted:
            return option["mac"]
        options = options[8 * option["words"] :]
    return None
