"""The second half of spraying: the next entropy value (EV) of a port (MRC 9)."""

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import EV_LIST, HEALTH_WORD

from ..lib.bits import Expr, assign, drive, encode, extend, fit, log2, lowest, make, named, struct
from ..lib.pipeline import Pipeline
from ..lib.ram import RamStyle
from ..lib.stream import Stream, fired, new_pulses, new_stream, pulses
from ..lib.table import Table
from ..lib.table_bus import TABLE_BUS, depth

_SLOT = log2(HEALTH_WORD)
"""An EV's index is its slot in a word of health bits, then that word, and then its port."""
_ALL = (1 << HEALTH_WORD) - 1


class Walk(data.Struct):
    """A frame that has its port."""

    ev: 8  # only its port counts, unless `keep`
    keep: 1
    no_port: 1
    profile: 12
    ev_list: 12
    last_ev_word: 4


class Choice(data.Struct):
    ev: 8
    no_port: 1
    ev_list: 12


class SkippedEv(data.Struct):
    ev: 8
    profile: 12


_TRIP = extend(Walk, sets_skip=1, ticket=1, resumed=1, words_searched=6)
"""A trip through the search. The word in `ev` is a guess at the walk's position, or if `resumed`
the word that the last trip searched in vain."""


class EvWalk(wiring.Component):
    """Each profile and port has a position in the EV list. A frame takes the next EV from there
    that is usable and not in SKIP, and ends the SKIP of those that it passes.

    A frame's position depends on the frame before it, which is still being looked up. So it reads
    the two words at an older position, and picks from the one in which the walk is by then. If it
    finds nothing there, it goes round again, and so does the frame behind it, to keep their order.

    Throughput: a frame or a skip every 2 cycles, and 4 more for each word with no EV to take.
    Latency: `LATENCY`.
    """

    LATENCY = 7

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._port_at = log2(config.evs_per_port)
        self._word_bits = self._port_at - _SLOT
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(Walk)),
                "skips": In(stream.Signature(SkippedEv)),
                "o": Out(pulses(Choice)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus = self._config, self.tables
        position = struct(word=self._word_bits, passed=HEALTH_WORD)
        walks = config.profiles * EV_LIST // config.evs_per_port
        # Each has two readers and must answer in 2 cycles, which rules out UltraRAM.
        words, style = depth(config, tables.HEALTH), RamStyle.BLOCK
        positions = Table(m, "positions", position, walks, style=style)
        health = Table.of_host(m, config, bus, tables.HEALTH, "usable", style=style)
        skip_bits = Table(m, "skip_bits", HEALTH_WORD, words, style=style)

        trips, turn = new_pulses(_TRIP, "trips"), Signal()
        p = Pipeline(m, trips)
        p.trip = trips.p
        self._look_up(p, positions, health, skip_bits)
        two_ahead = p.valid
        self._choose_word(m, p, turn)
        p.step()

        # Bit n is passed if no candidate lies below it. So the pick is, or else the whole word.
        trip, found = p.trip, named(m, "found", p.candidates.any())
        passed = named(m, "passed", Cat(~p.candidates[:n].any() for n in range(HEALTH_WORD)))
        searches = named(m, "searches", p.valid & p.searches)
        moved = make(m, "moved", position, word=p.word, passed=passed)
        positions.write(self._walk_index(trip), moved, searches & found, cleared_by=bus)
        skip_bits.write(
            self._word_index(trip, p.word),
            Mux(trip.sets_skip, p.skipped | 1 << trip.ev[:_SLOT], p.skipped & ~(passed & p.onward)),
            searches | p.valid & trip.sets_skip,
            cleared_by=bus,
        )

        done = named(m, "done", p.valid & p.keeps | searches & (found | p.exhausted))
        slot = encode(named(m, "pick", lowest(p.candidates)))
        ev = Cat(slot, Mux(found, p.word, 0), trip.ev[self._port_at :])
        m.d.sync += [self.o.valid.eq(done), turn.eq(turn ^ done)]
        m.d.sync += drive(self.o.p, trip, ev=Mux(trip.keep, trip.ev, ev))

        again = new_pulses(_TRIP, "again")
        m.d.comb += again.valid.eq(p.valid & ~done & ~trip.sets_skip)
        m.d.comb += drive(
            again.p,
            trip,
            ev=self._at_word(trip, Mux(p.searches, p.word, p.position.word)),
            resumed=p.searches,
            words_searched=trip.words_searched + p.searches,
        )
        self._admit(m, trips, again, self._guess(m, positions), two_ahead)
        p.finish()
        return m

    def _walk_index(self, walk: Expr) -> Value:
        return Cat(walk.ev[self._port_at :], walk.profile)

    def _at_word(self, walk: Expr, word: Value) -> Value:
        """The first EV of a word of this frame's port, or its own EV if it keeps that."""
        first = Cat(C(0, _SLOT), fit(word, self._word_bits), walk.ev[self._port_at :])
        return Mux(walk.keep, walk.ev, first)

    def _word_index(self, walk: Expr, word: Value) -> Value:
        return Cat(word, walk.ev[self._port_at :], walk.profile)

    def _guess(self, m: Module, positions: Table) -> Stream:
        """The position as it was a few frames ago."""
        p = Pipeline(m, self.i, "guess")
        p.walk = self.i.p
        p.read("position", positions, self._walk_index(p.walk))
        p.wait_for("position")
        o = new_stream(Walk, "guessed")
        m.d.comb += drive(o.p, p.walk, ev=self._at_word(p.walk, p.position.word))
        p.finish(o)
        return o

    def _admit(
        self, m: Module, trips: Stream, again: Stream, frames: Stream, two_ahead: Value
    ) -> None:
        """Trips stay 2 cycles apart, so that each sees the writes of the one before it.

        The search has 4 stages, and so holds two at most: one bit of ticket keeps them in order.
        """
        skips, next_ticket = self.skips, Signal()
        gap = named(m, "gap", ~trips.valid & ~two_ahead & ~again.valid)
        m.d.comb += [skips.ready.eq(gap), frames.ready.eq(gap & ~skips.valid)]
        m.d.sync += trips.valid.eq(again.valid | fired(skips) | fired(frames))
        m.d.sync += next_ticket.eq(next_ticket ^ fired(frames))
        with m.If(again.valid):
            m.d.sync += trips.p.eq(again.p)
        with m.Else():
            fresh = {"ticket": next_ticket, "resumed": 0, "words_searched": 0}
            m.d.sync += drive(trips.p, frames.p, sets_skip=skips.valid, **fresh)
            with m.If(skips.valid):
                m.d.sync += assign(trips.p, ev=skips.p.ev, profile=skips.p.profile)

    def _look_up(self, p: Pipeline, positions: Table, health: Table, skip_bits: Table) -> None:
        trip = p.trip
        p.word0 = trip.ev[_SLOT : self._port_at]
        p.word1 = fit(Mux(p.word0 >= trip.last_ev_word, 0, p.word0 + 1), self._word_bits)
        p.read("position", positions, self._walk_index(trip), bypass=True)
        for n, word in enumerate((p.word0, p.word1)):
            p.read(f"health{n}", health, self._word_index(trip, word))
            p.read(f"skipped{n}", skip_bits, self._word_index(trip, word), bypass=True)
        p.wait_for("position")

    def _choose_word(self, m: Module, p: Pipeline, turn: Value) -> None:
        """The first of the two words is searched if the walk has anything left to do in it."""
        trip, position = p.trip, p.position
        in_first = named(m, "in_first", ~trip.resumed & (position.word == p.word0))
        in_second = named(m, "in_second", ~trip.resumed & (position.word == p.word1))
        left = ((p.health0.usable | p.skipped0) & ~position.passed).any()
        first = named(m, "first", trip.sets_skip | in_first & left)
        p.word = Mux(first, p.word0, p.word1)
        p.skipped = Mux(first, p.skipped0, p.skipped1)
        p.onward = Mux(first | in_second & ~in_first, ~position.passed, _ALL)
        p.candidates = Mux(first, p.health0.usable, p.health1.usable) & ~p.skipped & p.onward

        is_next = ~trip.sets_skip & (trip.ticket == turn)
        p.keeps = is_next & trip.keep
        p.searches = is_next & ~trip.keep & (trip.resumed | in_first | in_second)
        # The first lap ends every SKIP, so after the second nothing is usable.
        p.exhausted = trip.words_searched > 2 << self._word_bits
