"""On-chip pages in which an ordered QP's early packets wait."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig

from ..control.fence import SECTION
from ..layouts import BACKLOG, SIZE, Action, ActionKind, Location
from ..lib.bits import Expr, assign, delayed, log2, named, struct
from ..lib.fifo import queue
from ..lib.ram import Ram, mirror, updates
from ..lib.stream import bounded_priority, drain, fired, fork, new_stream, pulses
from ..lib.table_bus import TABLE_BUS

_DIRECT_IN_A_ROW = 8


def page_beats(config: NicConfig) -> int:
    """A packet keeps the lanes in which it arrived, so it may need a beat more than its size."""
    return config.mtu // config.beat_bytes + 1


class ReorderPool(wiring.Component):
    """Every packet of an ordered QP is copied to its page at once, and written when its turn comes.

    Ordered QPs have a queue of their own, so a long run of pages holds up neither the RX buffer nor
    the QPs that place directly.

    Throughput: an action every 2 cycles; a beat a cycle while parking. Latency: 3 cycles if direct.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "received": In(updates(config.data_width)),
                "i": In(stream.Signature(Action)),
                "o": Out(stream.Signature(Action)),
                "parked": Out(updates(config.data_width)),
                "emptied": In(pulses(13)),
                "sections": Out(SECTION).array(2),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, action = self._config, self.i.p
        note = struct(location=Location, size=SIZE, lane=log2(config.beat_bytes))
        notes = Ram(m, "notes", note, config.reorder_pages)
        direct, ordered = new_stream(Action, "to_direct"), new_stream(Action, "to_ordered")
        m.d.comb += [direct.p.eq(action), ordered.p.eq(action)]
        later = Mux(_unparks(action), action.pages.any(), action.then.kind != ActionKind.NONE)
        unparking = Signal(range(2 * config.reorder_pages + 1))
        added = delayed(m, "added", Mux(fired(ordered) & _unparks(action), action.pages, 0))
        fork(
            m,
            "sorted",
            self._park(m, notes, unparking.any() | added.any()),
            (direct, ~action.ordered | action.releases),
            (ordered, action.ordered & later),
        )
        m.d.sync += unparking.eq(unparking + added - self.emptied.valid)

        heads = queue(m, "direct", direct, BACKLOG), queue(m, "ordered", ordered, BACKLOG)
        self._merge(m, notes, *heads)
        for section, entry, head in zip(self.sections, (direct, ordered), heads, strict=True):
            m.d.comb += assign(section, enters=fired(entry), leaves=fired(head))
        return m

    def _first_beat(self, m: Module, name: str, page: Expr) -> Expr:
        return delayed(m, name, (page << log2(page_beats(self._config) - 1)) + page)

    def _park(self, m: Module, notes: Ram, unparking: Expr) -> Expr:
        """Holds each PARK back until its payload is in its page."""
        config, i, action = self._config, self.i, self.i.p
        lane = log2(config.beat_bytes)
        page = action.page[: log2(config.reorder_pages)]
        first_beat = self._first_beat(m, "first_beat", page)
        source = Signal(len(action.start) - lane)
        target = Signal.like(first_beat)
        left = Signal(SIZE - lane + 1)
        copying = Signal()
        noting = Signal()

        beats = config.rx_buffer_bytes // config.beat_bytes
        beat = mirror(m, "received", self.received, beats).read(source, copying)
        m.d.sync += [self.parked.valid.eq(copying), self.parked.index.eq(target)]
        m.d.comb += self.parked.entry.eq(beat)
        notes.write(page, Cat(action.location, action.size, action.start[:lane]), noting)
        full = self._full(m, page, noting)

        o = new_stream(0, "parked_or_passed")
        m.d.comb += i.ready.eq(fired(o))
        with m.FSM():
            with m.State("PASS"):
                m.d.comb += o.valid.eq(i.valid & (action.then.kind != ActionKind.PARK))
                m.d.sync += source.eq(action.start[lane:])
                m.d.sync += left.eq((action.start[:lane] + action.size + (1 << lane) - 1)[lane:])
                with m.If(i.valid & (action.then.kind == ActionKind.PARK)):
                    m.next = "AWAIT_PAGE"
            # A requester that moves its window on SACKs can be a lap ahead of placement. With
            # nothing left to unpark, a full page is one that an ended QP left behind.
            with m.State("AWAIT_PAGE"), m.If(~full | ~unparking):
                m.d.comb += noting.eq(1)
                m.d.sync += target.eq(first_beat)
                m.next = "COPY"
            with m.State("COPY"):
                m.d.comb += [copying.eq(left.any()), o.valid.eq(~left.any())]
                with m.If(left.any()):
                    m.d.sync += [source.eq(source + 1), target.eq(target + 1), left.eq(left - 1)]
                with m.Elif(o.ready):
                    m.next = "PASS"
        return o

    def _full(self, m: Module, page: Expr, filling: Expr) -> Expr:
        """A page is full while its two bits differ."""
        bus, pages = self.tables, self._config.reorder_pages
        filled, emptied = Ram(m, "filled", 1, pages), Ram(m, "emptied", 1, pages)
        was_emptied = emptied.read(page)
        gone = self.emptied
        emptying = delayed(m, "emptying", gone.valid)
        for ram, index, bit, enable in (
            (filled, page, ~was_emptied, filling),
            (emptied, delayed(m, "empty_page", gone.payload), filled.read(gone.payload), emptying),
        ):
            at = Mux(bus.clearing, bus.index, index)
            ram.write(at, bit & ~bus.clearing, enable | bus.clearing)
        return filled.read(page) != was_emptied

    def _merge(self, m: Module, notes: Ram, direct: Expr, ordered: Expr) -> None:
        o, run = self.o, ordered.p
        done = Signal.like(run.pages)
        page = named(m, "page", (run.page + done)[: log2(self._config.reorder_pages)])
        note, first_beat = notes.read(page), self._first_beat(m, "page_start", page)
        noted = Signal()
        unparks = named(m, "unparks", _unparks(run))
        go_direct = bounded_priority(m, "direct", direct.valid, noted, ~o.valid, _DIRECT_IN_A_ROW)
        go_ordered = named(m, "go_ordered", ~o.valid & ~go_direct & noted)
        last = delayed(m, "last_page", ~unparks | (done + 1 == run.pages))
        m.d.sync += noted.eq(ordered.valid & ~go_ordered)
        m.d.comb += [direct.ready.eq(~o.valid & go_direct), ordered.ready.eq(go_ordered & last)]
        drain(m, o)
        with m.If(~o.valid):
            m.d.sync += [o.valid.eq(go_direct | noted), o.p.eq(direct.p), o.p.pooled.eq(0)]
        with m.If(go_ordered):
            m.d.sync += [o.p.eq(run), done.eq(Mux(last, 0, done + 1))]
            m.d.sync += assign(o.p, releases=0, pooled=unparks)
            with m.If(unparks):
                m.d.sync += assign(o.p, note, start=Cat(note.lane, first_beat), page=page)
                m.d.sync += o.p.then.kind.eq(ActionKind.WRITE)


def _unparks(action: Expr) -> Expr:
    """A PARK that is next in order also has one page to unpark."""
    return (action.then.kind == ActionKind.PARK) | (action.then.kind == ActionKind.UNPARK)
