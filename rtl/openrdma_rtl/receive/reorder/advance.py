"""The states that follow a filled hole: cack moves, and immediates complete."""

from amaranth import Module, Mux

from openrdma.abi import records
from openrdma.abi.causes import Cause

from ...layouts import FLAG_BYTES, ActionKind
from ...lib.bits import assign, minus
from .stash import flag_location
from .turn import NEAR, Turn


def advance(m: Module, turn: Turn) -> None:
    """Move cack over the packets that were waiting behind the hole."""
    now, window = turn.state.now, turn.window
    with m.State("FETCH_WORD"):
        window.fetch_next(turn.qp)
        m.next = "KEEP_WORD"
    with m.State("KEEP_WORD"):
        window.keep()
        m.next = "FIND_RUN"
    with m.State("FIND_RUN"):
        window.find_run(1)
        m.next = "TAKE_RUN"
    with m.State("TAKE_RUN"):
        window.take_run()
        m.next = "ADVANCE"
    with m.State("ADVANCE"), m.If(~turn.ports.actions.valid):
        run = window.count("arrived")
        m.d.sync += assign(
            now,
            cack=now.cack + run,
            ooo_count=now.ooo_count - run,
            msn=now.msn + window.count("last"),
        )
        m.d.sync += turn.completed.eq(turn.completed + window.count("immediate"))
        with m.If(turn.ordered()):
            turn.act(m, ActionKind.UNPARK, {}, page=turn.page(now.cack + 1), pages=run)
        with m.If(window.runs_on):
            m.next = "FETCH_WORD"
        with m.Else():
            m.next = "ADVANCED"
    with m.State("ADVANCED"):
        reached = now.ar_pending & ~minus(now.cack[:NEAR], now.ar_psn)[-1]
        with m.If(reached):
            m.d.sync += [now.ar_pending.eq(0), turn.owed.sack.eq(1)]
        with m.If(turn.completed.any()):
            m.next = "COMPLETE"
        with m.Elif(reached | turn.owed.sack):
            m.next = "ACKNOWLEDGE"
        with m.Else():
            m.next = "LOAD"


def complete(m: Module, turn: Turn) -> None:
    """Release, in order, the immediates that cack has passed."""
    now, slot, ring = turn.state.now, turn.slot, turn.ring
    with m.State("READ_STASH"):
        m.next = "CHECK_STASH"
    with m.State("CHECK_STASH"):
        m.next = "COMPLETE"
    with m.State("COMPLETE"), m.If(~turn.ports.actions.valid):
        then = {
            "value": slot.value,
            "length": slot.target.as_value(),
            "sequence": ring.sequence,
            "generation": turn.qp.generation,
        }
        with m.If(~turn.slot_ours | ~(slot.flag | ring.room)):
            cause = Mux(turn.slot_ours, Cause.COMPLETION_OVERFLOW, Cause.INVALID_REQUEST)
            m.d.sync += [turn.cause.eq(cause), now.msn.eq(turn.msn_before)]
            m.d.sync += turn.ports.counts.rx_refused.eq(1)
            m.next = "FAIL"
        with m.Else():
            with m.If(slot.flag):
                turn.act(m, ActionKind.FLAG, then, size=FLAG_BYTES)
                m.d.sync += assign(turn.ports.actions.p.location, **flag_location(slot.target))
            with m.Else():
                size = records.COMPLETION.size
                turn.act(m, ActionKind.COMPLETION, then, size=size, location=ring.location)
                m.d.comb += ring.take.eq(1)
            m.d.sync += [now.next_rqmsn.eq(now.next_rqmsn + 1), turn.owed.ack.eq(1)]
            m.d.sync += turn.completed.eq(turn.completed - 1)
            with m.If(turn.completed == 1):
                m.next = "ACKNOWLEDGE"
            with m.Else():
                m.next = "READ_STASH"
