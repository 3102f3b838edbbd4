"""Hands each raw frame to the protocol that it is for."""

from contextlib import ExitStack
from ipaddress import ip_address

from ..abi.wire import Protocol
from ..driver.addresses import format_mac
from ..driver.resources import Resources
from ..driver.timers import earliest
from ..errors import ArgumentError
from .codec import ETHERTYPES, MalformedError, decode_frame, decode_ip
from .endpoint import Endpoint
from .neighbours import ETHERTYPE_ARP, ICMPV6, Neighbours
from .port import RawPort

_IP_VERSIONS = {ethertype: version for version, ethertype in ETHERTYPES.items()}
_SOLICITATIONS = 8


class FrameService:
    def __init__(self, shared: Resources, cleanup: ExitStack) -> None:
        self._shared = shared
        self._port = RawPort(shared, cleanup)
        self._neighbours = Neighbours(self._port)
        self.endpoint = Endpoint(shared, self._port)
        self.malformed = 0

    def poll(self, now: int) -> int | None:
        for port, frame in self._port.ring.take():
            try:
                self._dispatch(now, port, frame)
            except MalformedError:
                self.malformed += 1
        return earliest(self.endpoint.advance(now), self._port.issue(now))

    def resolve(self, text: str, timeout_ns: int) -> str:
        try:
            address = ip_address(text)
        except ValueError as error:
            raise ArgumentError(f"{text!r} is not an IP address") from error
        key, answers = (address.version, int(address)), self._neighbours.answers
        device, ask_at = self._shared.control.device, 0

        def answered() -> bool:
            nonlocal ask_at
            if device.now_ns() >= ask_at:
                self._neighbours.solicit(*key)
                ask_at = device.now_ns() + timeout_ns // _SOLICITATIONS
            return answers[key] is not None

        try:
            self._shared.wait_until(answered, f"{text} to answer for its address", timeout_ns)
            return format_mac(answers[key] or 0)
        finally:
            answers.pop(key, None)

    def _dispatch(self, now: int, port: int, frame: bytes) -> None:
        link, ethertype, payload = decode_frame(port, frame)
        if ethertype == ETHERTYPE_ARP:
            self._neighbours.on_arp(link, payload)
        elif ethertype in _IP_VERSIONS:
            datagram, packet = decode_ip(_IP_VERSIONS[ethertype], payload)
            if datagram.protocol == Protocol.UDP:
                self.endpoint.on_udp(now, link, datagram, packet)
            elif (datagram.version, datagram.protocol) == (6, ICMPV6):
                self._neighbours.on_icmp(link, datagram)
