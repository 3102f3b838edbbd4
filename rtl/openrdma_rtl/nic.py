"""The whole NIC: its ports, and the wiring between its blocks."""

from types import SimpleNamespace

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.records import AxiId

from .blocks import nic_blocks
from .feedback.nscc.backlog import sample_queue
from .layouts import BACKLOG, ArrivalKind
from .lib import axi
from .lib.bits import Expr, assign
from .lib.fifo import queue
from .lib.stream import fired, link, merge
from .lib.table import publish
from .lib.table_bus import extend_bus
from .receive.buffer import REQUESTS
from .submit.doorbell import doorbell_bus

_HINTS = 16


class Nic(wiring.Component):
    """One clock, a synchronous reset, and no vendor primitives."""

    def __init__(self, config: NicConfig | None = None) -> None:
        self.config = config = config or NicConfig()
        super().__init__(
            {
                "s_axi_doorbell": In(doorbell_bus(config)),
                "s_axil_ctrl": In(axi.axi4_lite(registers.ADDRESS_BITS)),
                "m_axi_dma": Out(axi.axi4(64, config.data_width, 2)),
                "m_axis_tx": Out(axi.tx_stream(config.data_width)),
                "s_axis_rx": In(axi.rx_stream(config.data_width)),
                "port_up": In(config.ports),
                "port_full": In(config.ports),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        blocks = nic_blocks(self.config)
        for name, block in blocks.items():
            m.submodules[name] = block
        b = SimpleNamespace(**blocks)
        self._ports(m, b)
        self._control(m, b, list(blocks.values()))
        _transmit(m, b)
        _reports(m, b)
        sections = [*_receive(m, b), *_feedback(m, b), *_sending_sections(b)]
        for port, (entry, leaves) in zip(b.fence.sections, sections, strict=True):
            waiting, enters = entry
            m.d.comb += assign(port, waiting=waiting, enters=enters, leaves=leaves)
        return m

    def _ports(self, m: Module, b: SimpleNamespace) -> None:
        for outer, inner in (
            (self.s_axi_doorbell, b.doorbell.s_axi),
            (self.s_axil_ctrl, b.registers.s_axil),
            (self.m_axi_dma, b.fetch.m_axi),
            (self.m_axi_dma, b.dma_writer.m_axi),
            (self.m_axis_tx, b.framer.m_axis),
            (self.s_axis_rx, b.rx_buffer.s_axis),
        ):
            for name, member in inner.signature.members.items():
                pair = getattr(outer, name), getattr(inner, name)
                sink, source = pair if member.flow == Out else reversed(pair)
                m.d.comb += sink.eq(source)
        m.d.comb += [
            b.sprayer.port_up.eq(self.port_up),
            b.sprayer.port_full.eq(self.port_full),
            b.registers.port_up.eq(self.port_up),
        ]

    def _control(self, m: Module, b: SimpleNamespace, blocks: list[Expr]) -> None:
        """Whatever has a port of one of these names gets the shared thing."""

        def takers(name: str) -> list[Expr]:
            having = [block for block in blocks if name in block.signature.members]
            return [block for block in having if block.signature.members[name].flow == In]

        bus = b.table_writer.tables
        extend_bus(m, bus, *takers("tables"))
        for block in takers("settings"):
            m.d.comb += assign(block.settings, b.registers.settings)
        for block in takers("time"):
            m.d.comb += block.time.eq(b.registers.time)
        for name, owner in (
            ("errors", b.faults),
            ("heads", b.queues),
            ("tokens", b.queues),
            ("tails", b.scheduler),
            ("sent", b.send_log),
            ("acked", b.requester),
            ("cwnd", b.nscc),
            ("fetched", b.fetch),
            ("received", b.rx_buffer),
            ("parked", getattr(b, "pool", None)),
        ):
            for block in takers(name) if owner else ():
                source = getattr(owner, name)
                publish(m, getattr(block, name), source.index, source.entry, source.valid)

        pulses = [block.counts for block in blocks if "counts" in block.signature.members]
        for name in registers.COUNTERS:
            own = [counts[name] for counts in pulses if name in counts.shape().members]
            if not own:
                raise ValueError(f"no block has the counter {name} among its `counts`")
            m.d.sync += b.registers.increments[name].eq(sum(own[1:], own[0]))
        link(m, b.registers.table_writes, b.table_writer.i)
        m.d.comb += [
            b.registers.table_refused.eq(b.table_writer.refused),
            b.registers.ready.eq(~bus.clearing),
            b.fence.start.eq(b.registers.start_fence),
            b.registers.fencing.eq(b.fence.busy),
        ]


def _entry(port: Expr) -> tuple[Expr, Expr]:
    return port.valid, fired(port)


def _fan_in(m: Module, sinks: Expr, *sources: Expr) -> None:
    for source, sink in zip(sources, sinks, strict=True):
        link(m, source, sink)


def _transmit(m: Module, b: SimpleNamespace) -> None:
    link(m, b.doorbell.o, b.queues.i)
    link(m, b.queues.announce, b.scheduler.announced)
    link(m, b.queues.wake, b.scheduler.posted)
    link(m, b.scheduler.o, b.budget.i)
    link(m, b.budget.o, b.context.i)
    link(m, b.context.o, b.fetch.i)
    link(m, b.fetch.o, b.launch.i)
    frame, request = b.launch.o.p, b.sprayer.i.p.request
    m.d.comb += [b.sprayer.i.valid.eq(b.launch.o.valid), b.launch.o.ready.eq(b.sprayer.i.ready)]
    m.d.comb += [*assign(request, frame.packet), *assign(request, frame)]
    m.d.comb += b.sprayer.i.p.item.eq(frame)
    link(m, b.sprayer.o, b.send_log.i)
    link(m, b.send_log.o, b.framer.i)
    link(m, b.framer.freed, b.budget.freed)


def _sending_sections(b: SimpleNamespace) -> list[Expr]:
    records = b.dma_writer
    return [
        (_entry(b.scheduler.o), b.launch.launched),
        (_entry(b.launch.o), b.framer.done),
        ((0, b.publisher.begins), b.publisher.ends),
        (_entry(records.records), records.responses[AxiId.RECORD].valid),
    ]


def _receive(m: Module, b: SimpleNamespace) -> list[Expr]:
    link(m, b.rx_buffer.o, b.parser.i)
    link(m, b.parser.o, b.classifier.i)
    link(m, b.classifier.judged, b.rx_buffer.judged)
    m.d.comb += b.rx_buffer.held.eq(
        fired(b.classifier.requests) & (b.classifier.requests.p.kind != ArrivalKind.NO_BUFFER)
    )
    link(m, queue(m, "requests", b.classifier.requests, REQUESTS), b.protection.i)
    link(m, b.protection.o, b.reorder.i)
    link(m, b.reorder.answers, b.sacks.i)
    m.d.comb += b.sacks.penalty.eq(b.rx_buffer.penalty)
    link(m, b.sacks.o, b.launch.replies)

    actions = b.reorder.actions
    if hasattr(b, "pool"):
        link(m, actions, b.pool.i)
        link(m, b.placement.emptied, b.pool.emptied)
        link(m, b.pool.o, b.placement.i)
        queued = [((0, section.enters), section.leaves) for section in b.pool.sections]
    else:
        link(m, queue(m, "actions", actions, BACKLOG), b.placement.i)
        queued = [((0, fired(actions)), fired(b.placement.i)), ((0, 0), 0)]
    link(m, b.placement.released, b.rx_buffer.released)
    link(m, b.placement.beats, b.dma_writer.payload)
    link(m, b.placement.placed, b.commit.i)
    link(m, b.dma_writer.responses[AxiId.PAYLOAD], b.commit.payload_responses)
    link(m, b.dma_writer.responses[AxiId.FLAG], b.commit.flag_responses)
    link(m, b.commit.flags, b.dma_writer.flags)
    link(m, b.commit.acks, b.launch.acks)
    return [
        ((0, fired(b.classifier.requests)), b.reorder.done),
        *(((it.waiting, it.enters), it.leaves) for it in b.reorder.sections),
        *queued,
        (_entry(b.placement.i), b.commit.done),
        (_entry(b.reorder.answers), fired(b.launch.replies)),
        ((0, b.commit.ack_queued), fired(b.launch.acks)),
    ]


def _feedback(m: Module, b: SimpleNamespace) -> list[Expr]:
    link(m, queue(m, "feedback", b.classifier.feedback, BACKLOG), b.requester.i)
    link(m, b.registers.commands, b.requester.commands)
    link(m, b.requester.jobs, b.scoreboard.i)
    link(m, b.scoreboard.rulings, b.requester.rulings)
    link(m, b.requester.approved, b.scheduler.commands)
    link(m, sample_queue(m, "samples", b.requester.samples), b.nscc.i)
    link(m, queue(m, "skips", b.requester.skips, _HINTS), b.sprayer.skips)
    _fan_in(m, b.scheduler.opened, b.requester.opened, b.nscc.opened)
    return [((0, fired(b.classifier.feedback)), b.requester.done)]


def _reports(m: Module, b: SimpleNamespace) -> None:
    reporters = (b.scheduler, b.launch, b.reorder, b.requester)
    _fan_in(m, b.faults.i, *(block.faults for block in reporters), *b.commit.faults)
    _fan_in(m, b.events.i, b.faults.events, b.scoreboard.events, b.queues.events)
    lines = (b.faults.status_changed, b.scheduler.consumed, b.requester.completed)
    _fan_in(m, b.publisher.status_changed, *lines)
    progress = (b.faults.progress_changed, b.send_log.advanced, b.requester.progressed)
    _fan_in(m, b.publisher.progress_changed, *progress)
    records = merge(m, "records", [b.events.records, b.send_log.records, b.publisher.records])
    link(m, records, b.dma_writer.records)
