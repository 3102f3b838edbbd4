"""The rules that prevent known hangs, in each case with the fault that would cause the hang."""

from dataclasses import replace

import pytest

from openrdma.abi import registers, token
from openrdma.abi.records import EVENT, PACKET, PROGRESS, TICK_NS, AxiId, EventKind
from openrdma.verbs import Cause, QpAttributes
from openrdma_sim.model.headers import NackReason, Opcode, Syndrome
from openrdma_sim.ports import Board
from openrdma_sim.world.settings import HostSettings

from .flows import PSNS, Flow, Tap, assert_stopped, counter, drop, landings, pause_cpus
from .peer import FIRST_PSN, Peer


def log_records(node):
    """A list that gets each record of a send log as it lands."""
    records = []

    def watch(axi_id, address, data):
        if not node.driver.wakes_on(address):
            records.extend(PACKET.decode(data[at:]) for at in range(0, len(data), PACKET.size))

    node.bus.write_watchers.append(watch)
    return records


def command(node, record, **changes):
    """Hands a log record back, as recovery would."""
    words = PACKET.encode(**record | changes)
    for at in range(0, 4 * registers.COMMAND.words, 4):
        value = int.from_bytes(words[at : at + 4], "little")
        node.device.write_register(registers.COMMAND.offset + at, value)


@pytest.mark.covers("scheduling")
def test_a_qp_with_nothing_unacknowledged_sends_on_a_full_window(network):
    flow = Flow(network(), 7 * 4096, nscc=False, window_packets=2)
    drop(flow.cluster, lambda transit: transit.headers.opcode == Opcode.SACK)
    pause_cpus(flow.cluster)
    flow.start().finish()
    assert counter(flow.near.node, "rx_sacks") == counter(flow.near.node, "tx_resent") == 0


@pytest.mark.covers("scheduling")
def test_only_rcvd_bytes_lowers_inflight(network):
    peer = Peer(network(nodes=1), nscc=False, window_packets=4, timeout=10)
    sent = peer.pull(12)
    assert len(sent) == 4 and sent[-1].bth.ar
    peer.send(peer.nack(sent[0], NackReason.TRIMMED), wait_us=12)
    assert (len(peer.tap.resent), len(peer.tap.new)) == (1, 4)
    peer.send(peer.sack(sent[:3]))
    # rcvd_bytes is rounded up, which may let one more go.
    assert len(peer.tap.new) in (7, 8)


@pytest.mark.covers("recovery")
def test_a_resend_passes_a_window_that_has_shrunk(network):
    peer = Peer(network(nodes=1), size=1 << 19, timeout=10)
    sent = peer.pull(100, wait_us=20)
    peer.send(peer.sack(sent[:-3], rcv_cwnd_pen=127))
    new = peer.tap.new
    peer.send(peer.nack(sent[-3], NackReason.TRIMMED), wait_us=12)
    assert peer.qp.progress().cwnd < 2 * 4096 and peer.tap.new == new
    assert [packet.bth.psn for packet in peer.tap.resent] == [sent[-3].bth.psn]


@pytest.mark.covers("recovery")
def test_a_lost_final_ack_is_drawn_again_by_a_forced_resend(network):
    flow = Flow(network(), 100)
    tap = Tap(flow.near.node)
    drop(flow.cluster, lambda transit: transit.headers.opcode == Opcode.ACK and not tap.resent)
    flow.start().finish()
    assert len(tap.resent) == counter(flow.far.node, "rx_duplicates") == 1


@pytest.mark.covers("recovery")
def test_a_sack_cancels_a_resend_but_only_an_ack_a_forced_one(network):
    peer = Peer(network(nodes=1))
    records = log_records(peer.node)
    pause_cpus(peer.cluster)
    peer.send(peer.sack(peer.pull(2)))
    for force, expected in ((0, 0), (1, 1)):
        command(peer.node, records[1], force=force)
        assert len(peer.send()) == expected
    peer.send(peer.ack(1, msn=1))
    command(peer.node, records[1], force=1)
    assert not peer.send() and counter(peer.node, "commands_cancelled") == 2


@pytest.mark.covers("scheduling")
def test_more_resends_than_the_fetch_buffer_holds_wait_for_room(network):
    peer = Peer(network(nodes=1, link_gbps=10), size=1 << 18, nscc=False, window_packets=64)
    peer.memory.write(0, peer.rng.randbytes(1 << 18))
    records = log_records(peer.node)
    pause_cpus(peer.cluster)
    first = peer.pull(64, wait_us=230)
    for record in records[:]:
        command(peer.node, record)
    assert [it.payload for it in peer.send(wait_us=230)] == [it.payload for it in first]
    assert len(first) == 64


@pytest.mark.covers("flag-after-data")
def test_every_ack_follows_the_flags_that_it_covers(network):
    flow = Flow(network(duplicate=1.0), 1200, max_wimm=2)
    flow.far.node.bus.write_delay_ns[AxiId.FLAG] = 6000
    acks = []

    def note(transit):
        if transit.headers.opcode == Opcode.ACK:
            msn = int.from_bytes(transit.headers.after_bth[1:4])
            acks.append((transit.headers.psn, msn, flow.flags.word(0)))

    flow.cluster.fabric.hooks.append(note)
    flow.start(message=200).finish()
    assert counter(flow.far.node, "flags") == 6 and counter(flow.far.node, "rx_duplicates") >= 12
    # ACKs may be coalesced, but no more than two flags are ever in flight.
    assert len({msn // 2 for _, msn, _ in acks} - {0}) >= 3
    assert all(msn == (psn + 1) % PSNS and msn // 2 <= flag for psn, msn, flag in acks)


@pytest.mark.covers("scheduling")
def test_the_psn_window_moves_on_transport_acks_only_and_never_back(network):
    peer = Peer(network(nodes=1), size=1 << 17, mtu=256, mpr=1)
    pause_cpus(peer.cluster)
    sent = peer.pull(400, wait_us=10)
    assert len(sent) == 128 and not peer.send(peer.sack(sent))
    assert len(peer.send(peer.ack(9))) == 10
    assert not peer.send(peer.ack(4)) and peer.qp.progress().acked == FIRST_PSN + 9
    assert counter(peer.node, "rx_stale_feedback") == 1


@pytest.mark.covers("recovery")
def test_a_log_record_lands_before_any_report_that_names_it(network):
    cluster = network(loss=0.1, latency_ns=100, host=HostSettings(write_jitter_ns=1500))
    flow = Flow(cluster, 100_000, mtu=512, start_psn=PSNS - 100)
    node, qp, named = flow.near.node, flow.near.qp, []
    records, tables = log_records(node), node.checkers.tables
    events = tables.register(registers.EVENT_BASE)
    progress = tables.register(registers.PROGRESS_BASE) + PROGRESS.size * qp.index

    def watch(axi_id, address, data):
        psns = {PROGRESS.decode(data)["sent"]} - {PSNS - 101} if address == progress else set()
        if 0 <= address - events < EVENT.size * node.driver.settings.event_entries:
            event = EVENT.decode(data)
            missing = event["missing"] if event["kind"] == EventKind.HOLES else 0
            psns = {(event["psn"] + n) % PSNS for n in range(64) if missing >> n & 1}
        named.extend(psns)
        assert psns <= {r["psn"] for r in records if r["generation"] == qp.generation}

    node.bus.write_watchers.append(watch)
    flow.start().finish()
    assert len(named) > 30 and node.driver.reports


@pytest.mark.covers("flag-overtakes-on-pcie")
def test_flags_share_one_axi_id_as_do_an_ordered_qps_writes(network):
    cluster = network(host=HostSettings(write_jitter_ns=2000))
    flow = Flow(cluster, 3000, mpr=1, ordered=True)
    flags, payload = (landings(flow.far.node, buffer) for buffer in (flow.flags, flow.target))
    cluster.run(flow.post(*(token.put_signal(n, 0, 100) for n in range(60))))
    assert len({axi_id for axi_id, _, _ in flags}) == len({axi_id for axi_id, _, _ in payload}) == 1
    assert [data[0] for _, _, data in flags] == list(range(1, 61))
    assert [data for _, _, data in payload] == [flow.data[n : n + 100] for n in range(60)]


@pytest.mark.covers("flag-after-data")
def test_a_dma_error_cancels_queued_and_stashed_flags_and_acks(network):
    peer = Peer(network(nodes=1))
    peer.node.memory.poison(peer.memory, 0, 1)
    peer.node.bus.write_delay_ns[AxiId.PAYLOAD] = 2000
    queued, stashed = peer.flag(1, rqmsn=1, value=7), peer.flag(3, rqmsn=2, value=8)
    peer.send(peer.write(0, ar=1), queued, stashed, wait_us=8)
    assert [p.aeth.syndrome for p in peer.tap.of(Opcode.ACK)] == [Syndrome.REMOTE_OPERATION]
    assert_stopped(peer.cluster, peer.end, Cause.DMA_WRITE)
    peer.send(peer.write(2, offset=100), wait_us=8)
    assert {(p.aeth.syndrome, p.aeth.msn) for p in peer.tap.of(Opcode.ACK)} == {(0x63, 0)}
    assert not any(peer.flags.read()) and not any(peer.memory.read())


@pytest.mark.covers("overload")
def test_acks_that_wait_for_a_slow_port_hold_up_no_flag_but_do_a_fence(network, monkeypatch):
    """Of 2,000 ACKs, the port sends 150 while the flags come."""

    def slow_transmitter(*arguments, **options):
        return replace(Board(*arguments, **options), link_gbps=1)

    monkeypatch.setattr("openrdma_sim.cluster.Board", slow_transmitter)
    peer, count = Peer(network(nodes=1)), 2000
    flags = [peer.flag(n, rqmsn=n + 1, value=n + 1) for n in range(count)]
    for first in range(0, count, 100):
        peer.send(*flags[first : first + 100], wait_us=5)
    assert peer.flags.word(0) == count

    before = counter(peer.node, "tx_acks")
    peer.node.device.write_register(registers.FENCE.offset, 1)
    while peer.node.device.read_register(registers.FENCE.offset):
        peer.cluster.run_for(1)
    fenced = counter(peer.node, "tx_acks")
    peer.send(wait_us=50)
    acks = peer.tap.of(Opcode.ACK)
    assert before < fenced == len(acks) < count // 4
    assert acks[-1].bth.psn == (FIRST_PSN + count - 1) % PSNS


@pytest.mark.covers("qp-life")
def test_a_qp_in_error_repeats_its_nak_at_a_bounded_rate(network):
    peer = Peer(network(nodes=1))
    peer.send(peer.write(0, offset=peer.memory.size))
    peer.send(*(peer.write(n, size=4096) for n in range(1, 50)), wait_us=20)
    naks = peer.tap.of(Opcode.ACK)
    assert len(naks) == len(peer.tap.packets) >= 4 and counter(peer.node, "rx_refused") == 50
    assert {nak.aeth.syndrome for nak in naks} == {Syndrome.REMOTE_ACCESS}
    # The first NAK, and one for each period of 32 ticks that the requests touch.
    assert len(naks) <= 1 + (peer.tap.times_ns[-1] - peer.tap.times_ns[1]) // (32 * TICK_NS) + 2


def test_a_peer_that_missed_the_nak_still_learns_the_cause(network):
    flow = Flow(network(), 100, binding={"rkey": 5})
    tap = Tap(flow.near.node)
    drop(flow.cluster, lambda transit: transit.src == 1 and len(tap.packets) <= 2)
    flow.start()
    assert_stopped(flow.cluster, flow.near, Cause.REMOTE_ACCESS)
    assert counter(flow.far.node, "tx_naks") > counter(flow.near.node, "rx_acks")


@pytest.mark.covers("reconnected-qp")
def test_a_reused_qp_number_takes_no_packet_or_command_of_its_former_life(network):
    cluster = network()
    (a, b), qpn = cluster.nodes, 0x4321

    def connect():
        near, far = (node.create_qp(QpAttributes(), qpn=qpn) for node in cluster.nodes)
        near.qp.connect(far.qp.info())
        far.qp.connect(near.qp.info())
        return near, far

    old, taps, records = Flow(cluster, 200_000, ends=connect()), (Tap(a), Tap(b)), log_records(a)
    old.start(message=10_000)
    cluster.run_for(9)
    for end in (old.near, old.far):
        end.node.driver.destroy_qp(end.qp)
    # Lock step cannot tell which life gets a frame that races the start. All are replayed below.
    cluster.run_for(10)
    frames, record = [list(tap.frames) for tap in taps], records[-1]
    new = Flow(cluster, 50_000, ends=connect())
    assert new.near.qp.info().psn > record["psn"] + 128 * new.near.qp.attributes.mpr
    before = old.target.read(), old.flags.read()
    new.start()
    cluster.run_for(3)
    command(a, record, force=1, psn=new.near.qp.info().psn)
    for sender, own in enumerate(frames):
        for frame in own:
            cluster.fabric.inject(1 - sender, frame)
    new.finish()
    assert (old.target.read(), old.flags.read()) == before
    assert counter(a, "commands_cancelled") >= 1 and counter(b, "rx_duplicates") >= len(frames[0])
