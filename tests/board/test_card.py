"""The core in its shell, with two ports, between models of the XDMA and the MACs.

Each test is a cluster of this card and model NICs. The figures go to the log: run with `-s`.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from heapq import heappop, heappush

import cocotb
import pytest
from cocotb.task import bridge, resume
from cocotb.triggers import RisingEdge

from openrdma.abi import card, registers, token
from openrdma.abi.config import NicConfig
from openrdma.abi.records import AxiId
from openrdma_flow.boards import designs
from openrdma_flow.design import Design
from openrdma_sim.backends.shell import ShellBackend
from openrdma_sim.checks.checkers import BrokenPromise, Promise
from openrdma_sim.cluster import Cluster
from openrdma_sim.signoff.bench.card import READ_TAGS
from openrdma_sim.signoff.bench.limits import lasting, limit
from openrdma_sim.signoff.bench.load import KIB, Load
from openrdma_sim.signoff.bench.stream import measure
from openrdma_sim.testbench import runner
from openrdma_sim.world.kernel import US
from openrdma_sim.world.settings import FabricSettings, Fault, HostSettings
from tests.system.flows import Flow, pause_cpus

from .registers import port_counts, read, wait_for, write

CONFIG = NicConfig(ports=2)


class ShellAndCore:
    """A `Design` of two, in which a test can also read the wires between them."""

    config, top = CONFIG, designs.shell(CONFIG).top
    ports = designs.shell(CONFIG).ports

    def verilog(self):
        visible = f'`verilator_config\npublic_flat_rd -module "{self.top}" -var "core_*"\n`verilog'
        texts = (part.verilog().read_text() for part in (designs.shell(CONFIG), Design(CONFIG)))
        return designs.joined("card.v", visible, *texts)


@pytest.mark.signoff
def test_card(request):
    runner.run_bench(__name__, ShellAndCore(), request.config.getoption("--seed"))


def blocking(body):
    @wraps(body)
    async def test(dut, **parameters):
        await bridge(body)(dut, **parameters)

    return test


def allow_for_the_card(kernel, node):
    """Two checks that expect the core's own ports wait for what a card does later."""
    placement, submission, sends = node.checkers.placement, node.checkers.submission, []
    acknowledged, sent = placement.acknowledged, submission.sent
    # An ACK may leave once its data is ordered, which is before it lands.
    lead = 2 * node.bus.one_way
    placement.acknowledged = lambda *ack: kernel.at(kernel.now + lead, acknowledged, *ack)

    # The ports' queues let packets pass each other.
    def in_psn_order(index, headers):
        heappush(sends, (headers.psn, index, headers))
        kernel.at(kernel.now + 5 * US, lambda: sent(*heappop(sends)[1:]))

    submission.sent = in_psn_order


@contextmanager
def network(dut, at=0, **fabric):
    """Node `at` is the card. Without relaxed ordering, writes land in the order of their issue."""
    fabric = FabricSettings(**fabric)
    backends = ["model"] * fabric.nodes
    backends[at] = partial(ShellBackend, dut)
    host = HostSettings(write_jitter_ns=0)
    with Cluster(backends, config=CONFIG, fabric=fabric, host=host, seed=cocotb.RANDOM_SEED) as net:
        node = net.nodes[at]
        node.bus.read_tags = READ_TAGS
        allow_for_the_card(net.kernel, node)
        yield net, node


@cocotb.test()
@cocotb.parametrize(links=[1, 2], role=["sender", "receiver"])
@blocking
def busy_links_run_at_their_limit_or_at_that_of_the_bus(dut, links, role):
    usable = Load(64 * KIB, config=NicConfig(ports=links), read_tags=READ_TAGS)
    load = replace(lasting(usable, us=70), config=CONFIG)
    with network(dut, at=role == "receiver") as (net, node):
        if links == 1:
            net.add_fault(Fault(port=0))
            wait_for(node, card.LINK_UP, 0b10)
        steady, most = measure(net, load).steady, limit(usable).gbps
        cocotb.log.info(f"{links} links, {role}: {steady:.1f} of {most:.1f} Gb/s")
        assert 0.95 * most <= steady <= 1.01 * most
        assert port_counts(node, "rx_overruns") == port_counts(node, "tx_dropped") == [0, 0]


@cocotb.test()
@blocking
def an_overrun_loses_whole_frames_and_the_transfers_complete(dut):
    with network(dut, nodes=3) as (net, node):
        arrived = []
        node.rx_taps.append(lambda start, port, frame: arrived.append(port))
        flows = [Flow(net, 512 * KIB, ends=net.connect(peer, node)) for peer in net.nodes[1:]]
        for flow in [flow.start(64 * KIB) for flow in flows]:
            flow.finish()
        net.run_for(20)
        lost, passed = port_counts(node, "rx_overruns"), port_counts(node, "rx_frames")
        cocotb.log.info(f"the shell lost {lost} frames and passed {passed}")
        assert all(lost)
        assert [lost[port] + passed[port] for port in (0, 1)] == [arrived.count(n) for n in (0, 1)]
        seen = node.driver.counters("rx_frames", "rx_bad_frames", "rx_bad_icrc", "rx_foreign")
        assert list(seen.values()) == [sum(passed), 0, 0, 0]


@cocotb.test()
@blocking
def doorbells_of_warps_and_threads_arrive_and_a_pulled_cable_is_survived(dut):
    with network(dut, loss=0.02) as (net, node):
        flow = Flow(net, 100 * 3001)
        net.add_fault(Fault(port=1, at_us=8, until_us=20))
        flow.start(3001).finish()
        for value in range(1, 10):
            net.run(flow.post(token.signal(1, value)))
            net.run_for(1)
            assert flow.flags.word(1) == value
        counts = node.driver.counters("tokens", "tokens_refused", "tokens_stray")
        assert list(counts.values()) == [109, 0, 0]
        assert port_counts(node, "link_downs") == [0, 1] and read(node, card.LINK_UP) == 0b11


@cocotb.test()
@blocking
def relaxed_ordering_would_let_a_flag_pass_its_data(dut):
    with pytest.raises(BrokenPromise, match="landed before"), network(dut, at=1) as (net, node):
        node.checkers.placement.acknowledged = lambda *ack: None
        node.bus.write_delay_ns[AxiId.PAYLOAD] = 3000
        Flow(net, 8 * KIB).start().finish()


@cocotb.test()
@blocking
def registers_loopback_and_a_reset_under_load(dut):
    resume(set_board)(dut, b"u280")
    with network(dut) as (net, node):
        identity = [read(node, register) for register in (card.CARD_ID, card.CLOCK_KHZ, card.BOARD)]
        assert identity == [card.CARD_IDENTITY, 250_000, int.from_bytes(b"u280", "little")]
        assert read(node, card.CONTROL_ERRORS) == 0
        for unmapped in 0xFFC, 0x1FFC, 0x2000, 0x2000 + card.CARD_ID.offset:
            assert node.device.read_register(unmapped) == 0
        for read_only in registers.ID, card.CARD_ID:
            write(node, read_only, 0)
        assert read(node, card.CONTROL_ERRORS) == 6

        there = Flow(net, 512 * KIB)
        back = there.back(512 * KIB)
        there.start(), back.start()
        net.run_for(15)
        pause_cpus(net)
        for each in net.nodes:
            each.checkers.waived |= set(Promise)
        write(node, card.CARD_RESET, 1)
        wait_for(node, card.CARD_RESET, 0)
        assert read(node, registers.READY) == 0 and read(node, card.LINK_UP) == 0b11
        assert any(back.target.read()) and back.target.read() != back.data

        net.add_fault(Fault(port=0)), net.add_fault(Fault(port=1))
        wait_for(node, card.LINK_UP, 0)
        write(node, card.LOOPBACK, 0b11)
        wait_for(node, card.LINK_UP, 0b11)
        write(node, card.RS_FEC, 0b01)
        assert read(node, card.LINK_UP) == 0b01
        node.open(node.driver.settings)
        before = port_counts(node, "rx_frames")
        Flow(net, 64 * KIB, ends=net.connect(node, node)).start().finish()
        assert all(n > old for n, old in zip(port_counts(node, "rx_frames"), before, strict=True))
        assert node.driver.counters("tx_packets")["tx_packets"] == 17


async def set_board(dut, name):
    dut.board.value = int.from_bytes(name, "little")


async def count_frames_while_full(dut, runs):
    """Gives `runs` the sizes in beats of the frames that end in each spell of `port_full`."""
    full, beats, spells = dut.core_port_full, 0, {}
    bus = {name: dut[f"core_m_axis_tx_t{name}"] for name in ("valid", "ready", "last", "dest")}
    while True:
        await RisingEdge(dut.clk)
        spells = {port: spells.get(port, []) for port in (0, 1) if int(full.value) >> port & 1}
        if bus["valid"].value and bus["ready"].value:
            beats += 1
            if bus["last"].value:
                if (spell := spells.get(int(bus["dest"].value))) is not None:
                    spell.append(beats)
                    runs.append(list(spell))
                beats = 0


@cocotb.test()
@blocking
def the_core_sends_few_frames_after_port_full(dut):
    async def watch(runs):
        return cocotb.start_soon(count_frames_while_full(dut, runs))

    with network(dut, link_gbps=10) as (net, node):
        net.add_fault(Fault(port=1))
        node.bus.read_tags, runs = None, []
        resume(watch)(runs)
        flow = Flow(net, 64 * KIB)
        for sizes in [4096] * 12, [1024] * 24, [256] * 64, [8] * 200, [4096, 8, 8, 1024, 8] * 6:
            runs.clear()
            net.run(flow.post(*(token.put(0, 0, size) for size in sizes)))
            frames, beats = max(map(len, runs)), max(map(sum, runs))
            cocotb.log.info(f"puts of {set(sizes)} bytes: {frames} frames, {beats} beats")
            assert frames <= 20 and beats <= 3 * 66
