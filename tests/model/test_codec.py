import json
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.packet import Raw

from openrdma_sim.model import headers as h
from openrdma_sim.model.codec import (
    DecodeError,
    Malformed,
    NotMrc,
    Packet,
    decode,
    describe,
    encode,
)
from openrdma_sim.model.envelope import Ethernet, Ipv4, Ipv6, Srh, Udp
from tests.common import VECTORS


def vectors(name):
    if not (VECTORS / name).exists():
        return [pytest.param(None, marks=pytest.mark.skip(f"{VECTORS / name} is absent"))]
    frames = json.loads((VECTORS / name).read_text())["frames"]
    return [pytest.param(frame, id=frame["name"]) for frame in frames]


@pytest.mark.parametrize("vector", vectors("mrc-frames.json"))
def test_vector_decodes_to_its_fields_and_encodes_back(vector):
    frame = bytes.fromhex(vector["hex"])
    packet = decode(frame)
    assert describe(packet) == vector["fields"]
    if not packet.trimmed:
        assert packet.icrc_ok
        assert encode(packet) == frame


@pytest.mark.parametrize("vector", vectors("roce-icrc.json"))
def test_icrc_agrees_with_roce_vector(vector):
    packet = decode(bytes.fromhex(vector["hex"]))
    assert (packet.icrc.hex(), packet.icrc_ok) == (vector["fields"]["icrc_hex"], True)


def bits(count):
    return st.integers(0, (1 << count) - 1)


def octets(count):
    return st.binary(min_size=count, max_size=count)


WIDTHS = {
    name: width
    for width, names in {
        1: "tsr pr restore_cwnd",
        2: "m op",
        4: "ftype cc_type cc_fl",
        7: "rcv_cwnd_pen",
        8: "syndrome mpr nack_reason vendor_info",
        15: "ooo_count",
        16: "rqmsn msn tx_timestamp spdcid dpdcid probe_id",
        24: "cack_psn rcvd_bytes nack_psn",
        32: "r_key dmalen immediate entropy port_status_mask",
        64: "va sack_bitmap",
    }.items()
    for name in names.split()
}
CONTROL = {
    h.Opcode.ACK: {"aeth": h.Aeth},
    h.Opcode.SACK: {"seth": h.Seth, "cc_state": h.CcState},
    h.Opcode.NACK: {"neth": h.Neth},
    h.Opcode.PROBE: {"peth": h.Peth},
    h.Opcode.ENDPOINT_REQUEST: {"erth": h.Erth},
    h.Opcode.ENDPOINT_RESPONSE: {"eeth": h.Eeth},
}
IPV4 = st.builds(Ipv4, octets(4), octets(4), bits(5), bits(2), bits(8), bits(16), bits(1))
IPV6 = st.builds(Ipv6, octets(16), octets(16), bits(5), bits(2), bits(20), bits(8))
SRH = st.builds(Srh, st.lists(octets(16), min_size=1, max_size=3).map(tuple), bits(2), octets(8))


def header(kind):
    signed = st.integers(-(1 << 15), (1 << 15) - 1)
    return st.builds(
        kind, *(bits(WIDTHS[f.name]) if f.name in WIDTHS else signed for f in fields(kind))
    )


@st.composite
def packets(draw):
    opcode = draw(st.sampled_from(h.Opcode))
    kinds = CONTROL.get(opcode) or {"meth": h.Meth, "reth": h.Reth}
    if opcode in h.WRITES and draw(st.booleans()):
        kinds["tseth"] = h.Tseth
    if opcode in h.IMMEDIATES:
        kinds["immdt"] = h.ImmDt
    outer = draw(st.none() | IPV6)
    return Packet(
        draw(st.builds(Ethernet, octets(6), octets(6), vlan=st.none() | bits(16))),
        draw(IPV4 | IPV6),
        Udp(draw(bits(16))),
        draw(st.builds(h.Bth, st.just(opcode), bits(24), bits(24), bits(16), bits(1), bits(1))),
        outer,
        draw(st.none() | SRH) if outer else None,
        payload=draw(st.binary(max_size=70)) if opcode in h.WRITES else b"",
        **{name: draw(header(kind)) for name, kind in kinds.items()},
    )


@settings(deadline=None)
@given(packets())
def test_round_trip_ignores_ethernet_padding(packet):
    assert decode(encode(packet) + bytes(7)) == packet


@settings(deadline=None, max_examples=30)
@given(packets())
def test_every_cut_of_a_frame_is_a_decode_error(packet):
    frame = encode(packet)
    for size in range(len(frame)):
        with pytest.raises(DecodeError):
            decode(frame[:size])


def write(ip=None, payload=b"hello"):
    ip = ip or Ipv4(b"\n\0\0\1", b"\n\0\0\2")
    packet = Packet(Ethernet(bytes(6), bytes(6)), ip, Udp(7, 4791), h.Bth(h.Opcode.WRITE_ONLY))
    packet.meth, packet.tseth, packet.reth, packet.payload = h.Meth(), h.Tseth(9), h.Reth(), payload
    return encode(packet)


@pytest.mark.parametrize("length", range(5))
@pytest.mark.parametrize("ipv6", [False, True])
def test_scapy_builds_the_same_frame(length, ipv6):
    frame = write(Ipv6(bytes(16), bytes(16), 5, 2, 5) if ipv6 else None, b"x" * length)
    ip = IP(src="10.0.0.1", dst="10.0.0.2", id=0, flags="DF")
    if ipv6:
        ip = IPv6(src="::", dst="::", tc=5 << 2 | 2, fl=5)
    bth = BTH(opcode=0xCA, padcount=-length % 4, resv7=0x10)
    body = frame[14 + len(ip) + 20 : -4]
    ether = Ether(src=bytes(6), dst=bytes(6))
    assert frame == bytes(ether / ip / UDP(sport=7, dport=4791, chksum=0) / bth / Raw(body))


def patched(frame, at, value):
    return frame[:at] + bytes([value]) + frame[at + 1 :]


@pytest.mark.parametrize(
    ("at", "value", "error", "message"),
    [
        (13, 0x06, NotMrc, "EtherType 0x0806"),
        (14, 0x46, NotMrc, "options"),
        (14, 0x65, NotMrc, "version 6"),
        (20, 0x20, NotMrc, "fragment"),
        (23, 6, NotMrc, "protocol 6"),
        (36, 0, NotMrc, "port 183"),
        (17, 200, Malformed, "past the frame"),
        (17, 75, Malformed, "multiple of 4"),
        (17, 68, Malformed, "too short"),
    ],
)
def test_errors_name_their_cause(at, value, error, message):
    with pytest.raises(error, match=message):
        decode(patched(write(), at, value))


def test_icrc_covers_the_payload_but_not_the_ttl():
    assert not decode(patched(write(), 79, 0)).icrc_ok
    assert decode(patched(write(), 22, 1)).icrc_ok


@pytest.mark.parametrize(("size", "timestamp"), [(54, 0), (61, 0), (62, 9), (90, 9)])
def test_trimmed_packet_keeps_the_headers_that_fit(size, timestamp):
    packet = decode(patched(write(), 15, 47 << 2)[:size])
    assert (packet.trimmed, packet.timestamp, packet.payload) == (True, timestamp, b"")
