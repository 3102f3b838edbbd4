"""The checks that a frame passes before it reaches a QP."""

from enum import Enum

from openrdma.abi.tables import QpState

from .codec import PORTS, Malformed, NotMrc, Packet, decode
from .envelope import Ipv4
from .headers import ENDPOINT, FEEDBACK, RELIABILITY
from .registers import Settings
from .tables import Entry

LONGEST_FRAME = 1 << 14
"""The rest of a longer one is not looked at."""
_FULL_MEMBER = 0x8000
_ETHERNET_HEADER = 14


class Drop(Enum):
    """The value is the counter."""

    BAD_FRAME = "rx_bad_frames"
    FOREIGN = "rx_foreign"
    BAD_ICRC = "rx_bad_icrc"


def parse(frame: bytes, settings: Settings) -> Packet | Drop:
    ports, trims = (settings.udp_port, *PORTS), (settings.dscp_trimmed, settings.dscp_lasthop)
    if len(frame) > LONGEST_FRAME:
        frame = frame[:LONGEST_FRAME]
    try:
        packet = decode(frame, ports, trims)
    except NotMrc:
        return Drop.FOREIGN
    except Malformed as error:
        return Drop.BAD_FRAME if _is_ours(error.packet, settings) else Drop.FOREIGN
    if not _is_ours(packet, settings):
        return Drop.FOREIGN
    return packet if packet.trimmed or packet.icrc_ok else Drop.BAD_ICRC


def _is_ours(packet: Packet, settings: Settings) -> bool:
    if int.from_bytes(packet.ethernet.dst) != settings.mac or packet.bth.opcode in ENDPOINT:
        return False
    if packet.outer and (not settings.srv6 or (packet.srh and packet.srh.segments_left)):
        return False
    if isinstance(packet.ip, Ipv4):
        return int.from_bytes(packet.ip.dst) == settings.ipv4_address
    return bool(settings.ipv6) and int.from_bytes(packet.ip.dst) == settings.ipv6_address


def is_for_host(frame: bytes, settings: Settings) -> bool:
    """Whether a foreign frame goes to the raw frame ring."""
    if len(frame) < _ETHERNET_HEADER:
        return False
    return bool(frame[0] & 1) or int.from_bytes(frame[:6]) == settings.mac


def matches_qp(packet: Packet, attrs: Entry, control_p_key: int = 0) -> bool:
    bth = packet.bth
    same_partition = not (bth.p_key ^ attrs.p_key) & ~_FULL_MEMBER
    p_key_ok = same_partition and bool((bth.p_key | attrs.p_key) & _FULL_MEMBER)
    if control_p_key and bth.opcode in RELIABILITY:
        p_key_ok |= bth.p_key == control_p_key
    ready = attrs.state >= (QpState.RTS if bth.opcode in FEEDBACK else QpState.RTR)
    return bth.version == 0 and p_key_ok and bth.dqp == attrs.qpn and ready


def is_from_peer(packet: Packet, peer: Entry) -> bool:
    """RC's check of the source against the QP's destination (MRC 6.3.1), by a PEER entry."""
    if not (peer.has_ipv4 or peer.has_ipv6):
        return True
    source = int.from_bytes(packet.ip.src)
    if isinstance(packet.ip, Ipv4):
        return bool(peer.has_ipv4) and source == peer.ipv4
    return bool(peer.has_ipv6) and source == peer.ipv6
