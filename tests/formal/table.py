"""Proofs of `Table`, in each kind of RAM and at each latency."""

from amaranth import Mux, Signal

from openrdma.abi import tables
from openrdma_rtl.lib.bits import delayed
from openrdma_rtl.lib.pipeline import Pipeline
from openrdma_rtl.lib.ram import RamStyle
from openrdma_rtl.lib.stream import fired, new_pulses, new_stream
from openrdma_rtl.lib.table import WRITE_LATENCY, HostWrite, Table
from openrdma_rtl.lib.table_bus import TABLE_BUS, selected

from .harness import implies
from .proof import Edit, Fault, Proof

SMALL_BANKS = Edit("lib/ram.py", "URAM_ROWS = 4096", "URAM_ROWS = 2")
_INDEX, _DATA = 2, 1
"""Two banks. A table never looks at its entries, so one bit stands for any width."""


class Watched:
    """What any one entry should hold, with `known` once it has been written."""

    def __init__(self, h):
        self.index = h.fixed("watched", _INDEX)
        self.entry, self.known = Signal(_DATA, name="entry"), Signal(name="known")
        self._m = h.m

    def write(self, index, entry, enable):
        with self._m.If(enable & (index == self.index)):
            self._m.d.sync += [self.entry.eq(entry), self.known.eq(1)]


def _lookups(h, latency, style, *, stalls=True):
    """Any writes, against lookups under any stalls: with and without bypass, and in a mirror."""
    m, watched = h.m, Watched(h)
    table = Table(m, "table", _DATA, 1 << _INDEX, latency=latency, style=style)
    copy = Table.mirror(m, "copy", table.writes, 1 << _INDEX, latency=latency, style=style)
    write = h.free("write_index", _INDEX), h.free("write_entry", _DATA), h.free("write")
    table.write(*write)
    watched.write(*write)

    new = new_stream if stalls else new_pulses
    i, o = h.source("i", new(_INDEX, "i")), new(0, "o")
    p = Pipeline(m, i, elastic=True)
    p.ours = i.p == watched.index
    p.old_entry = delayed(m, "old_entry", watched.entry, WRITE_LATENCY - 1)
    p.old_known = delayed(m, "old_known", watched.known, WRITE_LATENCY - 1)
    p.read("fresh", table, i.p, bypass=True)
    p.read("plain", copy, i.p)
    p.wait_for("fresh", "plain")
    assert p.latency == latency
    ours = p.valid & p.ours
    h.promise("bypass_has_every_write", implies(ours & watched.known, p.fresh == watched.entry))
    h.promise("lookup_has_older_writes", implies(ours & p.old_known, p.plain == p.old_entry))
    h.cover("bypass_matters", ours & p.old_known & (p.fresh != p.plain))
    if stalls:
        h.sink("o", o)
        h.promise("a_lookup_a_cycle", implies(o.ready, i.ready))
    p.finish(o)


def table_in_1_cycle(h):
    _lookups(h, 1, RamStyle.LUT)


def table_in_2_cycles(h):
    _lookups(h, 2, RamStyle.BLOCK)


def table_in_3_cycles(h):
    _lookups(h, 3, RamStyle.BLOCK)


def ultra_table(h):
    _lookups(h, 3, RamStyle.ULTRA)


def ultra_table_without_stalls(h):
    _lookups(h, 3, RamStyle.ULTRA, stalls=False)


def table_update(h):
    """A half-rate pipeline toggles entries over two stages, and software sets them in between."""
    m, watched = h.m, Watched(h)
    bus = TABLE_BUS.flip().create(path=("bus",))
    i, o = h.new_source("i", _INDEX), new_stream(0, "o")
    h.sink("o", o)
    table = Table(m, "table", _DATA, 1 << _INDEX)
    p = Pipeline(m, i)
    p.index = i.p
    p.read("before", table, p.index, bypass=True)
    p.wait_for("before")
    p.after = ~p.before
    p.step()
    table.write(p.index, p.after, p.moves, host=HostWrite(bus, tables.QP_START, 1))
    ours = p.valid & (p.index == watched.index)

    # Software writes only what no item is about to write back.
    m.d.comb += [bus.index.eq(h.fixed("host_index", _INDEX))]
    m.d.comb += selected(bus, tables.QP_START).eq(h.free("host_write"))
    h.assume(implies(bus.busy & (bus.index == watched.index), ~watched.known))
    done = bus.busy & ~fired(o)
    watched.write(
        Mux(done, bus.index, p.index), done | ~watched.entry, done | fired(o) & watched.known
    )
    in_flight = Signal(range(5), name="in_flight")
    m.d.sync += in_flight.eq(in_flight + fired(i) - fired(o))
    h.assume(implies(done & (bus.index == watched.index), in_flight == 0))
    h.promise("update_follows_the_last", implies(ours & watched.known, p.after != watched.entry))
    h.cover("same_entry_twice_in_a_row", ours & watched.known & h.past(h.past(ours & fired(o))))
    p.finish(o)


def _fault(old, new, breaks="bypass_has_every_write"):
    return Fault(Edit("lib/table.py", old, new), breaks)


_FORGETS_A_STALL = _fault("hit | written_now))", "hit))")
_LOSES_THE_LATEST = _fault("arrives & ~written_before", "arrives")

PROOFS = (
    Proof(table_in_1_cycle, faults=(_FORGETS_A_STALL,), depth=10),
    Proof(table_in_2_cycles, faults=(_LOSES_THE_LATEST,), depth=10),
    Proof(table_in_3_cycles, faults=(_LOSES_THE_LATEST,), depth=12),
    Proof(
        ultra_table,
        faults=(_fault("tail + moves[self.latency]", "tail + push.en", "lookup_has_older_writes"),),
        depth=12,
        sizes=(SMALL_BANKS,),
    ),
    Proof(
        ultra_table_without_stalls,
        faults=(_fault("self._row_bits :], 2)", "self._row_bits :])", "lookup_has_older_writes"),),
        depth=12,
        sizes=(SMALL_BANKS,),
    ),
    Proof(
        table_update,
        faults=(_fault("Mux(just_written,", "Mux(0,", "update_follows_the_last"),),
        depth=14,
    ),
)
