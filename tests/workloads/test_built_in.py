"""The built-in workloads move what their shapes say, and check all of it."""

import pytest

from openrdma_sim.scenario import InputError, load, run
from openrdma_sim.workloads import Flags, Warp

TOKEN, ANSWER = 7408, 14336

SMALL = {
    "moe": "moe.tokens=2 moe.experts=10",
    "all-reduce": "all_reduce.bytes=72000 all_reduce.chunk=6000 all_reduce.warps=2"
    " all_reduce.slots=1",
    "tiles": "tiles.count=40 tiles.warps=8 tiles.compute_ns=2000",
    "pipeline": "pipeline.microbatches=3 pipeline.bytes=10000 pipeline.slots=1"
    " pipeline.forward_ns=1000 pipeline.backward_ns=2000",
}
AT_64 = {
    "moe": "moe.tokens=2 moe.experts=64 qp.mpr=1",
    "all-reduce": "all_reduce.bytes=16KiB",
    "tiles": "tiles.count=63 qp.mpr=1",
    "pipeline": "pipeline.microbatches=3 pipeline.bytes=8KiB pipeline.forward_ns=0"
    " pipeline.backward_ns=0",
}


def checked_bytes(document):
    nodes = document.fabric.nodes
    if moe := document.moe:
        return nodes * moe.tokens * 8 * (TOKEN + ANSWER) + 4 * nodes * moe.experts
    if document.all_reduce:
        return nodes * document.all_reduce.bytes
    if document.tiles:
        return nodes * document.tiles.count * document.tiles.bytes
    return 2 * (nodes - 1) * document.pipeline.microbatches * document.pipeline.bytes


def play(name, sets, backend="model", **options):
    scenario = load(name, sets.split())
    found = run(scenario, backend, **options)
    assert found["ok"], found["errors"]
    (workload,) = found["workloads"]
    assert workload["checked_bytes"] == checked_bytes(scenario.document)
    assert workload["sent_bytes"] == sum(flow["delivered_bytes"] for flow in found["flows"]) > 0
    return found


def total(found, key):
    return sum(flow[key] for flow in found["flows"])


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_on_the_rtl_under_loss(name):
    found = play(name, f"{SMALL[name]} fabric.nodes=3 fabric.loss=0.03", "native", lockstep=True)
    assert total(found, "resent") >= total(found, "lost") > 0


@pytest.mark.signoff
@pytest.mark.parametrize("name", AT_64)
def test_on_the_model_at_64_nodes(name):
    found = play(name, f"{AT_64[name]} fabric.nodes=64")
    assert all(node["counters"]["flags"] for node in found["nodes"]) and len(found["nodes"]) == 64


@pytest.mark.parametrize("name", SMALL)
def test_on_two_nodes_of_a_hostile_fabric(name):
    fabric = "fabric.nodes=2 fabric.loss=0.1 fabric.duplicate=0.4 fabric.corrupt=0.03"
    assert total(play(name, f"{SMALL[name]} {fabric} qp.start_psn=0xFFFFFA"), "duplicates")


@pytest.mark.parametrize("name", SMALL)
def test_a_bit_that_flips_in_one_gpu_is_noticed(name, monkeypatch):
    write = Warp.write

    def flipping(warp, slots, index, data):
        if warp.rank == 1 and not isinstance(slots, Flags):
            data = data[:-1] + bytes([data[-1] ^ 1])
        write(warp, slots, index, data)

    monkeypatch.setattr(Warp, "write", flipping)
    found = run(load(name, SMALL[name].split()))
    assert not found["ok"] and "is wrong at byte" in found["errors"][0]


def test_moe_has_deepeps_shapes_and_a_count_flag_for_each_expert():
    shape = load("moe").document.moe
    assert (shape.tokens, shape.top_k) == (128, 8)
    assert (shape.dispatch_bytes, shape.combine_bytes) == (TOKEN, ANSWER)
    found = play("moe", "moe.tokens=1 moe.experts=12")
    (moe,) = found["workloads"]
    assert 0 < moe["dispatch_us"] < moe["combine_us"] == moe["time_us"]
    # A node gets 3 counts for each of its 3 experts, and an answer from each of the other 9.
    assert [node["counters"]["flags"] for node in found["nodes"]] == [9 + 9] * 4
    assert moe["sent_bytes"] % (TOKEN + ANSWER) == 0


def test_a_ring_sends_each_byte_twice_but_for_one_share():
    found = play("all-reduce", "all_reduce.bytes=64KiB")
    assert [flow["bytes"] for flow in found["flows"] if flow["bytes"]] == [96 << 10] * 4


def test_tiles_travel_while_later_ones_are_computed():
    (tiles,) = play("tiles", "tiles.count=60 tiles.warps=4 fabric.loss=0")["workloads"]
    assert tiles["computed_us"] > 15 * 5 and tiles["time_us"] - tiles["computed_us"] < 10


def test_a_pipeline_overlaps_its_stages():
    (pipeline,) = play("pipeline", "pipeline.bytes=4KiB fabric.loss=0")["workloads"]
    bubble_and_work = (3 + 8) * (20 + 40)
    assert bubble_and_work < pipeline["time_us"] < 1.3 * bubble_and_work


def test_workloads_and_flows_share_a_fabric():
    sets = f"{SMALL['tiles']} {SMALL['pipeline']} flow.bytes=100000".split()
    found = run(load("tiles", sets))
    assert found["ok"] and [each["name"] for each in found["workloads"]] == ["tiles", "pipeline"]
    assert len(found["flows"]) == 1 + 12 + 6 and found["flows"][0]["bytes"] == 100_000


def test_depths_shrink_to_fit_a_full_mesh():
    scenario = load("tiles", ["fabric.nodes=256"])
    qp = scenario.job_qp
    assert (qp.queue_depth, qp.mpr, qp.max_wimm) == (128, 2, 16) and len(scenario.notes) == 3


@pytest.mark.parametrize(
    ("name", "sets", "message"),
    [
        ("moe", "moe.topk=2", 'moe.topk: unknown key; did you mean "top_k"'),
        ("moe", "moe.experts=4", "moe: top_k = 8 is above experts = 4"),
        ("moe", "moe.dispatch_bytes=17", "moe: dispatch_bytes must be at least 18"),
        ("moe", "fabric.nodes=1", "moe: a job needs at least 2 ranks"),
        ("moe", "moe.combine_bytes=15MiB", r"moe: takes .* GiB of memory on 4 nodes"),
        ("moe", "qp.placement=ordered", "nic.reorder_pages: is 128"),
        ("moe", "nic.mtu=1024 qp.mtu=2048", "qp.mtu: 2048 is above nic.mtu"),
        ("all-reduce", "all-reduce.bytes=1", 'did you mean "all_reduce"'),
        ("pipeline", "pipeline.bytes=16MiB", "pipeline.bytes: must be less than"),
        ("lossy", "qp.spray=false", "qp.spray: is for workloads; a flow has its own"),
    ],
)
def test_a_shape_that_cannot_run_is_refused(name, sets, message):
    with pytest.raises(InputError, match=message):
        load(name, sets.split())
