"""Each checker must fire when a model NIC's outputs are tampered with, and only then."""

from unittest.mock import Mock

import pytest

from openrdma.abi import token
from openrdma.abi.causes import Cause
from openrdma.abi.records import EVENT, AxiId, EventKind
from openrdma.abi.registers import EVENT_BASE
from openrdma.abi.wire import Opcode
from openrdma.verbs import QpAttributes
from openrdma_sim.checks.checkers import BrokenPromise, Promise
from openrdma_sim.cluster import Cluster
from openrdma_sim.model.requester import Requester
from openrdma_sim.world.frames import flip_bit, peek
from openrdma_sim.world.kernel import US
from openrdma_sim.world.settings import Fault, HostSettings
from openrdma_sim.world.watchdog import NoProgress

DATA = bytes(range(251)) * 40
SHORT_PUT = token.put(0, 0, 1)


class Pair:
    def __init__(self, cluster, **attributes):
        self.cluster = cluster
        self.a, self.b = a, b = cluster.nodes
        self.source, self.target = a.buffer(DATA, offset=5), b.buffer(len(DATA), offset=77)
        self.flags = b.buffer(4)
        self.near, _ = cluster.connect(a, b, QpAttributes(**attributes))
        self.doorbell = self.near.context(self.source, self.target, self.flags).doorbell
        cluster.flush()

    def transfer(self, word=None, patience_us=1000):
        def program(thread):
            yield from thread.post(self.near.queue, self.doorbell, word or put)
            yield from thread.quiet(self.near.queue)

        put = token.put_signal(0, 0, len(DATA))
        self.cluster.run(self.a.gpu.launch(program), patience_us=patience_us)

    def forge(self, node, axi_id, address, data):
        """A write that the NIC never made, and so must get no response to."""
        node.bus.nic = Mock(wraps=node.nic, write_done=Mock())
        node.dma_write(self.cluster.kernel.now, axi_id, address, data)

    def breaks(self, promise, detail, word=None):
        with pytest.raises(BrokenPromise, match=detail) as caught:
            self.transfer(word, patience_us=300)
            self.cluster.run_for(150)
        assert caught.value.promise == promise


@pytest.fixture
def pair():
    with Cluster() as cluster:
        yield Pair(cluster)


@pytest.fixture
def portable_pair():
    with Cluster(host=HostSettings(stock_nodes=[1])) as cluster:
        yield Pair(cluster)


def tamper(node, output, change):
    """`change` gets the honest method, then the NIC's arguments."""
    honest = getattr(node, output)
    setattr(node, output, lambda *args: change(honest, *args))


def alter_writes(node, change):
    def transmit(honest, time, port, frame):
        headers = peek(frame)
        honest(time, port, change(frame, headers) if headers.is_write else frame)

    tamper(node, "transmit", transmit)


def test_an_honest_nic_passes_under_every_impairment(pair):
    pair.cluster.fabric.configure(loss=0.2, duplicate=0.2, corrupt=0.1)
    for _ in range(20):
        pair.transfer(patience_us=10_000)
    assert pair.target.read() == DATA and pair.flags.word(0) == 20


@pytest.mark.covers("one-store-checker")
def test_fetching_anything_but_payload(pair):
    wqe = pair.a.memory.allocate(64)
    tamper(pair.a, "dma_read", lambda read, time, _, size: read(time, wqe.bus_address, size))
    pair.breaks(Promise.ONE_STORE, "in no readable region")


@pytest.mark.covers("one-store-checker")
def test_sending_to_another_address_than_the_token_gave(pair):
    alter_writes(pair.a, lambda frame, headers: flip_bit(frame, 8 * (headers.bth + 27)))
    pair.breaks(Promise.ONE_STORE, "its token asks for")


@pytest.mark.covers("one-store-checker")
def test_reading_unmapped_memory(pair):
    pair.a.memory.free(pair.source)
    pair.breaks(Promise.ONE_STORE, "unmapped or across 4 KiB")


@pytest.mark.covers("one-store-checker")
def test_sending_a_packet_that_no_token_asked_for(pair):
    pair.a.nic.doorbell(pair.cluster.kernel.now, pair.doorbell, SHORT_PUT.to_bytes(8, "little"))
    pair.breaks(Promise.ONE_STORE, "no token asked for PSN 1", SHORT_PUT)


@pytest.mark.covers("flag-after-data-checker")
def test_acknowledging_a_packet_that_is_not_in_memory(pair):
    def eager(transmit, time, port, frame):
        is_ack = (headers := peek(frame)).opcode == Opcode.ACK
        transmit(time, port, flip_bit(frame, 8 * (headers.bth + 10)) if is_ack else frame)

    tamper(pair.b, "transmit", eager)
    pair.breaks(Promise.FLAG_AFTER_DATA, "acknowledged PSN 2.. with only")


@pytest.mark.covers("exactly-once-checker")
def test_writing_after_a_fence_has_released_the_memory(pair):
    def hasty(write, time, axi_id, address, data):
        if axi_id == AxiId.PAYLOAD:
            held.append((axi_id, address, data))
            pair.cluster.kernel.at(time + US, pair.b.nic.write_done, time + US, axi_id, False)
        else:
            write(time, axi_id, address, data)

    held = []
    tamper(pair.b, "dma_write", hasty)
    tamper(pair.b, "transmit", lambda *_: None)
    pair.a.gpu.store(pair.doorbell, SHORT_PUT.to_bytes(8, "little"))
    pair.cluster.run_for(10)
    pair.b.driver.deregister(pair.b.regions[pair.target])
    pair.b.bus.nic = Mock(wraps=pair.b.nic, write_done=Mock())
    pair.b.bus.dma_write(pair.cluster.kernel.now, *held[0])
    with pytest.raises(BrokenPromise, match="after its release"):
        pair.cluster.run_for(2)


@pytest.mark.covers("flag-after-data-checker")
def test_storing_a_flag_without_waiting_for_the_payloads_response(pair):
    def hasty(write, time, axi_id, address, data):
        write(time, axi_id, address, data)
        if axi_id == AxiId.PAYLOAD:
            pair.cluster.kernel.at(time + US, pair.b.nic.write_done, time + US, axi_id, False)

    pair.b.bus.write_delay_ns[AxiId.PAYLOAD] = 20_000
    tamper(pair.b, "dma_write", hasty)
    pair.breaks(Promise.FLAG_AFTER_DATA, "landed before|acknowledged PSN")


@pytest.mark.covers("flag-after-data-checker")
def test_sending_a_portable_flag_before_the_ack_of_its_data(portable_pair, monkeypatch):
    monkeypatch.setattr(Requester, "may_send", lambda *_: True)
    portable_pair.breaks(Promise.FLAG_AFTER_DATA, "PSN 3 of QP 0 left with a transport ACK only")


@pytest.mark.covers("flag-after-data-checker")
def test_a_portable_flag_that_lands_before_its_data(portable_pair, monkeypatch):
    """The receiver's checker sees it too, though on the wire it is a write like any other."""
    monkeypatch.setattr(Requester, "may_send", lambda *_: True)
    portable_pair.a.checkers.waived.add(Promise.FLAG_AFTER_DATA)
    portable_pair.cluster.fabric.hooks.append(lambda t: setattr(t, "drop", t.headers.psn == 1))
    portable_pair.breaks(Promise.FLAG_AFTER_DATA, "the flag with PSN 3 landed before")


@pytest.mark.covers("one-store-checker")
def test_a_portable_flag_with_another_value_than_the_token_gave(portable_pair):
    alter_writes(portable_pair.a, lambda frame, headers: flip_bit(frame, 8 * (headers.end - 8)))
    portable_pair.breaks(Promise.ONE_STORE, "has 06000000, not 07000000", token.signal(0, 7))


@pytest.mark.covers("flag-after-data-checker")
def test_a_flag_that_overtakes_a_lost_packet(pair):
    def lose_first(transit):
        transit.drop = transit.headers.is_write and transit.headers.psn == 0

    def store_at_once(start, port, frame):
        if (headers := peek(frame)).is_write and headers.write()[3]:
            pair.forge(pair.b, AxiId.FLAG, pair.flags.bus_address, b"\1\0\0\0")

    pair.cluster.fabric.hooks.append(lose_first)
    pair.b.rx_taps.append(store_at_once)
    pair.breaks(Promise.FLAG_AFTER_DATA, "landed before PSN 0")


@pytest.mark.covers("exactly-once-checker")
def test_placing_a_late_duplicate(pair):
    pair.transfer()
    pair.forge(pair.b, AxiId.PAYLOAD, pair.target.bus_address, DATA[:100])
    with pytest.raises(BrokenPromise, match="no packet in any window") as caught:
        pair.cluster.run_for(2)
    assert caught.value.promise == Promise.EXACTLY_ONCE


@pytest.mark.covers("exactly-once-checker")
@pytest.mark.parametrize(
    ("shift", "detail"), [(-1, "guard bytes"), (4096, "unmapped"), (1, "across 4 KiB")]
)
def test_writing_beside_the_region(pair, shift, detail):
    def shifted(write, time, axi_id, address, data):
        write(time, axi_id, address + shift * (address == pair.target.bus_address), data)

    tamper(pair.b, "dma_write", shifted)
    pair.breaks(Promise.EXACTLY_ONCE, detail)


@pytest.mark.covers("exactly-once-checker")
def test_placing_other_bytes_than_arrived(pair):
    tamper(pair.b, "dma_write", lambda write, *args: write(*args[:3], flip_bit(args[3], 9)))
    pair.breaks(Promise.EXACTLY_ONCE, "no packet in any window")


@pytest.mark.covers("exactly-once-checker")
def test_ordered_placement_out_of_order(pair):
    pair.b.checkers.tables.qps[next(iter(pair.b.checkers.tables.qps))]["ordered"] = 1
    pair.cluster.fabric.hooks.append(lambda t: setattr(t, "delay_ns", 3000 * (t.headers.psn == 0)))
    pair.breaks(Promise.EXACTLY_ONCE, "after a later one")


@pytest.mark.covers("cpu-per-loss-checker")
def test_resending_without_a_command(pair):
    alter_writes(pair.a, lambda frame, headers: flip_bit(frame, 8 * (headers.bth + 8) + 5))
    pair.breaks(Promise.PAY_PER_LOSS, "without a command")


@pytest.mark.covers("cpu-per-loss-checker")
def test_sending_from_a_copy_of_the_payload(pair):
    tamper(pair.a, "transmit", lambda send, *args: (send(*args), send(*args)))
    pair.breaks(Promise.PAY_PER_LOSS, "had not just fetched")


@pytest.mark.covers("cpu-per-loss-checker")
def test_reporting_to_the_cpu_without_a_loss(pair):
    ring = pair.a.checkers.tables.register(EVENT_BASE)
    pair.forge(pair.a, AxiId.RECORD, ring, EVENT.encode(kind=EventKind.HOLES))
    pair.breaks(Promise.PAY_PER_LOSS, "no sign of a loss")


BAD_TOKEN = token.put(len(DATA), 0, 1)


def test_a_refused_token_that_all_hear_of_is_no_fault(pair):
    pair.transfer(BAD_TOKEN)
    pair.cluster.run_for(150)
    assert pair.near.queue.error == pair.near.qp.cause == Cause.BAD_INDEX


@pytest.mark.covers("no-silent-failure-checker")
@pytest.mark.parametrize(("deaf", "detail"), [("gpu", "status line"), ("cpu", "driver was not")])
def test_a_refused_token_that_one_side_never_hears_of(pair, deaf, detail):
    def silence(write, time, axi_id, address, data):
        to_gpu = address == pair.near.queue.line.bus_address
        write(time, axi_id, address, bytes(len(data)) if to_gpu == (deaf == "gpu") else data)

    tamper(pair.a, "dma_write", silence)
    pair.breaks(Promise.NO_SILENT_FAILURE, detail, BAD_TOKEN)


@pytest.mark.covers("no-silent-failure-checker")
@pytest.mark.parametrize("other_qp", [None, "stopped", "stopping", "unconnected", "created"])
def test_ignoring_a_failed_read(pair, other_qp):
    """Another QP is no excuse: not one that read the same source long ago, nor one that is busy."""
    if other_qp == "stopped":
        end, _ = pair.cluster.connect(pair.a, pair.b)
        doorbell = end.context(pair.source, pair.target).doorbell
        pair.cluster.flush()
        pair.a.gpu.store(doorbell, bytes(8))
        pair.cluster.run_for(120)
    elif other_qp == "unconnected":
        pair.a.create_qp(QpAttributes()).context(pair.source, pair.target)
    elif other_qp == "stopping":
        pair.a.gpu.store(Pair(pair.cluster).doorbell, bytes(8))
    pair.a.memory.poison(pair.source)
    tamper(pair.a.nic, "read_done", lambda done, time, data, error: done(time, data, False))
    if other_qp == "created":
        pair.transfer()
        pair.cluster.connect(pair.a, pair.b)
        with pytest.raises(BrokenPromise, match="no QP stopped"):
            pair.cluster.run_for(150)
    else:
        pair.breaks(Promise.NO_SILENT_FAILURE, "no QP stopped")


@pytest.mark.parametrize("down_us", [50, 200])
def test_the_time_to_stop_for_a_failed_read_counts_from_a_ports_return(pair, down_us):
    pair.a.memory.poison(pair.source)
    tamper(pair.a.nic, "read_done", lambda done, time, data, error: done(time, data, False))
    pair.cluster.add_fault(Fault(node=0, port=0, until_us=down_us))
    pair.a.gpu.store(pair.doorbell, token.put(0, 0, 8).to_bytes(8, "little"))
    pair.cluster.run_for(down_us + 95)
    with pytest.raises(BrokenPromise, match="no QP stopped"):
        pair.cluster.run_for(15)


def test_ports_that_flap_do_not_excuse_a_failed_read_for_ever(pair):
    pair.a.memory.poison(pair.source)
    tamper(pair.a.nic, "read_done", lambda done, time, data, error: done(time, data, False))
    pair.cluster.add_fault(Fault(node=0, port=0, until_us=10, every_us=20))
    pair.a.gpu.store(pair.doorbell, token.put(0, 0, 8).to_bytes(8, "little"))
    with pytest.raises(BrokenPromise, match="no QP stopped"):
        pair.cluster.run_for(230)


def test_the_watchdog_ends_a_run_that_hangs(pair):
    pair.cluster.add_fault(Fault(kind="pause", node=0))
    pair.cluster.fabric.configure(loss=1)
    with pytest.raises(NoProgress, match="no progress for 200 us"):
        pair.transfer(patience_us=200)
