"""The Lua dissector under tshark, against published frames and the model's own codec."""

import json

import pytest

from openrdma_sim.model import codec
from openrdma_sim.scenario import load, run
from openrdma_sim.views.capture import reader
from openrdma_sim.views.capture.writer import PcapWriter
from openrdma_sim.world.frames import flip_bit, peek
from tests.common import VECTORS

from .helpers import cli, tshark

pytestmark = pytest.mark.slow
published = pytest.mark.skipif(not VECTORS.exists(), reason="the published vectors are absent")

ENVELOPE = ("ethernet", "ipv4", "ipv6", "outer_ipv6", "srh", "udp")


def dissect(capture):
    """For each frame, every field of the protocol by its filter name."""

    def flatten(tree):
        for name, value in tree.items():
            yield from flatten(value) if isinstance(value, dict) else [(name, value)]

    frames = json.loads(tshark(capture, "-T", "json", "--no-duplicate-keys", "-J", "mrc"))
    return [dict(flatten(frame["_source"]["layers"].get("mrc", {}))) for frame in frames]


def capture_of(folder, frames):
    cli("dissector", "--out", folder)
    writer = PcapWriter(folder / "frames.pcap")
    for frame in frames:
        writer.write(0, frame)
    writer.close()
    return folder / "frames.pcap"


def vectors(name):
    frames = json.loads((VECTORS / name).read_text())["frames"]
    return [bytes.fromhex(frame["hex"]) for frame in frames], [frame["fields"] for frame in frames]


def number(text):
    return int({"True": "1", "False": "0"}.get(text, text), 0) if isinstance(text, str) else text


def agree(shown, fields, icrc_ok):
    expected = {
        f"mrc.{header}.{name}": number(value)
        for header, own in fields.items()
        if isinstance(own, dict) and header not in (*ENVELOPE, "derived")
        for name, value in own.items()
        if name != "byte4"
    }
    expected |= {f"mrc.{name}": value for name, value in fields["derived"].items()}
    if not fields["derived"]["trimmed"]:
        payload = fields.get("payload_hex", "")
        assert shown.pop("mrc.payload", "").replace(":", "") == payload
        expected |= {"mrc.icrc": int(fields["icrc_hex"], 16), "mrc.icrc_ok": icrc_ok}
        expected["mrc.payload_length"] = len(payload) // 2
    apart = ("mrc.seth.missing", "mrc.bad_icrc", "_ws")
    assert {key: number(shown[key]) for key in shown if not key.startswith(apart)} == expected
    assert ("mrc.bad_icrc" in shown) == (not icrc_ok and not fields["derived"]["trimmed"])


@published
def test_every_field_of_every_published_frame(tmp_path):
    frames, described = vectors("mrc-frames.json")
    for shown, fields in zip(dissect(capture_of(tmp_path, frames)), described, strict=True):
        agree(shown, fields, icrc_ok=True)


@published
def test_plain_roce_has_its_icrc_checked_and_keeps_its_own_dissector(tmp_path):
    frames, _ = vectors("roce-icrc.json")
    spoilt = [flip_bit(frame, 8 * (len(frame) - 5)) for frame in frames]
    capture = capture_of(tmp_path, frames + spoilt)
    rows = tshark(capture, "-T", "fields", "-e", "mrc.icrc_ok", "-e", "infiniband.bth.opcode")
    verdicts = [[number(cell) for cell in row.split()] for row in rows.splitlines()]
    opcodes = [codec.decode(frame).bth.opcode for frame in frames]
    assert verdicts == [[good, opcode] for good in (1, 0) for opcode in opcodes]


@pytest.fixture(scope="module")
def rough_run(tmp_path_factory):
    """Every envelope, into one node, through a fabric that trims, drops and corrupts."""
    folder = tmp_path_factory.mktemp("rough")
    flows = "".join(
        f'[[flow]]\nsrc = {n + 1}\ndst = 0\nbytes = 100_003\nmtu = 1024\nenvelope = "{envelope}"\n'
        f"start_psn = {(1 << 24) - 20}\n"
        for n, envelope in enumerate(("ipv4", "ipv6", "srv6"))
    )
    fabric = '[fabric]\nnodes = 4\ntrim = true\nqueue = "16 KiB"\nloss = 0.05\ncorrupt = 0.05\n'
    (folder / "rough.toml").write_text(fabric + flows)
    assert run(load(folder / "rough.toml"), "model", folder)["ok"]
    return folder


def test_our_own_captures_read_as_the_models_codec_reads_them(rough_run):
    seen = set()
    for capture in (rough_run / "node0-rx.pcap", rough_run / "node0-tx.pcap"):
        for shown, captured in zip(dissect(capture), reader.read(capture), strict=True):
            try:
                packet = codec.decode(captured.frame)
            except codec.DecodeError:
                continue
            agree(shown, fields := codec.describe(packet), packet.icrc_ok)
            seen |= {*fields, "trimmed" if packet.trimmed else packet.icrc_ok}
    assert seen >= {"ipv4", "ipv6", "outer_ipv6", "immdt", "aeth", "seth", "neth", "peth"}
    assert seen >= {"trimmed", True, False}


def test_a_sack_lists_its_holes_across_the_psn_wrap(rough_run):
    capture, listed = rough_run / "node0-tx.pcap", set()
    for shown, captured in zip(dissect(capture), reader.read(capture), strict=True):
        if seth := codec.decode(captured.frame).seth:
            bits = range(max(1 - seth.sack_offset, 0), seth.sack_bitmap.bit_length())
            holes = [n for n in bits if not seth.sack_bitmap >> n & 1]
            missing = shown.get("mrc.seth.missing", [])
            missing = [int(psn) for psn in ([missing] if isinstance(missing, str) else missing)]
            assert missing == [(seth.cack_psn + seth.sack_offset + n) % (1 << 24) for n in holes]
            listed.update(missing)
    assert min(listed) < 100 and max(listed) > (1 << 24) - 100


def test_frames_cut_or_damaged_anywhere_raise_no_lua_error(rough_run, tmp_path):
    frames = [captured.frame for captured in reader.read(rough_run / "node0-rx.pcap")]
    kinds = {(h.opcode, h.bth): h.frame for frame in frames if (h := peek(frame))}
    damaged = [frame[:size] for frame in kinds.values() for size in range(14, 170, 3)]
    damaged += [flip_bit(f, bit) for f in kinds.values() for bit in range(96, 8 * 62, 3)]
    capture = capture_of(tmp_path, damaged)
    assert tshark(capture, "-Y", "_ws.lua.error") == ""
    assert "[malformed]" in tshark(capture, "-Y", "mrc.malformed")
