"""A proof that the set of marked QPs loses no mark, invents none, and serves all in turn."""

from unittest.mock import patch

from amaranth import Array, Cat, Elaboratable, Module, Mux, Signal

from openrdma_rtl.lib import fifo
from openrdma_rtl.lib.bits import struct
from openrdma_rtl.lib.dirty import DIRTY_LATENCY, dirty_set
from openrdma_rtl.lib.stream import fired, pulses

from .harness import implies
from .proof import Edit, Fault, Proof
from .views import contents

SIZE = 2


class _Set(Elaboratable):
    def __init__(self, bus, marks):
        self._bus, self._marks = bus, marks

    def elaborate(self, platform):
        m = Module()
        self.o, self.level = dirty_set(m, "set", SIZE, self._bus, self._marks)
        return m


def marked_set(h):
    marks = [h.source("urgent", pulses(1).create(path=("urgent",))), h.new_source("patient", 1)]
    clearing = Signal(struct(index=1, done=1), name="sweep")
    with h.m.If(~clearing.done):
        h.m.d.sync += clearing.eq(clearing.as_value() + 1)
    bus = Signal(struct(index=1, clearing=1), name="bus")
    h.m.d.comb += [bus.index.eq(clearing.index), bus.clearing.eq(~clearing.done)]
    block = _Set(bus, marks)
    # Its queue is built in block RAM, as that of a real number of QPs is.
    with patch.object(fifo, "_LUT_RAM", 0):
        inside, o = h.add("dirty", block), block.o
    h.sink("set", o)
    h.steady("set", o)

    # A mark is honoured by an offer that begins after it.
    watched = h.fixed("watched", 1)
    hits = Array([marks[0].valid, fired(marks[1])])
    marked = clearing.done & Cat(hits[n] & (marks[n].payload == watched) for n in range(2)).any()
    fresh = h.named("fresh", h.fresh(o))
    offered = fresh & (o.p == watched)
    due = Signal(name="due")
    h.m.d.sync += due.eq(marked | due & ~offered)
    h.promise("set_gives_only_what_was_marked", implies(offered, due))
    h.within("set_loses_no_mark", DIRTY_LATENCY + 2, due & ~o.valid)
    others = Signal(range(SIZE + 2), name="others_first")
    h.m.d.sync += others.eq(Mux(due & ~offered, others + fresh, 0))
    h.promise("set_takes_turns", others <= SIZE)
    h.cover("set_fills", block.level == SIZE)

    places = _places(h, inside, block.level, clearing.done)
    member, behind_other = _find(places, watched)
    looking_up = h.past(marked)
    for _ in range(2):
        looking_up |= h.past(looking_up)
    h.lemma("member_is_due", implies(member, due, ~offered))
    h.lemma("due_is_member", implies(due & ~offered, member | looking_up))
    h.lemma("turn_is_near", implies(member, others + fresh + behind_other <= SIZE))


def _places(h, inside, level, cleared):
    """Where members wait, oldest first. An index has one place just while its two bits differ."""
    queued = contents(h, inside, "set_head", SIZE)
    h.lemma("level", (level == sum(valid for valid, _ in queued)))
    h.lemma("empty", inside("set_empty") == (level == 0))
    places = [*queued, (inside("set_valid_3"), inside("set_entry"))]
    for index in range(SIZE):
        entered, left = (_latest(inside, f"set_{name}", index) for name in ("entered", "left"))
        holding = [valid & (entry.index == index) for valid, entry in places]
        phases = [implies(valid & (it.index == index), it.phase == entered) for valid, it in places]
        h.lemma(f"member_{index}", implies(cleared, sum(holding) == (entered != left), *phases))
        # So `left` cannot change twice during a lookup, which has no bypass.
        enters, lately = holding[-1], h.past(holding[-1])
        for _ in range(3):
            lately |= h.past(lately)
        h.lemma(f"entries_{index}_are_apart", ~(enters & lately))
    return places


def _latest(inside, table, index):
    """A table's entry, with the write that is on its way into the RAM."""
    written = inside(f"{table}_write_valid") & (inside(f"{table}_write_index") == index)
    return Mux(written, inside(f"{table}_write_entry"), inside.entry(table, index))


def _find(places, watched):
    """Whether this index has a place, and whether another has an earlier one."""
    found, behind_other = 0, 0
    for valid, entry in reversed(places):
        behind_other |= found & valid
        found |= valid & (entry.index == watched)
    return found, behind_other


PROOFS = (
    Proof(
        marked_set,
        faults=(
            Fault(
                Edit("lib/dirty.py", "p.index, bypass=True)", "p.index)"),
                "set_gives_only_what_was_marked",
            ),
        ),
        depth=16,
        induction=12,
    ),
)
