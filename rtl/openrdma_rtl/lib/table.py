"""Tables that software writes, alone or together with the block that owns them."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.layout import Layout
from openrdma.abi.registers import TABLE_DATA

from .bits import Expr, assign, delayed, fit, log2, named, shape_of
from .ram import Ram, updates

TABLE_BUS = wiring.Signature(
    {
        # A pulse on the table's bit. `index` and `data` then hold until `busy` is low.
        "select": Out(len(tables.TABLES)),
        "index": Out(24),
        "data": Out(TABLE_DATA.bits),
        # After reset, zeros are written to every index, one a cycle.
        "clearing": Out(1),
        "busy": In(1),
    }
)


def depth(config: NicConfig, table: Layout) -> int:
    words = config.window_packets // tables.WINDOW_WORD
    return {
        tables.CONTEXT: config.contexts,
        tables.REGION: config.regions,
        tables.PAGE: config.pages,
        tables.EV: config.ev_lists * tables.EV_LIST,
        tables.EV_INDEX: config.ev_lists * tables.EV_LIST,
        tables.HEALTH: config.profiles * tables.EV_LIST // tables.HEALTH_WORD,
        tables.WINDOW: words,
        tables.SCOREBOARD: words,
    }.get(table, config.qps)


def _narrowed(config: NicConfig) -> dict[str, int]:
    """Fields that need fewer bits in this build than the ABI gives them."""
    return {
        "qp": log2(config.qps),
        "queue_base": log2(config.tokens),
        "scoreboard_base": log2(depth(config, tables.SCOREBOARD)),
        "window_base": log2(depth(config, tables.WINDOW)),
        "credit_base": log2(config.flags),
        "stash_base": log2(config.flags),
        "pool_base": log2(max(config.reorder_pages, 2)),
        "profile": log2(config.profiles),
        "ev_list": log2(config.ev_lists),
        "port_mask": config.ports,
        "page_bias": log2(config.pages),
        "peer_ip": 128 if config.ipv6 else 32,
    }


def extend_bus(m: Module, bus: Expr, *blocks: Expr) -> None:
    """Pass the table bus on to these blocks."""
    for block in blocks:
        for name in ("select", "index", "data", "clearing"):
            m.d.comb += getattr(block.tables, name).eq(getattr(bus, name))
    with m.If(Cat(block.tables.busy for block in blocks).any()):
        m.d.comb += bus.busy.eq(1)


def selected(bus: Expr, table: Layout) -> Expr:
    return bus.select[tables.TABLES.index(table)]


def written(bus: Expr, table: Layout) -> Expr:
    """The entry on the bus."""
    return shape_of(table)(bus.data[: table.bits])


def host_table(
    m: Module, config: NicConfig, bus: Expr, table: Layout, *fields: str, **low_bits: int
) -> Ram:
    """A copy of some fields of a table that only software writes, or of their low bits."""
    narrowed = _narrowed(config)
    widths = {field: narrowed.get(field, table.spans[field][1]) for field in fields} | low_bits
    ram = Ram(m, f"{table.name}_table", data.StructLayout(widths), depth(config, table))
    entry = Cat(fit(written(bus, table)[field], bits) for field, bits in widths.items())
    ram.write(bus.index, entry, selected(bus, table))
    return ram


def share_writes(
    m: Module, bus: Expr, table: Layout, initial: Expr, index: Expr, entry: Expr, enable: Expr
) -> tuple[Expr, Expr, Expr]:
    """The owner's write, or else software's when one waits: an index, an entry and an enable."""
    waiting = Signal(name=f"{table.name}_waiting")
    m.d.sync += waiting.eq(selected(bus, table) | (waiting & enable))
    with m.If(waiting):
        m.d.comb += bus.busy.eq(1)
    return (
        Mux(enable, index, bus.index),
        Mux(enable, Value.cast(entry), Value.cast(initial)),
        enable | waiting,
    )


def publish(m: Module, port: Expr, index: Expr, entry: Expr, enable: Expr) -> None:
    m.d.comb += [port.valid.eq(enable), port.index.eq(index), port.entry.eq(entry)]


class QpState:
    """Per-QP state for a block that works on one QP at a time, for two cycles or more.

    While the block is busy, the next QP's entry is read. In the cycle of `load` it moves into
    `now`, where the block changes it in place, and the last QP's is written back. When the QP is
    the same, `now` just stays: that is all the forwarding there is.

    `next_qp` must have been steady for a cycle before `load`, which may only come while `idle`.
    """

    def __init__(
        self,
        m: Module,
        config: NicConfig,
        bus: Expr,
        layout: data.StructLayout,
        initial: dict[str, Expr],
        next_qp: Expr,
    ) -> None:
        self.idle = Signal(name="idle")
        self.load = Signal(name="load")
        self.changed = Signal(name="changed")
        """Raise it at least once for each QP whose state is to be written back."""
        self.now = Signal(layout, name="state", reset_less=True)
        self.qp = Signal(log2(config.qps), name="qp")
        self.writes = updates(layout).create(path=("state_writes",))

        next_qp = fit(next_qp, len(self.qp))
        held, dirty = Signal(name="held"), Signal(name="dirty")
        start = Signal(layout, name="start")
        m.d.comb += assign(start, **initial)
        store = named(m, "store", dirty & self.idle)
        write = share_writes(m, bus, tables.QP_START, start, self.qp, self.now, store)
        publish(m, self.writes, *write)
        ram = Ram(m, "states", layout, config.qps)
        ram.write(*write)

        same = delayed(m, "same_qp", next_qp == self.qp) & held
        self.next = named(m, "next_state", layout(Mux(same, self.now, ram.read(next_qp))))
        with m.If(store):
            m.d.sync += dirty.eq(0)
        with m.If(self.changed):
            m.d.sync += [dirty.eq(1), held.eq(1)]
        with m.If(self.load):
            m.d.sync += [self.now.eq(self.next), self.qp.eq(next_qp), held.eq(same)]
        with m.If(self.writes.valid & ~store & (bus.index == self.qp)):
            m.d.sync += held.eq(0)

    def take(self, m: Module, i: Expr, when: Expr = 1) -> None:
        """Load for each item of a stream, once its QP's entries have been read."""
        settled = delayed(m, "settled", i.valid & ~i.ready)
        m.d.comb += [i.ready.eq(self.idle & settled & when), self.load.eq(i.ready)]

    def share(self, m: Module, port: Expr) -> None:
        """Send other blocks the fields that they keep copies of."""
        m.d.comb += [port.valid.eq(self.writes.valid), port.index.eq(self.writes.index)]
        m.d.comb += assign(port.entry, self.writes.entry)
