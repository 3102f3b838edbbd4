"""The reorder window: accepts each PSN once, and decides what that completes."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import records, registers, tables, wire
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import WINDOW_WORD
from openrdma.abi.wire import Syndrome

from .. import layouts
from ..layouts import ActionKind, ArrivalKind
from ..lib.bits import Expr, assign, below, delayed, fit, minus, named, struct
from ..lib.ram import mirror, updates
from ..lib.stream import drain
from ..lib.table import TABLE_BUS, QpState, host_table, written
from .rings import PagedRing
from .sacks import ANSWER
from .stash import Stash, flag_location
from .window import BIT, Window, arrived

_NEAR = 14
"""PSNs that are never more than a window from cack keep only this many bits."""

_STATE = struct(
    cack=24,
    max_rcv=_NEAR,
    lowest_unsacked=_NEAR,
    ar_psn=_NEAR,
    ar_pending=1,
    ooo_count=13,
    rx_bytes=32,
    trigger_cnt=17,
    msn=24,
    next_rqmsn=16,
    cack_moved=1,
    nak_sent=1,
    nak_period=8,
)
_ATTRIBUTES = (
    "generation", "mpr_dest", "window_base", "window_bits", "max_wimm_dest", "stash_base",
    "stash_bits", "ordered", "pool_base", "trim_nack", "dynamic_mpr",
)  # fmt: skip
_FACTS = struct(
    ahead=24,
    in_window=1,
    next=1,
    seen=1,
    next_seen=1,
    stash_full=1,
    over_threshold=1,
    above_max=1,
    below_lowest=1,
    above_ar=1,
    nak_due=1,
    bit=WINDOW_WORD,
)
_SETTINGS = layouts.settings(
    registers.SACK_BYTES, registers.COMPLETION_RING, registers.COMPLETION_CONSUMED
)
_COUNTS = layouts.counts(
    "rx_packets", "rx_duplicates", "rx_out_of_window", "rx_marked", "rx_refused"
)
_MIN_WEIGHT = 1024
_NAK_PERIOD_BITS = 5


class ReorderWindow(wiring.Component):
    """Each arrival gives one action that releases its frame, and then any flags and ACK.

    Throughput: a packet every 3 cycles. One that fills a hole takes 3 more, and 5 for each further
    word of the window; an immediate takes 3, an ACK or SACK 2, and a SACK with a bitmap 6.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "settings": In(_SETTINGS),
                "time": In(32),
                "errors": In(updates(layouts.QP_ERROR)),
                "i": In(stream.Signature(layouts.ARRIVAL)),
                "actions": Out(stream.Signature(layouts.ACTION)),
                "answers": Out(stream.Signature(ANSWER)),
                "faults": Out(stream.Signature(layouts.FAULT)),
                "done": Out(1),
                "counts": Out(_COUNTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._declare(m)
        drain(m, self.actions, self.answers)
        m.d.sync += self.counts.eq(0)
        m.d.comb += self.done.eq(self._state.idle & delayed(m, "was_busy", ~self._state.idle))
        steps = (
            self._load, self._classify, self._decide, self._raw_trailer, self._advance,
            self._complete, self._acknowledge, self._fail,
        )  # fmt: skip
        with m.FSM():
            for step in steps:
                step(m)
        return m

    def _declare(self, m: Module) -> None:
        config, bus = self._config, self.tables
        start = written(bus, tables.QP_START)
        initial = dict.fromkeys(("cack", "max_rcv", "lowest_unsacked"), start.rq_psn - 1)
        initial |= {"msn": start.rq_messages, "next_rqmsn": start.first_rqmsn}
        self._state = state = QpState(m, config, bus, _STATE, initial, self.i.p.qp)
        state.take(m, self.i)
        self._next_qp = host_table(m, config, bus, tables.QP, *_ATTRIBUTES).read(self.i.p.qp)
        self._next_error = mirror(m, "errors", self.errors, config.qps, "cause").read(self.i.p.qp)
        self._qp = Signal.like(self._next_qp, name="attributes", reset_less=True)
        self._packet = Signal(layouts.ARRIVAL, name="packet", reset_less=True)
        self._facts = Signal(_FACTS, name="facts", reset_less=True)
        self._cause = Signal(5, name="cause")
        self._weight = Signal(layouts.SIZE, name="weight")
        self._slack = Signal(signed(18), name="slack")
        self._completed = Signal(11, name="immediates")
        self._owed = Signal(struct(sack=1, ack=1, taken=1), name="owed")
        self._msn_before = Signal(24, name="msn_before")
        self._window = Window(m, config, bus)
        self._stash = Stash(m, config, self._qp, state.qp)
        self._slot, self._slot_ours = self._stash.connect(self._packet, state.now.next_rqmsn)
        ring, consumed = self.settings.completion_ring, self.settings.completion_consumed
        self._ring = PagedRing(m, "completions", ring, consumed, records.COMPLETION.size)

    def _act(self, m: Module, kind: Expr, then: dict[str, Expr], **fields: Expr) -> None:
        """Fields that a kind does not use keep their old values, which saves multiplexers."""
        action = self.actions.p
        m.d.sync += self.actions.valid.eq(1)
        m.d.sync += assign(action, **{"releases": 0} | fields)
        raw = self._packet.kind == ArrivalKind.RAW
        m.d.sync += action.ordered.eq(self._ordered() & ~raw)
        then = {"psn": self._state.now.cack} | then
        m.d.sync += assign(action.then, kind=kind, qp=self._state.qp, raw=raw, **then)

    def _ordered(self) -> Expr:
        return self._qp.ordered & (self._config.reorder_pages > 0)

    def _load(self, m: Module) -> None:
        state, arrival = self._state, self.i.p
        with m.State("LOAD"):
            m.d.comb += state.idle.eq(1)
            self._window.fetch(self._next_qp, arrival.psn)
            weight = Mux(arrival.size < _MIN_WEIGHT, _MIN_WEIGHT, arrival.size)
            with m.If(state.load):
                m.d.sync += [self._packet.eq(arrival), self._qp.eq(self._next_qp)]
                m.d.sync += [self._weight.eq(weight), self._cause.eq(self._next_error.cause)]
                m.d.sync += self._slack.eq(self.settings.sack_bytes - weight)
                m.next = "CLASSIFY"

    def _classify(self, m: Module) -> None:
        now, packet, window = self._state.now, self._packet, self._window
        with m.State("CLASSIFY"):
            window.keep()
            psn, near = packet.psn, packet.psn[:_NEAR]
            ahead = (psn + ~now.cack)[:24]
            held = named(m, "held_psns", arrived(window.fetched))
            m.d.sync += self._msn_before.eq(now.msn)
            m.d.sync += assign(
                self._facts,
                ahead=ahead,
                in_window=(ahead[13:] == 0) & (ahead[7:13] < self._qp.mpr_dest),
                next=ahead == 0,
                seen=held.bit_select(psn[:BIT], 1),
                next_seen=Cat(held[1:], now.ooo_count.any()).bit_select(psn[:BIT], 1),
                stash_full=(packet.rqmsn - now.next_rqmsn)[:16] >= self._qp.max_wimm_dest,
                over_threshold=now.trigger_cnt > self._slack,
                above_max=minus(now.max_rcv, near)[-1],
                below_lowest=minus(near, now.lowest_unsacked)[-1],
                above_ar=minus(now.ar_psn, near)[-1] | ~now.ar_pending,
                nak_due=~now.nak_sent | (now.nak_period != self._period()),
                bit=1 << psn[:BIT],
            )
            m.next = "DECIDE"

    def _period(self) -> Expr:
        return self.time[_NAK_PERIOD_BITS:][: _STATE["nak_period"].width]

    def _decide(self, m: Module) -> None:
        packet, facts, owed = self._packet, self._facts, self._owed
        new = facts.in_window & ~facts.seen
        # Exactly half the circle ahead is still ahead.
        duplicate = Mux(facts.in_window, facts.seen, facts.ahead[-1] & facts.ahead[:-1].any())
        invalid = packet.invalid | (packet.has_immediate & facts.stash_full)
        accept = Signal()
        with m.State("DECIDE"), m.If(~self.actions.valid):
            self._act(
                m, ActionKind.NONE, {}, releases=1, page=self._page(packet.psn), pages=facts.next,
                **{name: packet[name] for name in ("location", "size", "start", "release")},
            )  # fmt: skip
            self._window.record(accept & ~facts.next, facts.bit, packet.last, packet.has_immediate)
            self._window.find_run(facts.bit << 1)
            m.d.sync += [owed.eq(0), self._completed.eq(0)]
            m.next = "LOAD"
            with m.If(packet.kind == ArrivalKind.RAW):
                m.d.sync += self.actions.p.then.kind.eq(ActionKind.WRITE)
                m.next = "RAW_TRAILER"
            with m.Elif(packet.kind == ArrivalKind.DISCARD):
                pass
            with m.Elif(self._cause != Cause.NONE):
                m.d.sync += [self.counts.rx_refused.eq(1), owed.taken.eq(1)]
                with m.If(facts.nak_due):
                    m.next = "NAK"
            with m.Elif(packet.kind == ArrivalKind.PROBE):
                m.d.sync += owed.sack.eq(1)
                m.next = "ACKNOWLEDGE"
            with m.Elif(packet.kind == ArrivalKind.TRIMMED):
                with m.If(new & self._qp.trim_nack):
                    m.next = "ANSWER"
            with m.Elif(duplicate):
                # Its offset from cack is `ahead` + 1, which must fit 16 signed bits.
                fits = facts.in_window | ((facts.ahead + 1)[15:24] == 0x1FF) | facts.ahead.all()
                m.d.sync += [self.counts.rx_duplicates.eq(1), owed.ack.eq(1), owed.sack.eq(fits)]
                m.next = "ACKNOWLEDGE"
            with m.Elif(~new):
                m.d.sync += self.counts.rx_out_of_window.eq(1)
            with m.Elif(invalid | packet.denied):
                m.d.sync += self.counts.rx_refused.eq(1)
                m.d.sync += self._cause.eq(
                    Mux(invalid, Cause.INVALID_REQUEST, Cause.ACCESS_VIOLATION)
                )
                m.next = "FAIL"
            with m.Else():
                m.d.comb += accept.eq(1)
                self._accept(m)

    def _page(self, psn: Expr) -> Expr:
        return self._qp.pool_base | (psn[:13] & below(self._qp.window_bits + BIT, 13))

    def _accept(self, m: Module) -> None:
        now, packet, facts = self._state.now, self._packet, self._facts
        near = packet.psn[:_NEAR]
        sack = facts.over_threshold | packet.ar | packet.rtx | packet.ce
        m.d.comb += [self._state.changed.eq(1), self._stash.put.eq(packet.has_immediate)]
        m.d.sync += [
            self.counts.rx_packets.eq(1),
            self.counts.rx_marked.eq(packet.ce),
            self._owed.sack.eq(sack),
            self._owed.taken.eq(1),
            now.rx_bytes.eq(now.rx_bytes + packet.udp_length + wire.NOMINAL_OVERHEAD),
            now.trigger_cnt.eq(now.trigger_cnt + self._weight),
        ]
        with m.If(facts.above_max):
            m.d.sync += now.max_rcv.eq(near)
        with m.If(self._ordered()):
            m.d.sync += self.actions.p.then.kind.eq(ActionKind.PARK)
        with m.Else():
            m.d.sync += self.actions.p.then.kind.eq(ActionKind.WRITE)

        with m.If(sack):
            m.next = "ACKNOWLEDGE"
        with m.If(facts.next):
            m.d.sync += assign(now, cack=packet.psn, cack_moved=1, msn=now.msn + packet.last)
            m.d.sync += self._completed.eq(packet.has_immediate)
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

    def _raw_trailer(self, m: Module) -> None:
        with m.State("RAW_TRAILER"), m.If(~self.actions.valid):
            trailer = records.RAW_TRAILER.size
            self._act(m, ActionKind.FLAG, {"value": self._packet.immediate}, size=trailer)
            offset = self.actions.p.location.offset
            m.d.sync += offset.eq(offset | records.RAW_SLOT - trailer)
            m.next = "LOAD"

    def _advance(self, m: Module) -> None:
        """Move cack over the packets that were waiting behind the hole."""
        now, window = self._state.now, self._window
        with m.State("FETCH_WORD"):
            window.fetch(self._qp, now.cack + 1)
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
        with m.State("ADVANCE"), m.If(~self.actions.valid):
            run = window.count("arrived")
            m.d.sync += assign(
                now,
                cack=now.cack + run,
                ooo_count=now.ooo_count - run,
                msn=now.msn + window.count("last"),
            )
            m.d.sync += self._completed.eq(self._completed + window.count("immediate"))
            with m.If(self._ordered()):
                self._act(m, ActionKind.UNPARK, {}, page=self._page(now.cack + 1), pages=run)
            with m.If(window.runs_on):
                m.next = "FETCH_WORD"
            with m.Else():
                m.next = "ADVANCED"
        with m.State("ADVANCED"):
            reached = now.ar_pending & ~minus(now.cack[:_NEAR], now.ar_psn)[-1]
            with m.If(reached):
                m.d.sync += [now.ar_pending.eq(0), self._owed.sack.eq(1)]
            with m.If(self._completed.any()):
                m.next = "COMPLETE"
            with m.Elif(reached | self._owed.sack):
                m.next = "ACKNOWLEDGE"
            with m.Else():
                m.next = "LOAD"

    def _complete(self, m: Module) -> None:
        """Release, in order, the immediates that cack has passed."""
        now, slot, ring = self._state.now, self._slot, self._ring
        with m.State("READ_STASH"):
            m.next = "CHECK_STASH"
        with m.State("CHECK_STASH"):
            m.next = "COMPLETE"
        with m.State("COMPLETE"), m.If(~self.actions.valid):
            then = {
                "value": slot.value,
                "length": slot.target.as_value(),
                "sequence": ring.sequence,
                "generation": self._qp.generation,
            }
            with m.If(~self._slot_ours | ~(slot.flag | ring.room)):
                cause = Mux(self._slot_ours, Cause.COMPLETION_OVERFLOW, Cause.INVALID_REQUEST)
                m.d.sync += [self._cause.eq(cause), now.msn.eq(self._msn_before)]
                m.d.sync += self.counts.rx_refused.eq(1)
                m.next = "FAIL"
            with m.Else():
                with m.If(slot.flag):
                    self._act(m, ActionKind.FLAG, then, size=4)
                    m.d.sync += assign(self.actions.p.location, **flag_location(slot.target))
                with m.Else():
                    size = records.COMPLETION.size
                    self._act(m, ActionKind.COMPLETION, then, size=size, location=ring.location)
                    m.d.comb += ring.take.eq(1)
                m.d.sync += [now.next_rqmsn.eq(now.next_rqmsn + 1), self._owed.ack.eq(1)]
                m.d.sync += self._completed.eq(self._completed - 1)
                with m.If(self._completed == 1):
                    m.next = "ACKNOWLEDGE"
                with m.Else():
                    m.next = "READ_STASH"

    def _acknowledge(self, m: Module) -> None:
        now, owed, window = self._state.now, self._owed, self._window
        base = Signal(_NEAR)
        order = Signal(struct(lowest_above_cack=1, tail_above_cack=1, lowest_in_tail=1))
        cack, tail = now.cack[:_NEAR], fit(now.max_rcv - WINDOW_WORD, _NEAR)
        with m.State("ACKNOWLEDGE"), m.If(~self.actions.valid & ~self.answers.valid):
            m.d.comb += self._state.changed.eq(1)
            with m.If(owed.ack | (owed.taken & now.cack_moved)):
                then = {"msn": now.msn, "syndrome": Syndrome.ACK}
                self._act(m, ActionKind.ACK, then)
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
                self._answer(m, cack, 0, 0)
            with m.Else():
                m.next = "CHOOSE_BASE"
        with m.State("CHOOSE_BASE"):
            above = order.lowest_above_cack & order.tail_above_cack
            m.d.sync += base.eq(
                Mux(above, Mux(order.lowest_in_tail, tail, now.lowest_unsacked), cack)
            )
            m.next = "FETCH_LOW"
        with m.State("FETCH_LOW"):
            window.fetch(self._qp, base)
            m.next = "FETCH_HIGH"
        with m.State("FETCH_HIGH"):
            window.keep()
            window.fetch(self._qp, base + WINDOW_WORD)
            m.next = "ANSWER"
        with m.State("ANSWER"), m.If(~self.answers.valid):
            self._answer(m, base, arrived(window.word), arrived(window.fetched))

    def _answer(self, m: Module, base: Expr, low_word: Expr, high_word: Expr) -> None:
        now, packet = self._state.now, self._packet
        nack = packet.kind == ArrivalKind.TRIMMED
        m.d.sync += self.answers.valid.eq(1)
        m.d.sync += assign(self.answers.p, now, base=base, low_word=low_word, high_word=high_word)
        m.d.sync += assign(
            self.answers.p,
            packet,
            nack=nack,
            probe=packet.kind == ArrivalKind.PROBE,
            probe_id=packet.rqmsn,
            mpr=Mux(self._qp.dynamic_mpr, self._qp.mpr_dest, 0),
        )
        with m.If(~nack):
            m.d.sync += assign(now, trigger_cnt=0, lowest_unsacked=base + WINDOW_WORD)
        m.next = "LOAD"

    def _fail(self, m: Module) -> None:
        now, cause = self._state.now, self._cause
        m.d.comb += assign(self.faults.p, qp=self._state.qp, cause=cause)
        with m.State("FAIL"):
            m.d.comb += self.faults.valid.eq(1)
            with m.If(self.faults.ready):
                m.next = "NAK"
        with m.State("NAK"), m.If(~self.actions.valid):
            access = Mux(
                cause == Cause.ACCESS_VIOLATION, Syndrome.ACCESS_ERROR, Syndrome.OPERATION_ERROR
            )
            syndrome = Mux(cause == Cause.INVALID_REQUEST, Syndrome.INVALID_REQUEST, access)
            psn = Mux(self._owed.taken, now.cack, self._packet.psn)
            self._act(m, ActionKind.ACK, {"psn": psn, "msn": now.msn, "syndrome": syndrome})
            m.d.comb += self._state.changed.eq(1)
            m.d.sync += assign(now, nak_sent=1, nak_period=self._period())
            m.next = "LOAD"
