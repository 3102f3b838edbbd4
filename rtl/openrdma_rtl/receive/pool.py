"""On-chip pages in which an ordered QP's early packets wait."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig

from ..layouts import ACTION, LOCATION, SIZE, ActionKind
from ..lib.bits import Expr, assign, delayed, log2, struct
from ..lib.ram import Ram, mirror, updates
from ..lib.stream import drain, free, pulses
from ..lib.table import TABLE_BUS


def page_beats(config: NicConfig) -> int:
    """A packet keeps the lanes in which it arrived, so it may need a beat more than its size."""
    return config.mtu // config.beat_bytes + 1


class ReorderPool(wiring.Component):
    """PARK copies a packet from the RX buffer to its page. UNPARK becomes a WRITE for each page.

    A page is `emptied` when placement has read it, and a PARK waits for that: a requester that
    moves its window on SACKs can be a lap ahead of placement.

    Throughput: an action a cycle; a beat a cycle while parking; 2 cycles for each page unparked.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "received": In(updates(config.data_width)),
                "i": In(stream.Signature(ACTION)),
                "o": Out(stream.Signature(ACTION)),
                "parked": Out(updates(config.data_width)),
                "emptied": In(pulses(13)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, i, o, action = self._config, self.i, self.o, self.i.p
        lane = log2(config.beat_bytes)
        page, left = Signal(range(config.reorder_pages)), Signal(SIZE - lane + 1)
        first_beat = delayed(m, "first_beat", (page << log2(page_beats(config) - 1)) + page)
        source, target = Signal(len(action.start) - lane), Signal.like(first_beat)
        copying, noting, unparking = Signal(), Signal(), Signal()

        beats = config.rx_buffer_bytes // config.beat_bytes
        beat = mirror(m, "received", self.received, beats).read(source, copying)
        m.d.sync += [self.parked.valid.eq(copying), self.parked.index.eq(target)]
        m.d.comb += self.parked.entry.eq(beat)
        notes = Ram(
            m, "notes", struct(location=LOCATION, size=SIZE, lane=lane), config.reorder_pages
        )
        notes.write(page, Cat(action.location, action.size, action.start[:lane]), noting)
        note = notes.read(page)
        in_use = self._in_use(m, page, unparking)

        drain(m, o)
        with m.FSM():
            with m.State("PASS"), m.If(i.valid):
                m.d.sync += [page.eq(action.page), source.eq(action.start[lane:])]
                with m.If(action.then.kind == ActionKind.PARK):
                    m.d.sync += left.eq(
                        (action.start[:lane] + action.size + (1 << lane) - 1)[lane:]
                    )
                    m.next = "FIND_PAGE"
                with m.Elif(action.then.kind == ActionKind.UNPARK):
                    m.d.sync += left.eq(action.pages)
                    m.next = "READ_NOTE"
                with m.Elif(free(o)):
                    m.d.comb += i.ready.eq(1)
                    m.d.sync += [o.valid.eq(1), o.p.eq(action), o.p.pooled.eq(0)]
            with m.State("FIND_PAGE"):
                m.next = "AWAIT_PAGE"
            with m.State("AWAIT_PAGE"), m.If(~in_use):
                m.d.comb += noting.eq(1)
                m.d.sync += target.eq(first_beat)
                m.next = "COPY"
            with m.State("COPY"):
                with m.If(left.any()):
                    m.d.comb += copying.eq(1)
                    m.d.sync += [source.eq(source + 1), target.eq(target + 1), left.eq(left - 1)]
                with m.Elif(free(o)):
                    m.d.comb += i.ready.eq(1)
                    m.d.sync += [o.valid.eq(1), o.p.eq(action), o.p.pooled.eq(0)]
                    m.d.sync += o.p.then.kind.eq(ActionKind.NONE)
                    m.next = "PASS"
            with m.State("READ_NOTE"):
                m.next = "UNPARK"
                with m.If(left == 0):
                    m.d.comb += i.ready.eq(1)
                    m.next = "PASS"
            with m.State("UNPARK"), m.If(free(o)):
                m.d.comb += unparking.eq(1)
                m.d.sync += [o.valid.eq(1), o.p.eq(action), o.p.then.kind.eq(ActionKind.WRITE)]
                m.d.sync += assign(o.p, note, start=Cat(note.lane, first_beat), pooled=1, page=page)
                m.d.sync += [page.eq(page + 1), left.eq(left - 1)]
                m.next = "READ_NOTE"
        return m

    def _in_use(self, m: Module, page: Expr, unparking: Expr) -> Expr:
        """A page is on its way to placement while its two bits differ."""
        bus, pages = self.tables, self._config.reorder_pages
        sent, read = Ram(m, "sent", 1, pages), Ram(m, "read", 1, pages)
        was_sent = sent.read(page)
        emptied = delayed(m, "emptied_page", self.emptied.payload)
        for ram, index, bit, enable in (
            (sent, page, ~was_sent, unparking),
            (
                read,
                emptied,
                sent.read(self.emptied.payload),
                delayed(m, "empty", self.emptied.valid),
            ),
        ):
            ram.write(
                Mux(bus.clearing, bus.index, index), bit & ~bus.clearing, enable | bus.clearing
            )
        return was_sent != read.read(page)
