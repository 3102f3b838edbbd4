"""Which pages of the reorder pool hold a packet that has not been read out."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..layouts import POOL_PAGE
from ..lib.bits import delayed, named
from ..lib.fifo import queue
from ..lib.pipeline import Pipeline
from ..lib.stream import fired, link, new_stream, pulses
from ..lib.table import Table
from ..lib.table_bus import TABLE_BUS

_GRANTED = 4


class Claim(data.Struct):
    fills: 1  # the action parks a packet in `page`
    page: POOL_PAGE
    frees: 7  # pages that it has written, each of which will be `emptied`


class PageClaims(wiring.Component):
    """Grants each action in order, and one that `fills` a page only when that page is free.

    A requester that moves its window on SACKs can be a lap ahead of placement. With no page left
    to be written, a full one is what an ended QP left behind, and is free too.

    Throughput: a claim a cycle. Latency: 3 cycles.
    """

    def __init__(self, pages: int) -> None:
        self._pages = pages
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(Claim)),
                "o": Out(stream.Signature(1)),
                "emptied": In(pulses(POOL_PAGE)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # A page is full while its two bits differ, so each table has one writer.
        filled, emptied = (Table(m, name, 1, self._pages) for name in ("filled", "emptied"))
        gone = Pipeline(m, self.emptied, "gone")
        gone.page = self.emptied.p
        gone.read("filled", filled, gone.page)
        gone.wait_for("filled")
        emptied.write(gone.page, gone.filled, gone.valid, cleared_by=self.tables)
        gone.finish()

        p = Pipeline(m, self.i, elastic=True)
        p.claim = self.i.p
        p.read("filled", filled, p.claim.page, bypass=True)
        p.read("emptied", emptied, p.claim.page, bypass=True)
        p.wait_for("filled", "emptied")
        claim, head, grant = p.claim, new_stream(0, "looked_up"), new_stream(1, "grant")
        idle = self._none_due(m, fired(grant), claim.frees, gone.valid)
        may_go = named(m, "may_go", ~claim.fills | (p.filled == p.emptied) | idle)
        m.d.comb += [grant.valid.eq(head.valid & may_go), grant.p.eq(claim.fills)]
        m.d.comb += head.ready.eq(grant.ready & may_go)
        filled.write(claim.page, ~p.emptied, fired(grant) & claim.fills, cleared_by=self.tables)
        p.finish(head)
        link(m, queue(m, "granted", grant, _GRANTED), self.o)
        return m

    def _none_due(self, m: Module, granted: Value, frees: Value, emptied: Value) -> Value:
        """Whether every page whose turn has come has been emptied."""
        added = delayed(m, "added", Mux(granted, frees, 0))
        due = Signal(range(2 * self._pages + 1))
        m.d.sync += due.eq(due + added - emptied)
        return delayed(m, "none_due", ~(granted & frees.any()) & ~added.any() & ~due.any())
