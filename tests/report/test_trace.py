"""What the report holds agrees with the captures and the results of its run."""

import base64
import json
import re
import zlib
from array import array
from itertools import accumulate

import pytest

from openrdma.abi.wire import PSN_MASK
from openrdma_sim.scenario import load, run
from openrdma_sim.views.capture import reader
from openrdma_sim.views.report import recorder
from openrdma_sim.views.report.packing import pack
from openrdma_sim.views.report.trace import NOT_ARRIVED, FlowTrace, Kind, Trace
from openrdma_sim.world.frames import peek

LOST = Kind.DROPPED | Kind.TRIMMED | Kind.CORRUPTED
FIRST_PSN = 0xFFFFC0


def unpack(table, flow=0):
    """The rows of one flow."""
    columns = {}
    for name, packed in table["columns"].items():
        code = {"Int8": "b", "Int16": "h", "Int32": "i", "Float64": "d"}[packed["type"]]
        values = array(code, zlib.decompress(base64.b64decode(packed["data"])))
        columns[name] = list(accumulate(values) if packed["steps"] else values)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return rows[sum(table["rows"][:flow]) :][: table["rows"][flow]]


def page(out):
    return (out / "report.html").read_text("utf-8")


def play(out, name, sets):
    found = run(load(name, sets.split()), out=out)
    return found, json.loads(re.search('application/json">(.*?)</script>', page(out))[1])["trace"]


def captured_writes(path):
    frames = ((each.time_ns, peek(each.frame)) for each in reader.read(path))
    return [(time, headers) for time, headers in frames if headers and headers.is_write]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    out = tmp_path_factory.mktemp("hostile")
    sets = f"flow.bytes=1MiB flow.start_psn={FIRST_PSN} fabric.corrupt=0.03 nic.ports=2"
    found, trace = play(out, "hostile", sets)
    assert found["ok"]
    return out, found["flows"][0], {name: unpack(it) for name, it in trace["tables"].items()}


def test_each_write_is_a_frame_of_the_senders_capture(hostile):
    out, _, tables = hostile
    shown = [
        (w["time"], FIRST_PSN + w["packet"] & PSN_MASK, bool(w["kind"] & Kind.RESENT), w["entropy"])
        for w in tables["writes"]
    ]
    sent = [(t, h.psn, h.resent, h.entropy) for t, h in captured_writes(out / "node0-tx.pcap")]
    assert sorted(shown) == sorted(sent) and [row[0] for row in shown] == [row[0] for row in sent]


def test_each_arrival_is_an_intact_frame_of_the_receivers_capture(hostile):
    out, _, tables = hostile
    captured = captured_writes(out / "node1-rx.pcap")
    intact = {(time, headers.psn) for time, headers in captured if headers.icrc_is_good()}
    arrived = [w for w in tables["writes"] if w["flight"] != NOT_ARRIVED]
    assert {
        (w["time"] + w["flight"], FIRST_PSN + w["packet"] & PSN_MASK) for w in arrived
    } <= intact
    assert all(bool(w["kind"] & LOST) == (w["flight"] == NOT_ARRIVED) for w in tables["writes"])


def test_losses_paths_and_bytes_add_up_to_the_results(hostile):
    _, flow, tables = hostile
    writes = tables["writes"]
    dropped, corrupted = (
        sum(bool(w["kind"] & k) for w in writes) for k in (Kind.DROPPED, Kind.CORRUPTED)
    )
    assert dropped and corrupted and dropped + corrupted == flow["lost"]
    assert [sum(w["path"] == n for w in writes) for n in range(16)] == flow["path_packets"]
    assert sum(w["size"] for w in writes if w["kind"] & Kind.FIRST) == flow["bytes"]


def test_a_flag_lands_soon_after_the_last_packet_before_it(hostile):
    _, flow, tables = hostile
    first = [w for w in tables["writes"] if w["kind"] & Kind.FIRST]
    flags = tables["flags"]
    assert [f["packet"] for f in flags] == sorted(
        w["packet"] for w in first if w["kind"] & Kind.FLAG
    )
    for flag in flags:
        ready = max(w["time"] + w["flight"] for w in first if w["packet"] <= flag["packet"])
        assert 500 < flag["time"] - ready < 5000
    assert len(flags) == 16 and flags[-1]["time"] == int(flow["last_flag_us"] * 1000)
    # One store posted all 16 tokens.
    assert flow["flag_latency_us"]["max"] == flow["last_flag_us"] - flow["first_doorbell_us"]
    assert flags[-1]["latency"] == int(flow["flag_latency_us"]["max"] * 1000)


def test_an_incast_shows_trims_and_a_shrinking_window(tmp_path):
    found, trace = play(tmp_path, "incast-trim", "flow.bytes=256KiB")
    for n, flow in enumerate(found["flows"]):
        writes = unpack(trace["tables"]["writes"], n)
        assert sum(bool(w["kind"] & Kind.TRIMMED) for w in writes) == flow["lost"]
    sizes = [row["size"] for row in unpack(trace["tables"]["windows"])]
    assert found["flows"][0]["lost"] and min(sizes) < sizes[0] / 2


def test_only_a_dead_path_is_shown_as_suspended(tmp_path):
    _, trace = play(tmp_path, "path-down", "flow.bytes=2MiB fault.at_us=50")
    health = unpack(trace["tables"]["health"])
    assert {row["path"] for row in health} == {3}
    assert health[-1]["suspended"] == health[-1]["known"] > 8


def test_a_full_trace_holds_the_first_writes_and_the_page_says_so(tmp_path, monkeypatch):
    whole, trace = play(tmp_path, "lossy", "flow.bytes=1MiB")
    assert trace["full_at"] is None and "The charts hold" not in page(tmp_path)
    monkeypatch.setattr(recorder, "MAX_WRITES", 100)
    found, cut = play(tmp_path, "lossy", "flow.bytes=1MiB")
    writes, flags = (unpack(trace["tables"][name]) for name in ("writes", "flags"))
    assert unpack(cut["tables"]["writes"])[:50] == writes[:50]
    assert cut["tables"]["writes"]["rows"] == [100] and cut["full_at"] == writes[100]["time"]
    assert unpack(cut["tables"]["flags"]) == flags[:5]
    assert found["flows"] == whole["flows"] and "hold the first 100 writes" in page(tmp_path)


def test_depth_counts_from_the_oldest_missing_packet():
    flow = FlowTrace(0)
    # Packet 1 is lost and resent, 4 overtakes 3, and 2 comes twice.
    sends = [
        (0, 0, 5),
        (1, 1, -1),
        (2, 2, 5),
        (3, 3, 9),
        (4, 4, 5),
        (5, 1, 5),
        (6, 2, 5),
        (9, 5, 5),
    ]
    for time, packet, flight in sends:
        flow.writes.add(time, packet, 0, 0, 0, 0, flight, 0)
    flow.finish()
    assert list(flow.writes["depth"]) == [0, 0, 1, 0, 3, 0, 0, 0]
    assert [kind == Kind.FIRST for kind in flow.writes["kind"]] == [1, 0, 1, 1, 1, 1, 0, 1]


@pytest.mark.parametrize("size", [0, 127, 128, 32767, 32768, (1 << 31) - 1, 1 << 31, 10**13])
def test_values_at_the_edge_of_each_type_survive_packing(size):
    flow = FlowTrace(0)
    flow.windows.add(size, size)
    flow.windows.add(0, -size)
    rows = unpack(pack(Trace(0, 4000, 1, 8, 100, [flow]))["tables"]["windows"])
    assert rows == [{"time": size, "size": size}, {"time": 0, "size": -size}]


def test_recording_changes_nothing_in_a_run(tmp_path):
    assert run(load("demo"), out=tmp_path)["flows"] == run(load("demo"))["flows"]
