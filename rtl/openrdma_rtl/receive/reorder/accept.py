"""The states that classify an arrival against the window, and accept or refuse it."""

from amaranth import Cat, Module, Mux

from openrdma.abi import records, wire
from openrdma.abi.causes import Cause

from ...layouts import ActionKind, ArrivalKind
from ...lib.bits import assign, minus, named
from .turn import NEAR, Turn
from .window import BIT, arrived

_MIN_WEIGHT = 1024


def load(m: Module, turn: Turn) -> None:
    state, arrival = turn.state, turn.ports.i.p
    with m.State("LOAD"):
        m.d.comb += state.idle.eq(1)
        turn.window.fetch(turn.next_qp, arrival.psn)
        weight = Mux(arrival.size < _MIN_WEIGHT, _MIN_WEIGHT, arrival.size)
        with m.If(state.load):
            m.d.sync += [turn.packet.eq(arrival), turn.qp.eq(turn.next_qp)]
            m.d.sync += [turn.weight.eq(weight), turn.cause.eq(turn.next_error.cause)]
            m.d.sync += turn.slack.eq(turn.ports.settings.sack_bytes - weight)
            m.next = "CLASSIFY"


def classify(m: Module, turn: Turn) -> None:
    now, packet, window = turn.state.now, turn.packet, turn.window
    with m.State("CLASSIFY"):
        window.keep()
        psn, near = packet.psn, packet.psn[:NEAR]
        ahead = named(m, "ahead", (psn + ~now.cack)[:24])
        in_window = (ahead[13:] == 0) & (ahead[7:13] < turn.qp.mpr_dest)
        stash_full = (packet.rqmsn - now.next_rqmsn)[:16] >= turn.qp.max_wimm_dest
        invalid = packet.invalid | (packet.has_immediate & stash_full)
        stopped = turn.cause != Cause.NONE
        sound = (packet.kind == ArrivalKind.WRITE) & ~stopped & ~packet.denied
        held = named(m, "held_psns", arrived(window.fetched))
        m.d.sync += turn.msn_before.eq(now.msn)
        m.d.sync += assign(
            turn.facts,
            in_window=in_window,
            # Exactly half the circle ahead is still ahead.
            behind=ahead[-1] & ahead[:-1].any(),
            # A SACK names it by its offset from cack, which must fit 16 signed bits.
            just_behind=(now.cack - psn)[:24] <= 1 << 15,
            stopped=stopped,
            invalid=invalid,
            acceptable=sound & in_window & ~invalid,
            next=ahead == 0,
            seen=held.bit_select(psn[:BIT], 1),
            next_seen=Cat(held[1:], now.ooo_count.any()).bit_select(psn[:BIT], 1),
            over_threshold=now.trigger_cnt > turn.slack,
            above_max=minus(now.max_rcv, near)[-1],
            below_lowest=minus(near, now.lowest_unsacked)[-1],
            above_ar=minus(now.ar_psn, near)[-1] | ~now.ar_pending,
            nak_due=~now.nak_sent | (now.nak_period != turn.period()),
            bit=1 << psn[:BIT],
        )
        m.next = "DECIDE"


def decide(m: Module, turn: Turn) -> None:
    packet, facts, owed = turn.packet, turn.facts, turn.owed
    new = facts.in_window & ~facts.seen
    duplicate = Mux(facts.in_window, facts.seen, facts.behind)
    accept = facts.acceptable & ~facts.seen
    with m.State("DECIDE"), m.If(~turn.ports.actions.valid):
        turn.act(
            m, ActionKind.NONE, {}, releases=1, page=turn.page(packet.psn), pages=facts.next,
            **{name: packet[name] for name in ("location", "size", "start", "release")},
        )  # fmt: skip
        turn.window.record(accept & ~facts.next, facts.bit, packet.last, packet.has_immediate)
        turn.window.find_run(facts.bit << 1)
        m.d.sync += [owed.eq(0), turn.completed.eq(0)]
        m.next = "LOAD"
        with m.If(packet.kind == ArrivalKind.RAW):
            m.d.sync += turn.ports.actions.p.then.kind.eq(ActionKind.WRITE)
            m.next = "RAW_TRAILER"
        with m.Elif(packet.kind == ArrivalKind.DISCARD):
            pass
        with m.Elif(facts.stopped):
            m.d.sync += [turn.ports.counts.rx_refused.eq(1), owed.taken.eq(1)]
            with m.If(facts.nak_due):
                m.next = "NAK"
        with m.Elif(packet.kind == ArrivalKind.PROBE):
            m.d.sync += owed.sack.eq(1)
            m.next = "ACKNOWLEDGE"
        with m.Elif(packet.kind == ArrivalKind.TRIMMED):
            with m.If(new & turn.qp.trim_nack):
                m.next = "ANSWER"
        with m.Elif(duplicate):
            fits = facts.in_window | facts.just_behind
            m.d.sync += [turn.ports.counts.rx_duplicates.eq(1), owed.ack.eq(1), owed.sack.eq(fits)]
            m.next = "ACKNOWLEDGE"
        with m.Elif(~new):
            m.d.sync += turn.ports.counts.rx_out_of_window.eq(1)
        with m.Elif(~facts.acceptable):
            cause = Mux(facts.invalid, Cause.INVALID_REQUEST, Cause.ACCESS_VIOLATION)
            m.d.sync += [turn.ports.counts.rx_refused.eq(1), turn.cause.eq(cause)]
            m.next = "FAIL"
        # Outside the chain above, which would put its levels of logic in front of every enable.
        with m.If(accept):
            _accept(m, turn)


def _accept(m: Module, turn: Turn) -> None:
    now, packet, facts = turn.state.now, turn.packet, turn.facts
    near = packet.psn[:NEAR]
    sack = facts.over_threshold | packet.ar | packet.rtx | packet.ce
    m.d.comb += [turn.state.changed.eq(1), turn.stash.put.eq(packet.has_immediate)]
    m.d.sync += [
        turn.ports.counts.rx_packets.eq(1),
        turn.ports.counts.rx_marked.eq(packet.ce),
        turn.owed.sack.eq(sack),
        turn.owed.taken.eq(1),
        now.rx_bytes.eq(now.rx_bytes + packet.udp_length + wire.NOMINAL_OVERHEAD),
        now.trigger_cnt.eq(now.trigger_cnt + turn.weight),
    ]
    with m.If(facts.above_max):
        m.d.sync += now.max_rcv.eq(near)
    with m.If(turn.ordered()):
        m.d.sync += turn.ports.actions.p.then.kind.eq(ActionKind.PARK)
    with m.Else():
        m.d.sync += turn.ports.actions.p.then.kind.eq(ActionKind.WRITE)

    with m.If(sack):
        m.next = "ACKNOWLEDGE"
    with m.If(facts.next):
        m.d.sync += assign(now, cack=packet.psn, cack_moved=1, msn=now.msn + packet.last)
        m.d.sync += turn.completed.eq(packet.has_immediate)
        with m.If(facts.next_seen & facts.bit[-1]):
            m.next = "FETCH_WORD"
        with m.Elif(facts.next_seen):
            m.next = "TAKE_RUN"
        with m.Elif(packet.has_immediate):
            m.next = "READ_STASH"
    with m.Else():
        m.d.sync += now.ooo_count.eq(now.ooo_count + 1)
        with m.If(packet.ar & facts.above_ar):
            m.d.sync += assign(now, ar_psn=near, ar_pending=1)
        with m.If(~sack & facts.below_lowest):
            m.d.sync += now.lowest_unsacked.eq(near)


def raw_trailer(m: Module, turn: Turn) -> None:
    with m.State("RAW_TRAILER"), m.If(~turn.ports.actions.valid):
        trailer = records.RAW_TRAILER.size
        turn.act(m, ActionKind.FLAG, {"value": turn.packet.immediate}, size=trailer)
        offset = turn.ports.actions.p.location.offset
        m.d.sync += offset.eq(offset | records.RAW_SLOT - trailer)
        m.next = "LOAD"
