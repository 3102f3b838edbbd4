"""The states that answer the requester: ACKs, SACKs, NACKs and NAKs."""

from amaranth import Module, Mux, Signal

from openrdma.abi.causes import Cause
from openrdma.abi.tables import WINDOW_WORD
from openrdma.abi.wire import Syndrome

from ...layouts import ActionKind, ArrivalKind
from ...lib.bits import Expr, assign, fit, minus, struct
from .turn import NEAR, Turn
from .window import arrived


def acknowledge(m: Module, turn: Turn) -> None:
    now, owed, window = turn.state.now, turn.owed, turn.window
    base = Signal(NEAR)
    order = Signal(struct(lowest_above_cack=1, tail_above_cack=1, lowest_in_tail=1))
    cack, tail = now.cack[:NEAR], fit(now.max_rcv - WINDOW_WORD, NEAR)
    with m.State("ACKNOWLEDGE"), m.If(~turn.ports.actions.valid & ~turn.ports.answers.valid):
        m.d.comb += turn.state.changed.eq(1)
        with m.If(owed.ack | (owed.taken & now.cack_moved)):
            then = {"msn": now.msn, "syndrome": Syndrome.ACK}
            turn.act(m, ActionKind.ACK, then)
            m.d.sync += now.cack_moved.eq(0)
        m.d.sync += assign(
            order,
            lowest_above_cack=minus(cack, now.lowest_unsacked)[-1],
            tail_above_cack=minus(cack, tail)[-1],
            lowest_in_tail=~minus(now.lowest_unsacked, tail)[-1],
        )
        with m.If(~owed.sack):
            m.next = "LOAD"
        with m.Elif(now.ooo_count == 0):
            _answer(m, turn, cack, 0, 0)
        with m.Else():
            m.next = "CHOOSE_BASE"
    with m.State("CHOOSE_BASE"):
        above = order.lowest_above_cack & order.tail_above_cack
        m.d.sync += base.eq(Mux(above, Mux(order.lowest_in_tail, tail, now.lowest_unsacked), cack))
        m.next = "FETCH_LOW"
    with m.State("FETCH_LOW"):
        window.fetch(turn.qp, base)
        m.next = "FETCH_HIGH"
    with m.State("FETCH_HIGH"):
        window.keep()
        window.fetch_next(turn.qp)
        m.next = "ANSWER"
    with m.State("ANSWER"), m.If(~turn.ports.answers.valid):
        _answer(m, turn, base, arrived(window.word), arrived(window.fetched))


def _answer(m: Module, turn: Turn, base: Expr, low_word: Expr, high_word: Expr) -> None:
    now, packet = turn.state.now, turn.packet
    nack = packet.kind == ArrivalKind.TRIMMED
    m.d.sync += turn.ports.answers.valid.eq(1)
    m.d.sync += assign(turn.ports.answers.p, now, base=base, low_word=low_word, high_word=high_word)
    m.d.sync += assign(
        turn.ports.answers.p,
        packet,
        nack=nack,
        probe=packet.kind == ArrivalKind.PROBE,
        probe_id=packet.rqmsn,
        mpr=Mux(turn.qp.dynamic_mpr, turn.qp.mpr_dest, 0),
    )
    with m.If(~nack):
        m.d.sync += assign(now, trigger_cnt=0, lowest_unsacked=base + WINDOW_WORD)
    m.next = "LOAD"


def fail(m: Module, turn: Turn) -> None:
    now, cause = turn.state.now, turn.cause
    m.d.comb += assign(turn.ports.faults.p, qp=turn.state.qp, cause=cause)
    with m.State("FAIL"):
        m.d.comb += turn.ports.faults.valid.eq(1)
        with m.If(turn.ports.faults.ready):
            m.next = "NAK"
    with m.State("NAK"), m.If(~turn.ports.actions.valid):
        access = Mux(
            cause == Cause.ACCESS_VIOLATION, Syndrome.ACCESS_ERROR, Syndrome.OPERATION_ERROR
        )
        syndrome = Mux(cause == Cause.INVALID_REQUEST, Syndrome.INVALID_REQUEST, access)
        psn = Mux(turn.owed.taken, now.cack, turn.packet.psn)
        turn.act(m, ActionKind.ACK, {"psn": psn, "msn": now.msn, "syndrome": syndrome})
        m.d.comb += turn.state.changed.eq(1)
        m.d.sync += assign(now, nak_sent=1, nak_period=turn.period())
        m.next = "LOAD"
