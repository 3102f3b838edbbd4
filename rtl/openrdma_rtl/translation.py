"""From a key and a virtual address to bursts on the bus, for reads and for writes alike."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import PAGE_BITS

from .layouts import SIZE, Access, Location
from .lib.bits import Expr, assign, choose, delayed, log2, low_mask, struct
from .lib.pipeline import Pipeline
from .lib.stream import fired, new_stream
from .lib.table import host_table
from .lib.table_bus import TABLE_BUS

_PAGE_SIZES = 10
_BOUNDARY = 1 << PAGE_BITS


class RegionCheck(wiring.Component):
    """Checks an access against its region: key, protection domain, `right` and bounds.

    Throughput: one every 2 cycles. Latency: 2 cycles.
    """

    def __init__(self, config: NicConfig, right: str, item: data.StructLayout) -> None:
        self._config = config
        self._right = right
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(struct(access=Access, item=item))),
                "o": Out(stream.Signature(struct(location=Location, allowed=1, item=item))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        fields = ("key", "pd", self._right, "first", "last", "page_size", "page_bias", "tag")
        regions = host_table(m, self._config, self.tables, tables.REGION, *fields)
        p = Pipeline(m, self.i)
        p.item, p.access = self.i.p.item, self.i.p.access
        p.end = p.access.va + p.access.extent
        p.read("region", regions, p.access.key)
        p.step()

        access, region = p.access, p.region
        p.checks = Cat(
            region.key == access.key,
            (region.pd == access.pd) | access.any_pd,
            region[self._right],
            access.va >= region.first,
            p.end <= region.last,
        )
        bits = len(region.page_bias)
        numbers = [access.va[PAGE_BITS + n :][:bits] for n in range(_PAGE_SIZES)]
        p.page = (choose(region.page_size, numbers) + region.page_bias)[:bits]
        p.page_size, p.tag, p.offset = region.page_size, region.tag, access.va[:21]
        p.step()

        m.d.comb += assign(self.o.p, allowed=p.checks.all(), item=p.item)
        m.d.comb += assign(
            self.o.p.location, page=p.page, page_size=p.page_size, offset=p.offset, tag=p.tag
        )
        p.finish(self.o)
        return m


class PageWalk(wiring.Component):
    """Translates up to 4 KiB into one burst, or two if it crosses a 4 KiB boundary.

    An empty transfer still gives one item. `mapped` is low if the page's tag does not match.

    Throughput: a burst every 2 cycles. Latency: 2 cycles.
    """

    def __init__(self, config: NicConfig, item: data.StructLayout) -> None:
        self._config = config
        burst = struct(address=64, size=SIZE, skipped=SIZE, first=1, last=1, mapped=1, item=item)
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(struct(location=Location, size=SIZE, item=item))),
                "o": Out(stream.Signature(burst)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        i, looked_up = self.i, new_stream(0, "looked_up")
        at = Signal(Location, reset_less=True)
        item = Signal.like(i.p.item, reset_less=True)
        room = Signal(SIZE, reset_less=True)
        rest = Signal(SIZE, reset_less=True)
        first = Signal()
        last = Signal()
        second_next = Signal()
        within_page = low_mask(at.page_size, _PAGE_SIZES - 1)
        next_page = delayed(m, "next_page", at.page + (at.offset[PAGE_BITS:] | ~within_page).all())

        pages = host_table(m, self._config, self.tables, tables.PAGE, "frame", "tag")
        page = pages.read(Mux(second_next, next_page, i.p.location.page), ~looked_up.valid)
        m.d.comb += i.ready.eq(~looked_up.valid & ~second_next)
        with m.If(fired(looked_up)):
            m.d.sync += [looked_up.valid.eq(0), second_next.eq(~last)]
        with m.Elif(second_next):
            m.d.sync += at.offset.eq(Cat(C(0, PAGE_BITS), at.offset[PAGE_BITS:] + 1))
            m.d.sync += [rest.eq(rest - room), first.eq(0), last.eq(1)]
            m.d.sync += [looked_up.valid.eq(1), second_next.eq(0)]
        with m.Elif(fired(i)):
            low = i.p.location.offset[:PAGE_BITS]
            m.d.sync += [at.eq(i.p.location), item.eq(i.p.item), rest.eq(i.p.size), first.eq(1)]
            m.d.sync += [room.eq(_BOUNDARY - low), last.eq(low + i.p.size <= _BOUNDARY)]
            m.d.sync += looked_up.valid.eq(1)

        p = Pipeline(m, looked_up)
        p.address = Cat(at.offset[:PAGE_BITS], page.frame | (at.offset[PAGE_BITS:] & within_page))
        p.size, p.skipped = Mux(last, rest, room), Mux(first, 0, room)
        p.first, p.last, p.item, p.wrong_tag = first, last, item, page.tag ^ at.tag
        p.step()
        names = ("address", "size", "skipped", "first", "last", "item")
        fields = {name: getattr(p, name) for name in names}
        m.d.comb += assign(self.o.p, mapped=~p.wrong_tag.any(), **fields)
        p.finish(self.o)
        return m


def axi_length(config: NicConfig, address: Expr, size: Expr) -> Expr:
    """AxLEN of the burst that covers these bytes."""
    lane = log2(config.beat_bytes)
    return (address[:lane] + size - 1)[lane:SIZE]
