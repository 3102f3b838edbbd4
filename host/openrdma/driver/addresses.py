"""MAC and IP addresses, between their text and the integers that registers and headers hold."""

import re
from ipaddress import IPv4Address, IPv6Address

from ..errors import ArgumentError

_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.IGNORECASE)


def parse_mac(text: str) -> int:
    if not isinstance(text, str) or not _MAC.fullmatch(text):
        raise ArgumentError(f"{text!r} is not a MAC address such as 02:00:00:00:00:01")
    return int(text.replace(":", ""), 16)


def format_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")


def parse_ip(text: str, version: int) -> int:
    try:
        return int(IPv4Address(text) if version == 4 else IPv6Address(text))
    except ValueError as error:
        raise ArgumentError(f"{text!r} is not an IPv{version} address") from error


def ip_addresses(ipv4: str | None, ipv6: str | None) -> dict[int, int]:
    """A node's addresses by IP version."""
    given = {4: ipv4, 6: ipv6}
    found = {version: parse_ip(ip, version) for version, ip in given.items() if ip is not None}
    if not found:
        raise ArgumentError("a node needs an ipv4 or an ipv6 address")
    return found
