"""Reads each packet's payload into the transmit buffer."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig

from ..layouts import Access, Fetched, Work, counts
from ..lib import axi
from ..lib.bits import Expr, assign, extend, log2, named, struct
from ..lib.fifo import queue
from ..lib.ram import updates
from ..lib.stream import await_response, drain, fired, link, new_pulses, new_stream
from ..lib.table_bus import TABLE_BUS, extend_bus
from ..translation import PageWalk, RegionCheck, axi_length

_BURST = extend(Fetched, asked=1, first=1, last=1)


class Fetch(wiring.Component):
    """Checks and translates the source, reads it, and passes the packet on once it is all there.

    A packet that could not be read comes out in its turn, with a cause.

    Throughput: a burst every 2 cycles. Latency: 5 cycles to the read request, 4 from the last data.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(struct(access=Access, item=Work))),
                "m_axi": Out(axi.axi4_half(64, config.data_width, 2, write=False)),
                "fetched": Out(updates(config.data_width)),
                "o": Out(stream.Signature(Fetched)),
                "counts": Out(counts("dma_errors")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = 2 * self._config.reads
        bursts = queue(m, "bursts", self._request(m, self._translate(m)), depth)
        errors = queue(m, "errors", self._collect(m), depth)
        done = await_response(m, "done", bursts, bursts.p.asked, errors)

        o = self.o
        m.d.comb += done.ready.eq(~o.valid)
        drain(m, o)
        with m.If(~o.valid):
            m.d.sync += o.valid.eq(done.valid & done.p.last)
        with m.If(fired(done)):
            cause = Mux(done.p.asked & errors.p, Cause.DMA_READ, done.p.cause)
            with m.If(done.p.first):
                m.d.sync += assign(o.p, done.p, cause=cause)
            with m.Elif(o.p.cause == Cause.NONE):
                m.d.sync += o.p.cause.eq(cause)
        return m

    def _translate(self, m: Module) -> Expr:
        m.submodules.regions = regions = RegionCheck(self._config, "local_read", Work)
        m.submodules.pages = pages = PageWalk(self._config, struct(work=Work, refused=1))
        extend_bus(m, self.tables, regions, pages)
        link(m, self.i, regions.i)
        checked, work = regions.o.p, regions.o.p.item
        m.d.comb += [
            pages.i.valid.eq(regions.o.valid),
            regions.o.ready.eq(pages.i.ready),
            *assign(pages.i.p, location=checked.location, size=work.size),
            pages.i.p.item.work.eq(work),
            pages.i.p.item.refused.eq(work.unbound | (work.size.any() & ~checked.allowed)),
        ]
        return pages.o

    def _request(self, m: Module, walk: Expr) -> Expr:
        config, bus, burst = self._config, self.m_axi, walk.p
        lane = log2(config.beat_bytes)
        o = new_stream(_BURST, "requested")
        needed = burst.size.any()
        refused = named(m, "refused", burst.item.refused | (needed & ~burst.mapped))
        m.d.comb += walk.ready.eq(~o.valid & ~bus.arvalid)
        m.d.comb += [bus.arsize.eq(lane), bus.arburst.eq(axi.INCR)]

        with m.If(bus.arready):
            m.d.sync += bus.arvalid.eq(0)
        drain(m, o)
        record = Signal(_BURST, reset_less=True)
        with m.If(fired(walk)):
            m.d.sync += [
                bus.arvalid.eq(needed & ~refused),
                bus.araddr.eq(burst.address),
                bus.arlen.eq(axi_length(config, burst.address, burst.size)),
                o.valid.eq(1),
            ]
            m.d.sync += assign(
                record,
                burst,
                work=burst.item.work,
                asked=needed & ~refused,
                cause=Mux(refused, Cause.LOCAL_ACCESS, Cause.NONE),
            )
        # Read data fills the buffer in order, so a burst's place is known when it is asked for.
        position = Signal(range(config.fetch_bytes // config.beat_bytes))
        m.d.comb += assign(o.p, record, start=Cat(bus.araddr[:lane], position))
        with m.If(fired(o) & record.asked):
            m.d.sync += position.eq(position + bus.arlen + 1)
        return o

    def _collect(self, m: Module) -> Expr:
        bus, beats = self.m_axi, self.fetched
        config = self._config
        o = new_pulses(1, "arrived")
        position = Signal(range(config.fetch_bytes // config.beat_bytes))
        failed = Signal()
        m.d.comb += bus.rready.eq(1)
        m.d.sync += [beats.valid.eq(bus.rvalid), o.valid.eq(bus.rvalid & bus.rlast)]
        with m.If(bus.rvalid):
            error = failed | bus.rresp[1]
            m.d.sync += [beats.index.eq(position), beats.entry.eq(bus.rdata)]
            m.d.sync += [position.eq(position + 1), failed.eq(error & ~bus.rlast)]
            m.d.sync += o.payload.eq(error)
        m.d.comb += self.counts.dma_errors.eq(o.valid & o.payload)
        return o
