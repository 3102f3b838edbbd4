"""Decides which QP has the next turn to send."""

from itertools import pairwise

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import CROWD, EXPRESS_IN_A_ROW, NicConfig

from ..layouts import QP
from ..lib.bits import Expr, delayed, drive, log2, named
from ..lib.dirty import dirty_set
from ..lib.stream import bounded_priority, drain, fired, new_pulses, new_stream, pulses
from ..lib.table_bus import TABLE_BUS, selected
from .turns import QUANTUM_WORDS, Turn, TurnEnd

_ALONE_CYCLES = 31
"""Longer than a QP takes from the end of its turn to its next, so that it counts meanwhile."""


class TurnArbiter(wiring.Component):
    """Keeps two lists of QPs. A new token puts its QP on the express list, which goes first.
    Feedback, or a turn that ends with work left, puts it on the regular list. It may be on both.

    Turns overlap in the pipeline behind it, but never two of one QP. So that pipeline needs no
    bypass for a QP's state. `depth` is the most that it holds.

    Throughput: a turn every 2 cycles. Latency: 1 cycle from `announced` while no turn is under way.
    """

    def __init__(self, config: NicConfig, depth: int) -> None:
        self._config, self._depth = config, depth
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "announced": In(pulses(QP)),
                "posted": In(pulses(QP)),
                "opened": In(stream.Signature(QP)).array(2),
                "turns": Out(stream.Signature(Turn)),
                "ended": In(pulses(TurnEnd)),
                "alone": Out(1),  # turns have not overlapped lately, so no other QP is waiting
                "flush": Out(1),  # the turns under way may have read a QP's former attributes
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, qps = self.tables, self._config.qps
        again = new_pulses(QP, "again")
        m.d.comb += again.valid.eq(self.ended.valid & self.ended.p.again)
        m.d.comb += again.payload.eq(self.ended.p.qp)
        retries = new_stream(QP, "express_retry"), new_stream(QP, "regular_retry")
        express, waiting = dirty_set(m, "express", qps, bus, [self.posted, retries[0]])
        regular, _ = dirty_set(m, "regular", qps, bus, [again, retries[1], *self.opened])

        # A candidate is chosen, checked against the turns under way, and then either admitted or
        # sent to the back of its list. The next one is chosen as it leaves.
        candidate = Signal(Turn, reset_less=True)
        occupied = Signal()
        checking, cleared = Signal(name="checking"), Signal(name="cleared")
        admitted = named(m, "admitted", cleared & ~self.turns.valid)
        vacant = named(m, "vacant", ~occupied | admitted | fired(retries[0]) | fired(retries[1]))
        under_way, conflict = self._begin(m, candidate, occupied, admitted)

        chosen = Signal()
        first = bounded_priority(m, "list", express.valid, regular.valid, chosen, EXPRESS_IN_A_ROW)
        offered = first | regular.valid & ~self._far_enough_ahead(m, under_way, occupied)
        m.d.comb += chosen.eq(vacant & offered & ~self.flush)
        m.d.sync += [checking.eq(chosen), occupied.eq(chosen | ~vacant)]
        m.d.sync += cleared.eq(checking & ~conflict | cleared & self.turns.valid)
        with m.If(vacant):
            qp = Mux(first, express.p, regular.p)
            crowded = (waiting >= CROWD) | under_way[CROWD - 1]
            m.d.sync += drive(candidate, qp=qp, refill=~first, short_only=first & crowded)
        for refill, (source, retry) in enumerate(zip((express, regular), retries, strict=True)):
            m.d.comb += source.ready.eq(checking & (candidate.refill == refill))
            m.d.comb += retry.p.eq(candidate.qp)
            drain(m, retry)
            with m.If(source.ready):
                m.d.sync += retry.valid.eq(conflict)

        rewritten = delayed(m, "rewritten", selected(bus, tables.QP))
        m.d.sync += self.flush.eq(rewritten | self.flush & (occupied | under_way[0]))
        self._watch_for_company(m, under_way[1])
        return m

    def _begin(
        self, m: Module, candidate: Expr, occupied: Value, admitted: Value
    ) -> tuple[Value, Value]:
        """Returns a bit for each turn under way, and whether the candidate's QP has one of them."""
        o, bits = self.turns, log2(self._config.qps)
        under_way = Signal(self._depth)
        # An idle scheduler starts on a token's QP while the token is still being checked.
        early = self.announced.valid & ~occupied & ~under_way[0] & ~self.flush
        begins = named(m, "begins", admitted | early)
        # Turns end in the order in which they begin. The newest is at 0, and the oldest drops out.
        with m.If(begins != self.ended.valid):
            m.d.sync += under_way.eq(Mux(begins, Cat(1, under_way), under_way[1:]))
        older = [Signal(bits, name=f"owner_{n}", reset_less=True) for n in range(1, self._depth)]
        owners = [o.p.qp[:bits], *older]
        drain(m, o)
        with m.If(begins):
            m.d.sync += [owner.eq(newer) for newer, owner in pairwise(owners)]
            m.d.sync += o.valid.eq(1)
            m.d.sync += drive(
                o.p,
                qp=Mux(occupied, candidate.qp, self.announced.payload)[:bits],
                refill=occupied & candidate.refill,
                short_only=occupied & candidate.short_only,
            )
        same = Cat(owner == candidate.qp[:bits] for owner in owners)
        return under_way, named(m, "conflict", (same & under_way).any())

    def _far_enough_ahead(self, m: Module, under_way: Value, occupied: Value) -> Value:
        """An express turn waits for all turns under way. While those are long, two are enough to
        hide the pipeline's latency, so no more regular ones begin.
        """
        long_turns = Signal()
        with m.If(self.ended.valid & self.ended.p.sent):
            m.d.sync += long_turns.eq(self.ended.p.charge >= QUANTUM_WORDS)
        two = under_way[1] | under_way[0] & occupied
        return delayed(m, "far_enough_ahead", long_turns & two)

    def _watch_for_company(self, m: Module, overlap: Value) -> None:
        quiet = Signal(range(_ALONE_CYCLES + 1))
        m.d.sync += quiet.eq(Mux(overlap, 0, quiet + (quiet != _ALONE_CYCLES)))
        m.d.sync += self.alone.eq(~overlap & (quiet == _ALONE_CYCLES))
