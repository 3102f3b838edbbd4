"""Has the installed release make the stored files that nobody writes by hand."""

import contextlib
import json
import shutil
import tempfile
from ipaddress import ip_address
from pathlib import Path

from .stored import openrdma

MADE = ("peer.json", "writes.pcap", "headers.pcap", "run")

# The rest of a run is large, or has the folder's path in it and is made again when it is missing.
_KEPT_OF_A_RUN = ("results.json", "waves.fst", "waves.json")


def make_all(folder):
    _peer(folder / "peer.json")
    _capture(folder / "writes.pcap", _writes())
    _capture(folder / "headers.pcap", _other_headers())
    _run(folder)


def _peer(file):
    from openrdma.verbs import QpAttributes
    from openrdma_sim.cluster import Cluster

    starts = {"start_psn": 77, "start_messages": 300, "start_rqmsn": 9}
    attributes = QpAttributes(mtu=1024, mpr=2, max_wimm=8, dynamic_mpr=True, **starts)
    with Cluster("model") as cluster:
        node = cluster.nodes[1]
        info = node.driver.create_qp(node.pd, None, attributes, qpn=0xABC).info()
    file.write_text(json.dumps(info.to_dict(), indent=1) + "\n")


def _packet(source, destination, bth, **rest):
    from openrdma_sim.model.codec import Packet
    from openrdma_sim.model.envelope import Ethernet, Ipv4, Ipv6, Udp

    ethernet = Ethernet(bytes.fromhex("020000000002"), bytes.fromhex("020000000001"))
    ip = (Ipv6 if ":" in source else Ipv4)(
        ip_address(source).packed, ip_address(destination).packed
    )
    return Packet(ethernet, ip, Udp(src_port=0xC123), bth, **rest)


def _writes():
    """For setup.toml: two packets out of order and across the PSN wrap, then a flag over IPv6."""
    from openrdma_sim.model.headers import Bth, ImmDt, Meth, Opcode, Reth, Tseth

    va, rkey = 0xF111222233334000, 0x789ABCDE
    over_ipv4 = "192.0.2.1", "198.51.100.2"
    yield _packet(
        *over_ipv4,
        Bth(Opcode.WRITE_LAST_IMM, 0xC0FFEE, psn=0, p_key=0x8001, ar=1, ts=1),
        meth=Meth(rqmsn=5, msn=1),
        tseth=Tseth(tx_timestamp=2),
        reth=Reth(va + 256, rkey, 264),
        immdt=ImmDt(0x600DF00D),
        payload=b"the end.",
    )
    yield _packet(
        *over_ipv4,
        Bth(Opcode.WRITE_FIRST, 0xC0FFEE, psn=0xFFFFFF, p_key=0x8001),
        meth=Meth(rqmsn=5, msn=1),
        reth=Reth(va, rkey, 264),
        payload=bytes(range(256)),
    )
    yield _packet(
        "2001:db8::1",
        "2001:db8::2",
        Bth(Opcode.WRITE_ONLY_IMM, 0x21, psn=0, ar=1),
        meth=Meth(rqmsn=1, msn=1),
        reth=Reth(va + 512, rkey, 0),
        immdt=ImmDt(42),
    )


def _other_headers():
    """With the writes, a packet with each header that `decode` knows."""
    from openrdma_sim.model import headers as h
    from openrdma_sim.model.envelope import Ipv6, Srh

    yield from _writes()
    hop = ip_address("fc00:0:1::").packed
    tunnel = {"outer": Ipv6(hop, hop), "srh": Srh((hop,))}
    for opcode, headers in {
        h.Opcode.ACK: {"aeth": h.Aeth(), **tunnel},
        h.Opcode.SACK: {"seth": h.Seth(), "cc_state": h.CcState()},
        h.Opcode.NACK: {"neth": h.Neth()},
        h.Opcode.PROBE: {"peth": h.Peth()},
        h.Opcode.ENDPOINT_REQUEST: {"erth": h.Erth()},
        h.Opcode.ENDPOINT_RESPONSE: {"eeth": h.Eeth()},
    }.items():
        yield _packet("2001:db8::1", "2001:db8::2", h.Bth(opcode), **headers)


def _capture(file, packets):
    from openrdma_sim.capture.writer import PcapWriter

    from openrdma_sim.model.codec import encode

    file.unlink(missing_ok=True)
    writer = PcapWriter(file)
    for number, packet in enumerate(packets):
        writer.write(1000 * number, encode(packet))
    writer.close()


def _run(folder):
    (folder / "run").mkdir(exist_ok=True)
    # The results name the scenario as it was typed, so it is typed without its folder.
    with tempfile.TemporaryDirectory() as out, contextlib.chdir(folder):
        openrdma("sim", "run.toml", "--backend=native", "--window=0:", "--out", out)
        for name in _KEPT_OF_A_RUN:
            shutil.copyfile(Path(out, name), Path("run", name))
