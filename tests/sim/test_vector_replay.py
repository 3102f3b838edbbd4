"""Writes from another implementation's codec, replayed into one NIC."""

import json

import pytest

from openrdma_sim.scenario.replay import replay
from openrdma_sim.views.capture.writer import PcapWriter
from tests.common import VECTORS

WRITES = ["write", "ipv6_write", "srv6_srh", "srv6_usid", "srv6_ipv4"]

pytestmark = pytest.mark.skipif(not VECTORS.exists(), reason=f"{VECTORS} is absent")


@pytest.mark.parametrize("backend", ["model", "native"])
@pytest.mark.parametrize("name", WRITES)
def test_the_payload_is_placed_and_the_immediate_completes(tmp_path, name, backend):
    frames = json.loads((VECTORS / "mrc-frames.json").read_text())["frames"]
    vectors = {frame["name"]: frame for frame in frames}
    vector = vectors[f"{name}_frame"]
    fields = vector["fields"]
    ethernet, ip, bth = fields["ethernet"], fields.get("ipv4") or fields["ipv6"], fields["bth"]
    capture = PcapWriter(tmp_path / "in.pcap")
    capture.write(0, bytes.fromhex(vector["hex"]))
    capture.close()
    (tmp_path / "setup.toml").write_text(
        f"""
        [node]
        mac = "{ethernet["dst"]}"
        ip = "{ip["dst"]}"
        [[qp]]
        qpn = {bth["dqp"]}
        peer_qpn = 0x11
        peer_mac = "{ethernet["src"]}"
        peer_ip = "{ip["src"]}"
        start_psn = {bth["psn"]}
        first_rqmsn = {fields["meth"]["rqmsn"]}
        immediates = "completions"
        [[region]]
        rkey = {fields["reth"]["r_key"]}
        va = "{int(fields["reth"]["va"], 16) - 100:#x}"
        bytes = 200
        """
    )
    results = replay(tmp_path / "in.pcap", tmp_path / "setup.toml", backend, tmp_path)
    payload = bytes.fromhex(fields["payload_hex"])
    assert results["ok"] and results["answers"] == 2
    assert (tmp_path / "region0.bin").read_bytes() == bytes(100) + payload.ljust(100, b"\0")
    assert results["completions"] == [
        {"qpn": bth["dqp"], "immediate": fields["immdt"]["immediate"], "length": len(payload)}
    ]
