from dataclasses import replace

import pytest
from amaranth import Module
from amaranth.lib.memory import Memory

from openrdma_sim.model.timed.timing import DOORBELL_TO_READ
from openrdma_sim.signoff.bench import latency, rates, stream
from openrdma_sim.signoff.bench.baselines import submission
from openrdma_sim.signoff.bench.baselines.go_back_n import GoBackN
from openrdma_sim.signoff.bench.limits import lasting, limit
from openrdma_sim.signoff.bench.load import KIB, MIB, Load
from openrdma_sim.signoff.bench.memories import added_bits, memory_bits
from openrdma_sim.world.gpu import WrongResult
from openrdma_sim.world.settings import FabricSettings

WIDE = Load(64 * KIB, config=rates.WIDE, clock_mhz=400)


@pytest.mark.parametrize(
    ("load", "wire", "bus"),
    [
        # 82 bytes of headers and iCRC, and 24 more on the wire.
        (WIDE, 400 * 4096 / 4202, 8 * 4096 / (33 * 2.5)),
        (replace(WIDE, size=KIB), 400 * 1024 / 1130, 8 * 1024 / (9 * 2.5)),
        (Load(303), 100 * 303 / 410, 8 * 303 / (7 * 4)),
        (Load(4097, aligned=False), 100 * 4097 / (4202 + 110), 8 * 4097 / (68 * 4)),
        (Load(KIB, signalled=True), 100 * 1024 / (1130 + 110), 8 * 1024 / (20 * 4)),
        (rates.SMALL, 400 * 8 / 114, 8 * 8 / (2 * 4)),
        (replace(rates.SMALL, read_tags=32), 400 * 8 / 114, 32 * 8 * 8 / 1000),
    ],
)
def test_limits(load, wire, bus):
    most = limit(load)
    assert (most.wire, most.bus, most.gbps) == pytest.approx((wire, bus, min(wire, bus)))


def test_a_run_lasts_its_time_and_its_whole_rate_includes_the_latency():
    load = lasting(Load(4097, qps=3, aligned=False, both_ways=True), 50)
    outcome = stream.run(load, "model")
    assert 55 < outcome.us < 62
    assert outcome.whole == pytest.approx(8 * load.payload / outcome.us / 1000)
    assert outcome.whole < 0.95 * limit(load).gbps < outcome.steady < limit(load).gbps
    assert outcome.counters["tx_packets"] == 2 * 3 * (2 * load.puts + 1)


def test_wrong_bytes_fail_a_run():
    load = Load(256, puts=4)
    with pytest.raises(WrongResult, match="wrong bytes"):
        with stream.open_cluster(load, "model") as cluster:
            receiver = cluster.nodes[1]

            def spoil(axi_id, address, data):
                if len(data) == load.size:
                    buffer, at = receiver.memory.locate(address, 1)
                    buffer.backing[at] ^= 1

            receiver.bus.write_watchers.append(spoil)
            stream.measure(cluster, load)


def test_read_tags_limit_the_rate():
    load = lasting(Load(8, read_tags=8), 50)
    assert stream.run(load, "model").steady == pytest.approx(8 * 8 * 8 / 1000, rel=0.01)


def test_the_rtl_shows_where_its_cycles_went():
    outcome = stream.run(lasting(rates.BULK, 80), "native")
    # A packet takes 84 cycles of the wire, and has 64 beats of payload in a frame of 66.
    assert outcome.buses["sender dma_r"]["busy"] == pytest.approx(64 / 84, abs=0.02)
    assert outcome.buses["sender tx"]["busy"] == pytest.approx(66 / 84, abs=0.02)


def test_the_model_has_the_latencies_of_the_rtl():
    assert latency.stages("model") == pytest.approx(latency.stages("native"), abs=3)


def test_a_memory_counts_once_for_each_read_port():
    inner, top = Module(), Module()
    top.submodules.block = inner
    inner.submodules.table = table = Memory(shape=9, depth=32, init=[])
    table.write_port(), table.read_port(), table.read_port()
    assert memory_bits(top) == {"block.table": 2 * 9 * 32}


def test_a_table_that_splits_into_banks_adds_only_what_it_grows_by():
    few = {"a.tokens": 100, "a.fixed": 7, "b.states": 10}
    many = {"a.tokens_bank0": 400, "a.tokens_bank1": 400, "a.fixed": 7, "b.states": 80}
    assert added_bits(few, many) == {"a.tokens": 700, "b.states": 70}


def test_go_back_n_loses_a_round_trip_for_each_loss():
    load = replace(rates.BULK, puts=128 * MIB // rates.BULK.size)
    most = limit(load).gbps
    assert GoBackN(load).goodput() == pytest.approx(most, rel=0.002)
    lossy = replace(load, fabric=FabricSettings(loss=0.002))
    # A round trip and a fetch take about 25 packets' time.
    assert GoBackN(lossy).goodput() == pytest.approx(most / (1 + 0.002 * 25), rel=0.015)


def test_each_way_to_submit_pays_its_own_costs():
    idle = submission.Work(1, 0, 64, puts=1)
    token, ibgda, proxy = (submission.run(method, idle)[0] for method in submission.METHODS)
    wqe_read_ns = 4 * DOORBELL_TO_READ + 1000
    assert ibgda - token == pytest.approx(3 * submission.L2_TRIP_NS + wqe_read_ns)
    assert proxy - token == pytest.approx(submission.PROXY_POST_NS + 500)


@pytest.mark.slow
@pytest.mark.parametrize("signalled", [False, True])
def test_small_packets_of_many_qps_do_not_outrun_the_responder(signalled):
    load = Load(8, puts=8 if signalled else 64, qps=256, signalled=signalled)
    assert stream.run(load, "native").counters["rx_overruns"] == 0
