"""The frames that this NIC sends."""

from dataclasses import dataclass

from openrdma.abi.records import PacketKind
from openrdma.abi.tables import NEXT_HOP, QP_OPTIONS, Envelope

from .codec import ICRC_BYTES, MIN_FRAME, NOMINAL_OVERHEAD, Packet, encode
from .context import Descriptor, write_opcode, write_reth
from .envelope import ECT0, NOT_ECT, Ethernet, Ipv4, Ipv6, Udp
from .headers import (
    FEEDBACK,
    RELIABILITY,
    Aeth,
    Bth,
    CcState,
    ImmDt,
    Meth,
    Neth,
    Opcode,
    Peth,
    Reth,
    Seth,
    Syndrome,
    Tseth,
)
from .registers import Settings
from .serial import MASK_16, MASK_32
from .tables import Entry, mtu_bytes

_WRITE_OVERHEAD = sum(header.WIRE.size for header in (Udp, Bth, Meth, Tseth, Reth)) + ICRC_BYTES
_NO_OPTIONS, _NO_HOP = Entry(QP_OPTIONS), Entry(NEXT_HOP)
_COUNTERS: dict[int, str] = {
    Opcode.PROBE: "tx_probes",
    Opcode.SACK: "tx_sacks",
    Opcode.NACK: "tx_nacks",
}


@dataclass(slots=True)
class Body:
    """A packet from BTH on, less the fields that name its QPs."""

    bth: Bth
    meth: Meth | None = None
    tseth: Tseth | None = None
    reth: Reth | None = None
    immdt: ImmDt | None = None
    aeth: Aeth | None = None
    seth: Seth | None = None
    cc_state: CcState | None = None
    neth: Neth | None = None
    peth: Peth | None = None
    payload: bytes = b""
    udp_length: int = 0
    """Not 0 only in a trim NACK."""

    @property
    def counter(self) -> str:
        if self.aeth:
            return "tx_acks" if self.aeth.syndrome == Syndrome.ACK else "tx_naks"
        return _COUNTERS.get(self.bth.opcode) or ("tx_resent" if self.bth.rtx else "tx_packets")


def nominal_size(descriptor: Descriptor, mtu: int) -> int:
    payload = descriptor.payload_bytes(mtu) + len(descriptor.inline_payload)
    immediate = 0 if descriptor.immediate(mtu) is None else ImmDt.WIRE.size
    return NOMINAL_OVERHEAD + _WRITE_OVERHEAD + immediate + payload + -payload % 4


def request_body(descriptor: Descriptor, context: Entry, attrs: Entry, ar: bool) -> Body:
    """A write or a probe, still without its timestamp and the payload that is fetched."""
    if descriptor.kind == PacketKind.PROBE:
        return Body(Bth(Opcode.PROBE), peth=Peth(probe_id=descriptor.value & MASK_16))
    mtu = mtu_bytes(attrs)
    bth = Bth(write_opcode(descriptor, mtu), psn=descriptor.psn, ar=int(ar), rtx=descriptor.resent)
    meth, reth = Meth(descriptor.rqmsn, descriptor.msn), write_reth(descriptor, context)
    immediate = descriptor.immediate(mtu)
    immdt = None if immediate is None else ImmDt(immediate)
    return Body(bth, meth, Tseth(), reth, immdt, payload=descriptor.inline_payload)


def build_frame(
    body: Body,
    settings: Settings,
    attrs: Entry,
    path: Entry,
    ev: Entry,
    now: int,
    options: Entry = _NO_OPTIONS,
    hop: Entry = _NO_HOP,
) -> bytes:
    """`ev` and `hop` are the EV and NEXT_HOP entries, and `now` is a request's timestamp."""
    next_hop = hop.mac if hop.valid else path.peer_mac
    ethernet = Ethernet(next_hop.to_bytes(6), settings.mac.to_bytes(6))
    udp = Udp(ev.entropy & MASK_16, settings.udp_port, body.udp_length)
    ip, outer = _network(_traffic_class(body.bth, settings, options), settings, path, ev)
    packet = Packet(ethernet, ip, udp, body.bth, outer, payload=body.payload)
    packet.meth, packet.tseth, packet.reth = body.meth, body.tseth, body.reth
    packet.immdt, packet.aeth, packet.neth = body.immdt, body.aeth, body.neth
    packet.seth, packet.cc_state, packet.peth = body.seth, body.cc_state, body.peth
    packet.bth.dqp, packet.bth.p_key = path.peer_qpn, attrs.p_key
    if settings.control_p_key and body.bth.opcode in RELIABILITY:
        packet.bth.p_key = settings.control_p_key
    if options.msn_bias and packet.meth:
        packet.meth = Meth(packet.meth.rqmsn, packet.meth.msn + options.msn_bias & MASK_16)
    ours, theirs = attrs.qpn & MASK_16, path.peer_qpn & MASK_16
    # spdcid is the requester's QP number in both directions.
    if reply := packet.seth or packet.neth:
        reply.spdcid, reply.dpdcid = theirs, ours
    if packet.peth:
        packet.peth.spdcid, packet.peth.dpdcid = ours, theirs
    if stamped := packet.tseth or packet.peth:
        stamped.tx_timestamp = now & MASK_16
    return encode(packet).ljust(MIN_FRAME, b"\0")


def _traffic_class(bth: Bth, settings: Settings, options: Entry) -> tuple[int, int]:
    """The DSCP (MRC Table 7-8) and the ECN bits."""
    if bth.opcode in FEEDBACK:
        return settings.dscp_control, NOT_ECT
    if bth.rtx:
        return settings.dscp_resend, ECT0
    return settings.dscp_no_trim if options.no_trim else settings.dscp_data, ECT0


def _network(
    traffic_class: tuple[int, int], settings: Settings, path: Entry, ev: Entry
) -> tuple[Ipv4 | Ipv6, Ipv6 | None]:
    dscp, ecn = traffic_class
    if path.envelope == Envelope.IPV4:
        peer = (path.peer_ip & MASK_32).to_bytes(4)
        return Ipv4(settings.ipv4_address.to_bytes(4), peer, dscp, ecn), None
    source, label = settings.ipv6_address.to_bytes(16), ev.entropy >> 16
    inner = Ipv6(source, path.peer_ip.to_bytes(16), dscp, ecn, label)
    if path.envelope == Envelope.IPV6:
        return inner, None
    return inner, Ipv6(source, ev.segments.to_bytes(16), dscp, ecn, label)
