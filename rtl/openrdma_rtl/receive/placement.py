"""Writes payload to memory as soon as it is accepted."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig

from ..layouts import BUFFER_ADDRESS, Action, ActionKind, Placed
from ..lib.bits import Expr, assign, log2, struct
from ..lib.fifo import slack_queue
from ..lib.mover import IN_FLIGHT, Mover
from ..lib.pipeline import Pipeline
from ..lib.ram import updates
from ..lib.stream import fired, fork, link, new_pulses, new_stream, pulses
from ..lib.table import publish
from ..lib.table_bus import TABLE_BUS, extend_bus
from ..translation import PageWalk, axi_length
from .pool import page_beats

_NOTE = struct(address=64, length=8, releases=1, release=BUFFER_ADDRESS, empties=1, page=13)


def write_beat(config: NicConfig) -> data.StructLayout:
    """A beat of a burst. `address` and AXI's `length` are the whole burst's."""
    return struct(data=config.data_width, strb=config.beat_bytes, last=1, address=64, length=8)


class Placement(wiring.Component):
    """Turns each WRITE into bursts, and passes a record of every burst or other action to commit.

    Throughput: a beat a cycle, and a burst or other action every 2 cycles.
    Latency: 10 cycles to the first beat at 512 bits.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "received": In(updates(config.data_width)),
                "parked": In(updates(config.data_width)),
                "i": In(stream.Signature(Action)),
                "beats": Out(stream.Signature(write_beat(config))),
                "placed": Out(stream.Signature(Placed)),
                "released": Out(pulses(BUFFER_ADDRESS)),
                "emptied": Out(pulses(13)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        depths = [config.rx_buffer_bytes // config.beat_bytes]
        if config.reorder_pages:
            depths.append(config.reorder_pages * page_beats(config))
        m.submodules.mover = mover = Mover(config.data_width, depths, _NOTE)
        for port, source in zip(mover.writes, (self.received, self.parked), strict=False):
            publish(m, port, source.index, source.entry, source.valid)
        self._issue(m, self._translate(m), mover.i)

        beat, done = mover.o.payload, mover.done
        shifted = new_pulses(write_beat(config), "shifted")
        beats, room = slack_queue(m, "beats", shifted, 32, IN_FLIGHT)
        link(m, beats, self.beats)
        m.d.comb += [shifted.valid.eq(mover.o.valid), mover.room.eq(room)]
        m.d.comb += assign(
            shifted.payload, beat.note, data=beat.data, strb=beat.keep, last=beat.last
        )
        m.d.comb += [
            self.released.valid.eq(done.valid & done.payload.releases),
            self.released.payload.eq(done.payload.release),
            self.emptied.valid.eq(done.valid & done.payload.empties),
            self.emptied.payload.eq(done.payload.page),
        ]
        return m

    def _translate(self, m: Module) -> Expr:
        m.submodules.pages = pages = PageWalk(self._config, Action)
        extend_bus(m, self.tables, pages)
        action = self.i.p
        kind = action.then.kind.as_value()
        writes = kind.matches(ActionKind.WRITE, ActionKind.FLAG, ActionKind.COMPLETION)
        m.d.comb += [pages.i.valid.eq(self.i.valid), self.i.ready.eq(pages.i.ready)]
        m.d.comb += assign(
            pages.i.p, location=action.location, size=Mux(writes, action.size, 0), item=action
        )
        return pages.o

    def _issue(self, m: Module, bursts: Expr, jobs: Expr) -> None:
        config = self._config
        p = Pipeline(m, bursts)
        p.burst = bursts.p
        # Once a packet's first burst has failed, its second is not written either.
        first_gone = Signal()
        p.gone = p.burst.size.any() & (~p.burst.mapped | (~p.burst.first & first_gone))
        with m.If(fired(bursts)):
            m.d.sync += first_gone.eq(p.gone)
        p.issued = (p.burst.item.then.kind == ActionKind.WRITE) & p.burst.size.any() & ~p.gone
        p.start = p.burst.item.start + p.burst.skipped
        p.step()

        burst, action = p.burst, p.burst.item
        m.d.comb += assign(
            jobs.p,
            buffer=action.pooled,
            start=p.start,
            lead=burst.address[: log2(config.beat_bytes)],
            size=burst.size,
            empty=~p.issued,
        )
        m.d.comb += assign(
            jobs.p.note,
            action,
            address=burst.address,
            length=axi_length(config, burst.address, burst.size),
            releases=action.releases & burst.last,
            empties=action.pooled & burst.last,
        )
        m.d.comb += assign(
            self.placed.p, burst, then=action.then, issued=p.issued, page_gone=p.gone
        )
        issue = new_stream(0, "issue")
        fork(m, "issue", issue, (jobs, 1), (self.placed, 1))
        p.finish(issue)
