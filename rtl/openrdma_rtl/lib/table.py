"""`Table`: RAM with the registers, bypass and host writes that every table of the NIC needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import C, Cat, Module, Mux, Shape, ShapeCastable, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data
from amaranth.lib.memory import Memory

from openrdma.abi.config import NicConfig
from openrdma.abi.layout import Layout

from .bits import Expr, choose, delayed, fields_of, fit, log2, named
from .ram import URAM_ROWS, Ram, RamStyle, style_for, updates
from .table_bus import depth, narrowed, selected, written

WRITE_LATENCY = 2
"""A lookup without bypass sees a write, in its table and in each mirror, if it starts this many
cycles after the write."""


class HostWrite(NamedTuple):
    """Software's write to the ABI's `table` stores `entry`, at the index on the bus."""

    bus: Expr
    table: Layout
    entry: ValueLike = 0


class Table:
    """One writer and any number of readers. Each reader costs a copy of the RAM.

    A lookup takes `latency` cycles: one in the RAM, one in its output register and, in UltraRAM,
    one to join the banks. Only LUT RAM has a registered output at a latency of 1.

    Throughput: a write and a lookup for each reader in every cycle. Call its methods outside any
    `m.If`.
    """

    def __init__(
        self,
        m: Module,
        name: str,
        layout: ShapeLike,
        depth: int,
        *,
        latency: int | None = None,
        style: RamStyle | None = None,
    ) -> None:
        self._m, self._name, self._layout = m, name, layout
        self._width, self._index_bits = Shape.cast(layout).width, log2(depth)
        style = style or style_for(depth, self._width)
        self.ultra = style == RamStyle.ULTRA
        self.latency = latency or (3 if self.ultra else 2)

        # Banks of one UltraRAM's depth leave the tools no long cascade to build.
        rows = min(depth, URAM_ROWS) if self.ultra else depth
        starts = range(0, depth, rows)
        names = [f"{name}_bank{n}" for n in range(len(starts))] if depth > rows else [name]
        self._banks = [
            Ram(m, bank, layout, min(rows, depth - start), style)
            for bank, start in zip(names, starts, strict=True)
        ]
        self._row_bits = log2(rows)
        least = 2 + (len(self._banks) > 1) if self.ultra else 1
        if self.latency < least:
            raise ValueError(f"the table {name} needs a latency of {least} or more")

        self.writes = updates(layout).create(path=(f"{name}_writes",))
        """The writes as they go into the RAM, from a register. Mirrors listen to them."""
        self._next = updates(layout).create(path=(f"{name}_next",))
        """What `writes` will hold in the next cycle. A mirror has none."""
        for n, bank in enumerate(self._banks):
            index = self.writes.index[: self._index_bits]
            here = self.writes.valid & (index[self._row_bits :] == n)
            bank.write(index[: self._row_bits], self.writes.entry, here)

    @classmethod
    def of_host(
        cls,
        m: Module,
        config: NicConfig,
        bus: Expr,
        table: Layout,
        *fields: str,
        name: str | None = None,
        latency: int | None = None,
        style: RamStyle | None = None,
        **low_bits: int,
    ) -> "Table":
        """A copy of some fields of a table that only software writes, or of their low bits."""
        needed = narrowed(config)
        widths = {field: needed.get(field, table.spans[field][1]) for field in fields} | low_bits
        name, layout = name or f"{table.name}_table", data.StructLayout(widths)
        copy = cls(m, name, layout, depth(config, table), latency=latency, style=style)
        entry = Cat(fit(written(bus, table)[field], bits) for field, bits in widths.items())
        copy._register(bus.index, entry, selected(bus, table), hold=True)
        return copy

    @classmethod
    def mirror(
        cls,
        m: Module,
        name: str,
        writes: Expr,
        depth: int,
        *fields: str,
        latency: int | None = None,
        style: RamStyle | None = None,
        **low_bits: int,
    ) -> "Table":
        """A copy of another block's table, or of some fields of it, whole or only their low bits.

        `writes` goes straight into the RAM, so it must come from a register.
        """
        layout, entry = writes.entry.shape(), writes.entry
        if fields or low_bits:
            shapes = {field: fields_of(layout)[field] for field in fields} | low_bits
            layout = data.StructLayout(shapes)
            entry = Cat(fit(entry[field], layout[field].width) for field in shapes)
        copy = cls(m, name, layout, depth, latency=latency, style=style)
        publish(m, copy.writes, writes.index, entry, writes.valid)
        publish(m, copy._next, 0, 0, 0)
        return copy

    def write(
        self,
        index: ValueLike,
        entry: ValueLike,
        enable: ValueLike,
        *,
        host: HostWrite | None = None,
        cleared_by: Expr = None,
    ) -> None:
        """The owner's writes. Call it once.

        A write of the `host` waits for a cycle without one. That also sets every entry after reset.
        A table that software never writes is zeroed after reset if `cleared_by` is the table bus.
        """
        m, index, entry = self._m, fit(index, self._index_bits), fit(entry, self._width)
        enable = named(m, f"{self._name}_write", Value.cast(enable).bool())
        if host:
            waiting = Signal(name=f"{self._name}_host_waiting")
            m.d.sync += waiting.eq(selected(host.bus, host.table) | (waiting & enable))
            with m.If(waiting):
                m.d.comb += host.bus.busy.eq(1)
            index, entry = Mux(enable, index, host.bus.index), Mux(enable, entry, host.entry)
            enable = enable | waiting
        if cleared_by is not None:
            clearing = cleared_by.clearing
            index, entry = Mux(clearing, cleared_by.index, index), Mux(clearing, 0, entry)
            enable = enable | clearing
        self._register(index, entry, enable)

    def _register(self, index: Value, entry: Value, enable: Value, *, hold: bool = False) -> None:
        """`hold` keeps the registers still between writes. They then differ from those of other
        tables on the same bus, and synthesis cannot merge all into one with a huge fan-out.
        """
        m, write = self._m, self._next
        publish(m, write, index[: self._index_bits], entry, enable)
        valid = delayed(m, f"{self._name}_write_valid", write.valid)
        row = Signal(self._index_bits, name=f"{self._name}_write_index", reset_less=True)
        bits = Signal(self._width, name=f"{self._name}_write_entry", reset_less=True)
        with m.If(write.valid if hold else 1):
            m.d.sync += [row.eq(write.index), bits.eq(write.entry)]
        publish(m, self.writes, row, bits, valid)

    def share(self, port: Expr) -> None:
        """Send other blocks the fields that they keep mirrors of."""
        writes = self.writes
        self._m.d.comb += [port.valid.eq(writes.valid), port.index.eq(writes.index)]
        self._m.d.comb += [
            port.entry[name].eq(writes.entry[name]) for name in fields_of(port.entry.shape())
        ]

    def read(self, name: str, index: ValueLike, enable: Expr = 1, *, bypass: bool = False) -> Any:
        """The entry, `latency` cycles after `enable` and until that of the next read comes."""
        moves = [Value.cast(enable)]
        for stage in range(1, self.latency):
            moves.append(delayed(self._m, f"{name}_reading_{stage}", moves[-1]))
        return self.lookup(name, index, [*moves, C(0)], stalls=False, bypass=bypass)

    def lookup(
        self, name: str, index: ValueLike, moves: Sequence[Value], *, stalls: bool, bypass: bool
    ) -> Any:
        """The entry for the item in stage `latency` of a pipeline, from its `index` in stage 0.

        `moves[n]` is high as an item leaves stage n. With `bypass`, the entry holds every write of
        earlier cycles, however long its item has waited. `Pipeline.read` calls this.
        """
        m = self._m
        index = named(m, f"{name}_index", fit(index, self._index_bits))
        if self.ultra:
            entry = self._from_ultra_ram(name, index, moves, stalls)
        else:
            entry = Value.cast(self._banks[0].read(index, moves[0]))
            for stage in range(1, self.latency):
                entry = self._carry(f"{name}_stored_{stage + 1}", entry, moves[stage])
        if bypass:
            entry = self._bypass(name, index, moves, entry)
        layout = self._layout
        return named(m, name, layout(entry) if isinstance(layout, ShapeCastable) else entry)

    def _carry(self, name: str, value: Value, enable: Value) -> Signal:
        register = Signal(len(value), name=name, reset_less=True)
        with self._m.If(enable):
            self._m.d.sync += register.eq(value)
        return register

    def _from_ultra_ram(
        self, name: str, index: Value, moves: Sequence[Value], stalls: bool
    ) -> Value:
        """Vivado packs the output register into the UltraRAM only if it follows each read at once.
        So a read cannot stall, and where its item can, the entry waits for it in a short queue.
        """
        m, row = self._m, index[: self._row_bits]
        read = delayed(m, f"{name}_read", moves[0])
        outputs = [
            self._carry(f"{name}_output{n}", Value.cast(bank.read(row, moves[0])), read)
            for n, bank in enumerate(self._banks)
        ]
        entry = choose(delayed(m, f"{name}_bank", index[self._row_bits :], 2), outputs)
        if not stalls:
            for stage in range(2, self.latency):
                entry = self._carry(f"{name}_stored_{stage + 1}", entry, moves[stage])
            return entry
        if self.latency < 3:
            raise ValueError(f"the table {self._name} needs a latency of 3 where lookups can stall")

        bits = log2(self.latency)
        attrs = {"ram_style": RamStyle.LUT.value}
        waiting = Memory(shape=self._width, depth=1 << bits, init=[], attrs=attrs)
        m.submodules[f"{name}_waiting"] = waiting
        push, pop = waiting.write_port(), waiting.read_port(domain="comb")
        head, tail = Signal(bits, name=f"{name}_head"), Signal(bits, name=f"{name}_tail")
        m.d.comb += [push.addr.eq(head), push.data.eq(entry), pop.addr.eq(tail)]
        m.d.comb += push.en.eq(delayed(m, f"{name}_arrived", read))
        m.d.sync += [head.eq(head + push.en), tail.eq(tail + moves[self.latency])]
        return pop.data

    def _bypass(self, name: str, index: Value, moves: Sequence[Value], stored: Value) -> Value:
        """Each stage watches the writes, and keeps the latest one to its item's index."""
        m, write = self._m, self.writes

        def names(port: Expr, index: Value) -> Value:
            return port.valid & (port.index[: self._index_bits] == index)

        hit, written_now, newer = C(0), names(write, index), None
        for stage in range(1, self.latency + 1):
            arrives, index_before = moves[stage - 1], index
            hit_before, written_before = hit, written_now
            index = self._carry(f"{name}_index_{stage}", index_before, arrives)
            written_now = named(m, f"{name}_written_{stage}", names(write, index))
            hit = Signal(name=f"{name}_hit_{stage}", reset_less=True)
            m.d.sync += hit.eq(Mux(arrives, hit_before | written_before, hit | written_now))
            latest = Value.cast(write.entry)
            if newer is not None:
                latest = Mux(arrives & ~written_before, newer, latest)
            newer = self._carry(f"{name}_newer_{stage}", latest, arrives | written_now)

        # The write of the last cycle is still in its register. It is compared a cycle ahead,
        # so that only one multiplexer lies in the owner's read-modify-write loop.
        just_written = Signal(name=f"{name}_just_written", reset_less=True)
        coming = self._next
        m.d.sync += just_written.eq(Mux(arrives, names(coming, index_before), names(coming, index)))
        return Mux(just_written, Value.cast(write.entry), Mux(hit, newer, stored))


def publish(m: Module, port: Expr, index: Expr, entry: Expr, enable: Expr) -> None:
    m.d.comb += [port.valid.eq(enable), port.index.eq(index), port.entry.eq(entry)]


def broadcast(m: Module, writes: Expr, *mirrors: Expr) -> None:
    """The writes to a table, to each block that keeps a mirror of it."""
    for mirror in mirrors:
        publish(m, mirror, writes.index, writes.entry, writes.valid)
