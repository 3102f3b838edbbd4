"""From a key and a virtual address to bursts on the bus, for reads and for writes alike."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import PAGE_BITS

from .layouts import SIZE, Access, Location
from .lib.bits import choose, drive, log2, low_mask, make, named, struct
from .lib.fifo import slack_queue
from .lib.pipeline import Pipeline
from .lib.stream import Stream, fired, link, new_pulses
from .lib.table import Table
from .lib.table_bus import TABLE_BUS

_PAGE_SIZES = 10
"""4 KiB to 2 MiB."""
_BOUNDARY = 1 << PAGE_BITS
"""No AXI burst may cross a multiple of this."""
_QUEUED_BURSTS = 16


class RegionCheck(wiring.Component):
    """Checks an access against its region: key, protection domain, `right` and bounds.

    Throughput: one every 2 cycles. Latency: 3 cycles, or 4 if the regions fill UltraRAM.
    """

    def __init__(self, config: NicConfig, right: str, item: ShapeLike) -> None:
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
        regions = Table.of_host(m, self._config, self.tables, tables.REGION, *fields)
        p = Pipeline(m, self.i)
        p.item, p.access = self.i.p.item, self.i.p.access
        p.read("region", regions, p.access.key)
        p.step()

        # The sum keeps its carry, so an access that wraps lies beyond every region.
        p.end = p.access.va + p.access.extent
        p.wait_for("region")

        access, region = p.access, p.region
        p.checks = Cat(
            region.key == access.key,
            (region.pd == access.pd) | access.any_pd,
            region[self._right],
            access.va >= region.first,
            p.end <= region.last,
        )
        # The page entry is va / page size + page_bias, modulo the table's size.
        bits = len(region.page_bias)
        numbers = [access.va[PAGE_BITS + n :][:bits] for n in range(_PAGE_SIZES)]
        page = (choose(region.page_size, numbers) + region.page_bias)[:bits]
        p.location = make(m, "location", Location, region, page=page, offset=access.va)
        p.step()

        m.d.comb += drive(self.o.p, location=p.location, allowed=p.checks.all(), item=p.item)
        p.finish(self.o)
        return m


def _blocks_within(page_size: Value) -> Value:
    """A mask of the address bits, from bit 12 up, that select a 4 KiB block within a page."""
    return low_mask(page_size, _PAGE_SIZES - 1)


class PageWalk(wiring.Component):
    """Translates up to 4 KiB into one burst, or two if it crosses a 4 KiB boundary.

    An empty transfer still gives one item. `mapped` is low if the page's tag does not match.
    `skipped` is the bytes of the transfer that come before this burst.

    `i.ready` is one LUT from registers, and `o` comes from a queue in LUT RAM.

    Throughput: a burst a cycle. Latency: 5 cycles if the pages fill UltraRAM, and 4 if not.
    """

    def __init__(self, config: NicConfig, item: ShapeLike) -> None:
        self._config, self._item = config, item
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
        pages = Table.of_host(m, self._config, self.tables, tables.PAGE, "frame", "tag")
        room = Signal()
        parts = self._split(m, room)
        p = Pipeline(m, parts)
        p.part = parts.p
        p.read("page", pages, p.part.location.page)
        p.wait_for("page")

        # A frame is aligned to its page's size, so an OR adds the offset.
        at = p.part.location
        block = p.page.frame | at.offset[PAGE_BITS:] & _blocks_within(at.page_size)
        translated = new_pulses(self.o.payload.shape(), "translated")
        m.d.comb += drive(
            translated.p,
            p.part,
            address=Cat(at.offset[:PAGE_BITS], block),
            size=Mux(p.part.last, p.part.rest, p.part.to_boundary),
            skipped=Mux(p.part.first, 0, p.part.to_boundary),
            mapped=p.page.tag == at.tag,
        )
        p.finish(translated)

        # Besides the lookup's stages, `_split` may hold both bursts of a transfer.
        bursts, has_room = slack_queue(m, "bursts", translated, _QUEUED_BURSTS, p.latency + 2)
        m.d.comb += room.eq(has_room)
        link(m, bursts, self.o)
        return m

    def _split(self, m: Module, room: Value) -> Stream:
        """Each transfer, and in the next cycle its part beyond the boundary, if it has one."""
        i = self.i
        layout = struct(
            location=Location, rest=SIZE, to_boundary=SIZE, first=1, last=1, item=self._item
        )
        o, part = new_pulses(layout, "parts"), Signal(layout, name="held", reset_less=True)
        second_next = named(m, "second_next", o.valid & ~part.last)
        m.d.comb += [i.ready.eq(room & ~second_next), o.p.eq(part)]
        m.d.sync += o.valid.eq(fired(i) | second_next)
        with m.If(second_next):
            at = part.location
            block = at.offset[PAGE_BITS:]
            ends_page = (block | ~_blocks_within(at.page_size)).all()
            with m.If(ends_page):
                m.d.sync += at.page.eq(at.page + 1)
            m.d.sync += at.offset.eq(block + 1 << PAGE_BITS)
            m.d.sync += [part.rest.eq(part.rest - part.to_boundary), part.first.eq(0)]
            m.d.sync += part.last.eq(1)
        with m.Else():
            low = i.p.location.offset[:PAGE_BITS]
            fits = low + i.p.size <= _BOUNDARY
            m.d.sync += drive(
                part, i.p, first=1, last=fits, rest=i.p.size, to_boundary=_BOUNDARY - low
            )
        return o


def axi_length(config: NicConfig, address: Value, size: Value) -> Value:
    """AxLEN of the burst that covers these bytes: the number of its last byte's beat."""
    lane = log2(config.beat_bytes)
    return (address[:lane] + size - 1)[lane:SIZE]
