"""Round robin by packet among the QPs that may send, with resends ahead of them."""

from amaranth import C, Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables, wire
from openrdma.abi.config import NicConfig
from openrdma.abi.records import PacketKind
from openrdma.abi.token import Op

from .. import layouts
from ..layouts import EMPTY, ONE_PACKET, QP, QueuedToken
from ..lib.bits import Expr, assign, delayed, extend, in_slice, log2, low_mask, named, struct
from ..lib.dirty import dirty_set
from ..lib.ram import Ram, mirror, updates
from ..lib.stream import bounded_priority, drain, fired, free, new_stream, pulses
from ..lib.table import QpState, host_table
from ..lib.table_bus import TABLE_BUS, written

_PSN = 14
_MESSAGE = 24
"""Low bits that are enough to compare PSNs, and messages."""

_STATE = extend(
    layouts.QueueTail,
    offset=24,
    last_next=1,
    signal_next=1,
    psn=24,
    rqmsn=16,
    credit=10,
    credits_used=1,
)

_LIMITS = struct(
    enabled=1,
    refused=3,
    head=16,
    mtu=3,
    generation=8,
    last_credit=10,
    credit_index=20,
    completed=_MESSAGE,
    first_unacked=_PSN,
    last_psn=_PSN,
    last_byte=32,
)

_PLAN = struct(
    token=QueuedToken,
    signal=1,
    last=1,
    next_offset=24,
    last_size=layouts.SIZE,
    last_words=layouts.SIZE - 2,
    waiting=1,
    only_token=1,
    all_acked=1,
    psn_room=signed(_PSN),
    last_in_window=1,
    last_credit=1,
    byte_room=signed(32),
    credit_free=1,
)

_NOMINAL = wire.WRITE_OVERHEAD
_RESENDS_IN_A_ROW = 16


class Scheduler(wiring.Component):
    """Gives the next packet of a QP its PSN if the send gate is open.

    A QP that cannot send leaves the ready set until a token or feedback wakes it.

    Throughput: a packet every 3 cycles, on one QP or many. Latency: 6 cycles from `posted`.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "errors": In(updates(layouts.QpError)),
                "heads": In(updates(layouts.QueueHead)),
                "tokens": In(updates(QueuedToken)),
                "acked": In(updates(layouts.Acked)),
                "cwnd": In(updates(layouts.Cwnd)),
                "posted": In(pulses(QP)),
                "opened": In(stream.Signature(QP)).array(2),
                "commands": In(stream.Signature(layouts.Command)),
                "o": Out(stream.Signature(layouts.Packet)),
                "tails": Out(updates(layouts.QueueTail)),
                "consumed": Out(stream.Signature(QP)),
                "faults": Out(stream.Signature(layouts.QpFault)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, o = self._config, self.o
        again = new_stream(QP, "again")
        ready, _ = dirty_set(
            m, "ready", config.qps, self.tables, [self.posted, again, *self.opened]
        )
        drain(m, o, again, self.consumed, self.faults)

        # A QP that has the NIC to itself goes straight round, without the ready set's latency.
        next_qp = Signal(log2(config.qps))
        start = written(self.tables, tables.QP_START)
        initial = {"psn": start.sq_psn, "consumed": start.messages, "rqmsn": start.sq_rqmsn}
        state = QpState(m, config, self.tables, _STATE, initial, next_qp)
        state.share(m, self.tails)
        repeat = Signal()
        m.d.comb += next_qp.eq(Mux(ready.valid & ~repeat, ready.p, state.qp))
        settled = delayed(m, "settled", ready.valid & ~ready.ready & ~repeat)

        limits, token, flag_message, credits = self._look_up(m, state, next_qp)
        plan = Signal(_PLAN, reset_less=True)
        can_start = named(m, "can_start", state.idle & free(o) & ~self.faults.valid)
        resend = bounded_priority(
            m, "resend", self.commands.valid, repeat | settled, state.load | fired(self.commands),
            _RESENDS_IN_A_ROW,
        )  # fmt: skip
        m.d.comb += [
            self.commands.ready.eq(can_start & resend),
            state.load.eq(can_start & ~resend & (repeat | settled)),
            ready.ready.eq(state.load & ~repeat),
        ]
        with m.If(fired(self.commands)):
            self._resend(m)

        use_credit = Signal()
        credits.write(limits.credit_index, state.now.consumed, use_credit)
        with m.FSM():
            with m.State("LOAD"):
                m.d.comb += state.idle.eq(1)
                with m.If(state.load):
                    m.d.sync += repeat.eq(0)
                    m.next = "PLAN"
            with m.State("PLAN"):
                self._plan(m, plan, state.now, limits, token, flag_message)
                m.next = "SEND"
            with m.State("SEND"), m.If(~again.valid & ~self.consumed.valid):
                with m.If(limits.enabled & limits.refused.any()):
                    m.d.sync += self.faults.valid.eq(1)
                    m.d.sync += assign(self.faults.p, qp=state.qp, cause=limits.refused)
                with m.Elif(limits.enabled & plan.waiting & self._gate(plan)):
                    m.d.comb += [state.changed.eq(1), use_credit.eq(plan.signal)]
                    more = self._send(m, state, limits, plan)
                    m.d.sync += repeat.eq(more & ~ready.valid)
                    m.d.sync += [again.valid.eq(more & ready.valid), again.p.eq(state.qp)]
                m.next = "LOAD"
        return m

    def _look_up(self, m: Module, state: QpState, next_qp: Expr) -> tuple[Expr, Expr, Expr, Ram]:
        """What other blocks know of the QP, as of `load`; its token and flag credit a cycle on."""
        config = self._config
        fields = ("state", "generation", "mtu", "queue_base", "queue_bits", "mpr", "max_wimm")
        qp = host_table(m, config, self.tables, tables.QP, *fields, "credit_base").read(next_qp)
        error = mirror(m, "errors", self.errors, config.qps, "stopped").read(next_qp)
        queue = mirror(m, "heads", self.heads, config.qps).read(next_qp)
        whole, low = ("rcvd_bytes", "peer_mpr"), {"acked": _PSN, "completed": _MESSAGE}
        peer = mirror(m, "acked", self.acked, config.qps, *whole, **low).read(next_qp)
        cwnd = mirror(m, "cwnd", self.cwnd, config.qps).read(next_qp).cwnd

        credit_index = qp.credit_base | state.next.credit
        mpr = Mux(peer.peer_mpr.any(), peer.peer_mpr, qp.mpr)
        limits = Signal(_LIMITS, reset_less=True)
        with m.If(state.load):
            m.d.sync += assign(
                limits,
                qp,
                enabled=(qp.state != tables.QpState.RESET) & ~error.stopped,
                refused=queue.refused,
                head=queue.head,
                last_credit=qp.max_wimm - 1,
                credit_index=credit_index,
                completed=peer.completed,
                first_unacked=peer.acked + 1,
                last_psn=peer.acked + mpr * tables.MPR_PACKETS,
                last_byte=(peer.rcvd_bytes << 8) + cwnd,
            )

        stored = extend(QueuedToken, context=log2(config.contexts))
        entry = Signal(stored)
        m.d.comb += assign(entry, self.tokens.entry)
        queues = Ram(m, "queues", stored, config.tokens)
        queues.write(self.tokens.index, entry, self.tokens.valid)
        token = queues.read(in_slice(qp.queue_base, qp.queue_bits, state.next.tail), state.load)
        # Each credit remembers the message of the flag that used it last.
        credits = Ram(m, "credits", _MESSAGE, config.flags)
        return limits, token, credits.read(credit_index, state.load), credits

    def _plan(
        self, m: Module, plan: Expr, now: Expr, limits: Expr, token: Expr, flag_message: Expr
    ) -> None:
        signal = (token.op == Op.SIGNAL) | now.signal_next
        nothing = signal | (token.value[ONE_PACKET] & token.value[EMPTY])
        within = low_mask(limits.mtu, 4)
        extent = token.value[:12] & Cat(C(0xFF, 8), within)
        m.d.sync += assign(plan.token, token)
        m.d.sync += assign(
            plan,
            signal=signal,
            last=signal | token.value[ONE_PACKET] | now.last_next,
            next_offset=now.offset + (1 << limits.mtu)[:5],
            last_size=Mux(nothing, 0, extent + 1),
            # A signal's immediate takes a word.
            last_words=Mux(nothing, _NOMINAL // 4 + signal, extent[2:] + (_NOMINAL // 4 + 1)),
            waiting=limits.head != now.tail,
            only_token=limits.head == (now.tail + 1)[:16],
            all_acked=limits.first_unacked == now.psn[:_PSN],
            last_in_window=limits.last_psn == now.psn[:_PSN],
            last_credit=limits.last_credit == now.credit,
            psn_room=limits.last_psn - now.psn,
            byte_room=limits.last_byte + ~Cat(C(0, 2), now.sent_words),
            credit_free=~now.credits_used
            | (flag_message - limits.completed)[_PSN - 1 : _MESSAGE].any(),
        )

    def _gate(self, plan: Expr) -> Expr:
        no_credit = plan.signal & ~plan.credit_free
        return plan.all_acked | ~(plan.psn_room[-1] | plan.byte_room[-1] | no_credit)

    def _send(self, m: Module, state: QpState, limits: Expr, plan: Expr) -> Expr:
        """Returns whether the QP has more to send."""
        now, token = state.now, plan.token
        ends_token = plan.last & (plan.signal | (token.op == Op.PUT))
        more = ~(ends_token & plan.only_token)
        length = Mux(token.value[ONE_PACKET], plan.last_size, token.value + 1)
        rest = token.value[8:] ^ plan.next_offset
        mtu = (256 << limits.mtu)[: layouts.SIZE]
        size = Mux(plan.last, plan.last_size, mtu)
        nominal = Mux(plan.last, plan.last_words << 2, mtu | _NOMINAL)
        m.d.sync += self.o.valid.eq(1)
        m.d.sync += assign(
            self.o.p,
            token,
            kind=Mux(plan.signal, PacketKind.SIGNAL, PacketKind.PUT),
            resent=0,
            pinned=0,
            qp=state.qp,
            generation=limits.generation,
            psn=now.psn,
            source=Mux(plan.signal, 0, token.source),
            value=Mux(token.op == Op.SIGNAL, token.value, length),
            offset=now.offset,
            msn=now.consumed + 1,
            rqmsn=Mux(plan.signal, now.rqmsn, 0),
            ar=plan.signal | ~more | plan.last_in_window | (plan.byte_room < nominal),
            counted=now.signal_next,
            reserved_beats=self._beats(size),
        )
        m.d.sync += assign(
            now,
            psn=now.psn + 1,
            sent_words=now.sent_words + nominal[2:],
            offset=Mux(plan.last, 0, plan.next_offset),
            last_next=~plan.last & ~(rest & ~low_mask(limits.mtu, 24)).any(),
            signal_next=plan.last & ~ends_token,
        )
        with m.If(ends_token):
            m.d.sync += now.tail.eq(now.tail + 1)
        with m.If(plan.last):
            m.d.sync += now.consumed.eq(now.consumed + 1)
            m.d.sync += [self.consumed.valid.eq(1), self.consumed.p.eq(state.qp)]
        with m.If(plan.signal):
            m.d.sync += [now.rqmsn.eq(now.rqmsn + 1), now.credit.eq(now.credit + 1)]
            with m.If(plan.last_credit):
                m.d.sync += [now.credit.eq(0), now.credits_used.eq(1)]
        return more

    def _resend(self, m: Module) -> None:
        command, mtu = self.commands.p, self._config.mtu
        fetches = (command.kind == PacketKind.PUT) | (command.kind == PacketKind.RAW)
        at_most = Mux(command.value[log2(mtu) :].any(), mtu, command.value[: log2(mtu)])
        m.d.sync += self.o.valid.eq(1)
        m.d.sync += assign(
            self.o.p,
            command,
            resent=1,
            ar=1,
            counted=0,
            reserved_beats=Mux(fetches, self._beats(at_most), 0),
        )

    def _beats(self, size: Expr) -> Expr:
        """Room in the payload buffer for this many bytes at any alignment."""
        return size[log2(self._config.beat_bytes) :] + 2
