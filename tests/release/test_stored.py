"""What users stored with the first release still does what it did.

The `contents` topic checks each value as it is read. These check what comes of them.
"""

import json
import shutil

from . import stored
from .record import RELEASES

V1 = RELEASES[0]
STORED = V1 / "stored"


def test_the_scenario_runs_its_flows_faults_and_workloads():
    files = stored.simulated(V1)
    results = json.loads(files["results.json"])
    assert results["ok"] and results["seed"] == 7 and len(results["nodes"]) == 3
    assert files["flow0.bin"] == (STORED / "weights.txt").read_bytes()
    keys = ("src", "dst", "delivered_bytes", "queue_depth", "mpr", "max_wimm")
    flows = [tuple(flow[key] for key in keys) for flow in results["flows"][:3]]
    assert flows == [(2, 0, 448, 16, 1, 4), *2 * [(1, 0, 6000, 256, 1, 32)]]
    assert [fault["kind"] for fault in results["faults"]] == ["down", "slow", "lossy", "pause"]
    checked = {each["name"]: each["checked_bytes"] for each in results["workloads"]}
    assert checked == {"moe": 2340, "all_reduce": 3 * 768, "tiles": 3 * 2 * 96, "pipeline": 4 * 160}


def test_the_replay_setup_takes_its_capture():
    files = stored.replayed(V1)
    results = json.loads(files["results.json"])
    message, flag = bytes(range(256)) + b"the end.", (42).to_bytes(4, "little")
    assert files["region0.bin"] == message.ljust(512, b"\0") + flag.ljust(512, b"\0")
    completions = [(c["qpn"], c["immediate"], c["length"]) for c in results["completions"]]
    assert completions == [(0xC0FFEE, 0x600DF00D, len(message))]
    assert [(qp["qpn"], qp["state"]) for qp in results["qps"]] == [(0xC0FFEE, "RTS"), (0x21, "RTS")]


def test_the_board_gives_its_constraints_and_tied_pins():
    from openrdma_sim.boards.catalog import load_card

    board = load_card(STORED / "my_board")
    own = [file.name for file in board.constraints(2) if file.parent.name == "my_board"]
    assert own == ["pins.xdc", "qsfp0.xdc", "qsfp1.xdc", "placement.xdc"]
    assert board.tied(2) == {"fan_on": 1, "qsfp0_low_power": 0}


def test_a_qp_connects_to_the_stored_peer():
    from openrdma.verbs import PeerInfo, State
    from openrdma_sim.cluster import Cluster

    values = json.loads((STORED / "peer.json").read_text())
    peer = PeerInfo.from_dict(values)
    assert (peer.qpn, peer.ipv4, peer.psn, peer.mtu, peer.mpr) == (0xABC, "10.0.0.2", 77, 1024, 2)
    assert values.items() <= peer.to_dict().items()
    with Cluster("model") as cluster:
        node = cluster.nodes[0]
        qp = node.driver.create_qp(node.pd, None)
        qp.connect(peer)
        assert qp.state == State.RTS


def test_follow_tells_how_the_runs_lost_packet_was_resent():
    put = stored.followed(V1)
    assert (put["bytes"], put["psns"], put["signal_psn"]) == (1024, [0, 1, 2, 3], 4)
    assert put["lost_psns"] == [2]
    life = ["sent", "lost", "report", "command", "resent", "arrived", "placed"]
    assert [s["stage"] for s in put["steps"] if s["psn"] == 2 and s["stage"] in life] == life
    assert stored.openrdma("follow", STORED / "run").startswith("Put 0: 1,024 bytes from node 0")


def test_waves_lays_out_the_run_with_a_marker_on_the_loss(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    stored.openrdma("waves", run, "--no-open", "--put=0")
    assert "drop PSN 2" in (run / "waves.gtkw").read_text()
