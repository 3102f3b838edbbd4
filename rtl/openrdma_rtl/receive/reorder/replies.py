"""Keeps SACKs and NACKs until the port can take them, while arrivals go on."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import WINDOW_WORD

from ...control.fence import SECTION
from ...layouts import BACKLOG
from ...lib.bits import delayed, drive, log2, make, minus, named, staged, struct
from ...lib.fifo import queue, slack_queue
from ...lib.pipeline import Pipeline
from ...lib.stream import Stream, fired, link, new_pulses, pulses
from ...lib.table import HostWrite, Table
from ...lib.table_bus import TABLE_BUS, narrowed, written
from .payloads import NEAR, Echo, Outcome, Pending

_CREDITS = 7
"""SACKs that may have left their QPs and not yet `o`. Later ones cannot stand for these."""


class _State(data.Struct):
    due: 1
    trigger: 16  # the PSN of the latest one
    holes: 1  # there have been some since that trigger
    highest_base: NEAR  # 64 below the highest PSN received, or cack if that is higher


class Replies(wiring.Component):
    """Each QP has one SACK due at most: a later trigger replaces the one that waits. QPs take
    turns, in the cycles between outcomes, and a SACK's base is chosen at its turn.

    NACKs and answers to probes cannot stand for each other. They wait in a queue, and `room` falls
    when that is nearly full.

    `done` pulses for each outcome, once its reply is in one of the two `sections`.

    Throughput: an outcome every 2 cycles, and a SACK in between. Latency: 11 cycles for a NACK,
    and 18 for a SACK, or 16 if the queue of QPs is in LUT RAM.
    """

    def __init__(self, config: NicConfig, in_flight: int) -> None:
        """`in_flight` outcomes may still come after `room` has fallen."""
        self._config, self._in_flight = config, in_flight
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(pulses(Outcome)),
                "room": Out(1),
                "o": Out(stream.Signature(Pending)),
                "done": Out(1),
                "sections": Out(SECTION).array(2),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus = self._config, self.tables
        newly_due = new_pulses(log2(config.qps), "newly_due")
        turns = queue(m, "turns", newly_due, config.qps)
        credits = Signal(range(_CREDITS + 1), init=_CREDITS)
        m.d.comb += turns.ready.eq(~self.i.valid & credits.any())

        ops = new_pulses(0, "ops")
        m.d.sync += ops.valid.eq(self.i.valid | fired(turns))
        p = Pipeline(m, ops)
        p.outcome = staged(m, "outcome", self.i.p)
        p.turn = delayed(m, "turn", ~self.i.valid)
        p.qp = staged(m, "qp", Mux(self.i.valid, self.i.p.qp, turns.p))
        start = staged(m, "start", (written(bus, tables.QP_START).rq_psn - 1)[:NEAR])
        self._note(m, p, start, newly_due)
        self._choose_base(m, p, start)

        pending = self._assemble(m, p)
        m.d.sync += self.done.eq(p.valid & ~p.turn)
        turn_ends, skipped = p.valid & p.turn, p.valid & p.turn & ~p.builds
        p.finish()
        in_flight = self._in_flight + p.latency + _CREDITS
        waiting, room = slack_queue(m, "pending", pending, BACKLOG, in_flight)
        m.d.comb += self.room.eq(room)
        link(m, waiting, self.o)

        sent = fired(waiting) & ~waiting.p.probe & ~waiting.p.nack
        returned = delayed(m, "returned", sent + skipped)
        m.d.sync += credits.eq(credits + returned - fired(turns))
        m.d.comb += drive(self.sections[0], waiting=0, enters=newly_due.valid, leaves=turn_ends)
        m.d.comb += drive(self.sections[1], waiting=0, enters=pending.valid, leaves=fired(waiting))
        return m

    def _note(self, m: Module, p: Pipeline, start: Value, newly_due: Stream) -> None:
        """An outcome makes its QP's SACK due, and the QP's turn takes that away."""
        config = self._config
        states = Table(m, "states", _State, config.qps)
        p.read("state", states, p.qp, bypass=True)
        outcome, arrived = p.outcome, ~p.turn
        p.accepted, p.triggers = arrived & outcome.accepted, arrived & outcome.sack
        p.probe = arrived & outcome.probe
        p.has_holes = outcome.echo.ooo_count.any()
        p.cack, below_psn = outcome.echo.cack[:NEAR], (outcome.psn[:NEAR] - WINDOW_WORD)[:NEAR]
        p.least_base = Mux(outcome.advanced, p.cack, below_psn)
        p.wait_for("state")

        state, outcome = p.state, p.outcome
        rises = p.accepted & minus(state.highest_base, p.least_base)[-1]
        after = make(
            m,
            "after",
            _State,
            due=p.triggers | state.due & ~p.turn,
            trigger=Mux(p.triggers, outcome.psn, state.trigger),
            holes=Mux(p.triggers, p.has_holes, state.holes | p.accepted & p.has_holes),
            highest_base=Mux(rises, p.least_base, state.highest_base),
        )
        initial = make(m, "initial", _State, due=0, trigger=0, holes=0, highest_base=start)
        host = HostWrite(self.tables, tables.QP_START, initial)
        states.write(p.qp, after, p.valid & (p.turn | p.accepted | p.triggers), host=host)
        m.d.sync += [newly_due.valid.eq(p.valid & p.triggers & ~state.due), newly_due.p.eq(p.qp)]

        p.builds = p.turn & state.due | p.probe
        p.has_bitmap = Mux(p.turn, state.holes, p.probe & p.has_holes)
        # A packet that no SACK names as its trigger must be reported by a bitmap. That is this one
        # if it is no trigger, or else the trigger that it replaces.
        p.has_unsacked = Mux(p.triggers, state.due, p.accepted)
        p.unsacked = Mux(p.triggers, state.trigger, outcome.psn)[:NEAR]

        # The echo is written a stage before it is read, so a turn sees just the outcomes before it.
        window = struct(base=narrowed(config)["window_base"], bits=3)
        layout = struct(echo=Echo, window=window)
        echoes = Table(m, "echoes", layout, config.qps)
        words = make(m, "words", window, outcome.window)
        echoes.write(p.qp, make(m, "echo", layout, outcome, window=words), p.valid & p.triggers)
        p.step()
        p.read("kept", echoes, p.qp)

    def _choose_base(self, m: Module, p: Pipeline, start: Value) -> None:
        """The rule that MRC 7.5.2.2 suggests, for `lowest_unsacked`."""
        lowests = Table(m, "lowest_unsacked", NEAR, self._config.qps)
        p.read("lowest", lowests, p.qp, bypass=True)
        p.lowers = p.builds | p.has_unsacked & minus(p.cack, p.unsacked)[-1]
        p.limit = Mux(p.builds, p.state.highest_base, p.unsacked)
        p.step()
        p.after_limit = (p.limit + Mux(p.builds, WINDOW_WORD, 0))[:NEAR]
        p.wait_for("lowest")

        lowest = p.lowest
        limited = named(m, "limited", p.lowers & minus(p.limit, lowest)[-1])
        passed = p.accepted & minus(lowest, p.cack)[-1]
        moved_on = (lowest + Mux(p.builds, WINDOW_WORD, 0))[:NEAR]
        after = Mux(limited, p.after_limit, Mux(passed, p.cack, moved_on))
        host = HostWrite(self.tables, tables.QP_START, start)
        lowests.write(p.qp, after, p.valid & (p.builds | p.accepted | p.triggers), host=host)
        p.base = Mux(limited, p.limit, lowest)

    def _assemble(self, m: Module, p: Pipeline) -> Stream:
        p.wait_for("kept")
        p.echo = Echo(Mux(p.turn, p.kept.echo, p.outcome.echo))
        kept_window = make(m, "kept_window", p.outcome.window.shape(), p.kept.window)
        p.window = p.outcome.window.shape()(Mux(p.turn, kept_window, p.outcome.window))
        p.step()

        outcome, pending = p.outcome, new_pulses(Pending, "assembled")
        nack = ~p.turn & outcome.nack
        m.d.sync += pending.valid.eq(p.valid & (p.builds | nack))
        m.d.sync += drive(
            pending.p,
            outcome,
            qp=p.qp,
            psn=Mux(p.turn, p.state.trigger, outcome.psn),
            echo=p.echo,
            window=p.window,
            has_bitmap=p.has_bitmap,
            sack_offset=Mux(p.has_bitmap, p.base - p.echo.cack[:NEAR], 0),
            probe=p.probe,
            nack=nack,
        )
        p.step()
        return pending
