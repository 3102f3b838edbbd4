"""Applies ACKs, SACKs, NACKs and software's commands to a requester's state."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers, tables
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.records import TAIL_PROBE, EventKind, PacketKind
from openrdma.abi.wire import Mark, NackReason, Opcode, Syndrome

from .. import layouts
from ..layouts import QP
from ..lib.bits import Expr, assign, extend, minus, struct
from ..lib.ram import mirror, updates
from ..lib.stream import drain, fired, new_stream, pulses
from ..lib.table import QpState, host_table
from ..lib.table_bus import TABLE_BUS, written
from .scoreboard import JOB

_STATE = extend(layouts.Acked, marked=1, mark_psn=14, mark_time=16)
_INPUT = extend(layouts.Feedback, command=1)
_FACTS = struct(
    behind_sent=24,
    past_acked=signed(24),
    past_cack=signed(24),
    bytes_moved=1,
    new_messages=24,
    trigger=24,
    mark_age=signed(16),
    passed=24,
)
_COUNTS = layouts.counts("rx_sacks", "rx_acks", "rx_nacks", "rx_stale_feedback")
_NEAR = 13
"""Feedback is never more than 1 << _NEAR behind what was sent."""


class Requester(wiring.Component):
    """Keeps the cumulative state, and leaves work on single packets to the scoreboard.

    A command stays at the head of its queue until the scoreboard has ruled on it.

    Throughput: one item every 4 cycles. Latency: 6 cycles to `opened`.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "settings": In(layouts.settings(registers.HOLE_AGE)),
                "errors": In(updates(layouts.QpError)),
                "sent": In(updates(layouts.Sent)),
                "i": In(stream.Signature(layouts.Feedback)),
                "commands": In(stream.Signature(layouts.Command)),
                "rulings": In(pulses(1)),
                "approved": Out(stream.Signature(layouts.Command)),
                "acked": Out(updates(layouts.Acked)),
                "opened": Out(stream.Signature(QP)),
                "progressed": Out(stream.Signature(QP)),
                "completed": Out(stream.Signature(QP)),
                "jobs": Out(stream.Signature(JOB)),
                "samples": Out(pulses(layouts.Sample)),
                "skips": Out(pulses(layouts.Skip)),
                "faults": Out(stream.Signature(layouts.QpFault)),
                "done": Out(1),
                "counts": Out(extend(_COUNTS, commands_cancelled=1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus = self._config, self.tables
        m.d.sync += self.counts.eq(0)
        i = self._admit(m)
        start = written(bus, tables.QP_START)
        initial = {"acked": start.sq_psn - 1, "cack": start.sq_psn - 1, "completed": start.messages}
        self._state = state = QpState(m, config, bus, _STATE, initial, i.p.qp)
        state.share(m, self.acked)
        state.take(m, i, ~self.faults.valid)
        fields = ("state", "generation", "mpr", "dynamic_mpr", "scoreboard_base", "scoreboard_bits")
        next_qp = host_table(m, config, bus, tables.QP, *fields).read(i.p.qp)
        next_sent = mirror(m, "sent", self.sent, config.qps).read(i.p.qp).sent
        next_error = mirror(m, "errors", self.errors, config.qps, "stopped").read(i.p.qp)

        self._item = item = Signal(_INPUT, name="item", reset_less=True)
        self._qp = Signal.like(next_qp, name="attributes", reset_less=True)
        self._sent = Signal(24, name="highest_sent")
        self._facts = Signal(_FACTS, name="facts", reset_less=True)
        self._alive, self._fresh = Signal(name="alive"), Signal(name="fresh")
        self._moved = Signal(name="cack_moved")
        notices = (self.opened, self.progressed, self.completed)
        drain(m, self.jobs, self.faults, *notices)
        # Congestion control and path health can miss a sample, so they never hold up feedback.
        m.d.sync += [self.samples.valid.eq(0), self.skips.valid.eq(0)]
        with m.FSM():
            with m.State("LOAD"):
                m.d.comb += state.idle.eq(1)
                with m.If(state.load):
                    alive = (next_qp.state == tables.QpState.RTS) & ~next_error.stopped
                    m.d.sync += [item.eq(i.p), self._qp.eq(next_qp), self._sent.eq(next_sent)]
                    m.d.sync += self._alive.eq(alive)
                    m.next = "COMPARE"
            with m.State("COMPARE"):
                self._compare(m)
                m.next = "APPLY"
            with m.State("APPLY"):
                self._apply(m)
                m.next = "REPORT"
            quiet = ~self.opened.valid & ~self.progressed.valid & ~self.completed.valid
            with m.State("REPORT"), m.If(~self.jobs.valid & quiet):
                self._report(m)
                m.d.comb += self.done.eq(~item.command)
                m.next = "LOAD"
        return m

    def _admit(self, m: Module) -> Expr:
        """Feedback and, one at a time, commands."""
        commands, o = self.commands, new_stream(_INPUT, "admitted")
        asked = Signal()
        ask = commands.valid & ~asked
        m.d.comb += self.i.ready.eq(~o.valid & ~ask)
        drain(m, o)
        with m.If(~o.valid):
            m.d.sync += [o.valid.eq(ask | self.i.valid), *assign(o.p, self.i.p, command=ask)]
            with m.If(ask):
                m.d.sync += [asked.eq(1), *assign(o.p, qp=commands.p.qp, psn=commands.p.psn)]

        approved, ruling = self.approved, self.rulings
        cancelled = ruling.valid & ~ruling.payload
        m.d.comb += [approved.p.eq(commands.p), commands.ready.eq(fired(approved) | cancelled)]
        drain(m, approved)
        with m.If(ruling.valid & ruling.payload):
            m.d.sync += approved.valid.eq(1)
        with m.If(commands.ready):
            m.d.sync += asked.eq(0)
        m.d.sync += self.counts.commands_cancelled.eq(cancelled)
        return o

    def _compare(self, m: Module) -> None:
        now, item = self._state.now, self._item
        m.d.sync += assign(
            self._facts,
            behind_sent=self._sent - item.psn,
            past_acked=item.psn + ~now.acked,
            past_cack=item.psn + ~now.cack,
            bytes_moved=minus(now.rcvd_bytes, item.rcvd_bytes)[-1],
            new_messages=item.msn - now.completed,
            trigger=item.psn + item.ack_psn_offset.as_signed(),
            passed=now.cack + 1,
            mark_age=item.timestamp - now.mark_time,
        )

    def _apply(self, m: Module) -> None:
        now, item, facts = self._state.now, self._item, self._facts
        near = facts.behind_sent[_NEAR:] == 0
        above_acked, above_cack = ~facts.past_acked[-1], ~facts.past_cack[-1]
        ack, sack = item.opcode == Opcode.ACK, item.opcode == Opcode.SACK
        fresh = near & Mux(ack, above_acked | facts.past_acked.all(), sack | above_cack)
        m.d.sync += self._fresh.eq(Mux(item.command, near & above_acked, fresh))
        m.d.sync += self._moved.eq(0)
        with m.If(~item.command & self._alive & fresh):
            m.d.comb += self._state.changed.eq(1)
            acknowledges = ack & (item.code[5:7] == 0)
            with m.If((acknowledges | sack) & above_cack):
                m.d.sync += [now.cack.eq(item.psn), self._moved.eq(1)]
            with m.If(acknowledges):
                m.d.sync += now.acked.eq(item.psn)
                # An MSN that claims more than a window of messages is not believed.
                with m.If(facts.new_messages[_NEAR:] == 0):
                    m.d.sync += now.completed.eq(now.completed + facts.new_messages[:_NEAR])
            with m.If(sack & facts.bytes_moved):
                m.d.sync += now.rcvd_bytes.eq(item.rcvd_bytes)
            with m.If(sack & above_cack & self._qp.dynamic_mpr & item.mpr.any()):
                m.d.sync += now.peer_mpr.eq(Mux(item.mpr < self._qp.mpr, item.mpr, 0))

    def _report(self, m: Module) -> None:
        now, item, job = self._state.now, self._item, self.jobs.p
        m.d.sync += job.eq(0)
        m.d.sync += assign(job, self._qp, qp=self._state.qp, cack=now.cack, sent=self._sent)
        m.d.sync += assign(
            job,
            base=item.psn + item.sack_offset.as_signed(),
            bitmap=item.sack_bitmap,
            entropy=item.entropy,
            timestamp=item.timestamp,
            psn=item.psn,
        )
        with m.If(item.command):
            self._rule(m)
        with m.Elif(self._alive & self._fresh):
            self._notify(m, self.opened, self.progressed)
            m.d.sync += self.jobs.valid.eq(self._moved)
            m.d.sync += assign(job, clears=self._moved, passed=self._facts.passed)
            marked = item.m == Mark.SKIP_ONCE
            m.d.sync += assign(self.samples.payload, item, trimmed=0, resent=0, marked=marked)
            m.d.sync += assign(self.skips.payload, item)
            with m.Switch(item.opcode):
                with m.Case(Opcode.ACK):
                    self._ack(m)
                with m.Case(Opcode.SACK):
                    self._sack(m)
                with m.Default():
                    self._nack(m)
        with m.Else():
            m.d.sync += self.counts.rx_stale_feedback.eq(1)

    def _notify(self, m: Module, *notices: Expr) -> None:
        for notice in notices:
            m.d.sync += [notice.valid.eq(1), notice.p.eq(self._state.qp)]

    def _stop(self, m: Module, cause: Expr) -> None:
        m.d.sync += self.faults.valid.eq(1)
        m.d.sync += assign(self.faults.p, qp=self._state.qp, cause=cause)

    def _rule(self, m: Module) -> None:
        command = self.commands.p
        raw, probe = command.kind == PacketKind.RAW, command.kind == PacketKind.PROBE
        live = self._alive & (command.generation == self._qp.generation)
        arrived = self._facts.past_cack[-1]
        lost = live & self._fresh & ~arrived & ~command.force & (command.kind == PacketKind.PUT)
        m.d.sync += [self.jobs.valid.eq(1), self.samples.valid.eq(lost)]
        m.d.sync += assign(self.samples.payload, qp=self._state.qp, trimmed=0, resent=1)
        m.d.sync += assign(
            self.jobs.p,
            rules=1,
            approve=raw | (live & (probe | (self._fresh & command.force))),
            approve_if_missing=live & self._fresh & ~arrived,
        )

    def _waiting(self) -> Expr:
        """Whether cack is still short of the mark."""
        now = self._state.now
        return now.marked & minus(now.cack[: len(now.mark_psn)], now.mark_psn)[-1]

    def _ack(self, m: Module) -> None:
        code = self._item.code
        m.d.sync += self.counts.rx_acks.eq(1)
        # Only a SACK moves the mark on, so drop one that cack has reached before it wraps.
        with m.If(~self._waiting()):
            m.d.sync += self._state.now.marked.eq(0)
        with m.If(code[5:7] != 0):
            access = Mux(code == Syndrome.ACCESS_ERROR, Cause.REMOTE_ACCESS, Cause.REMOTE_OPERATION)
            self._stop(
                m, Mux(code == Syndrome.INVALID_REQUEST, Cause.REMOTE_INVALID_REQUEST, access)
            )
        with m.Elif(self._facts.new_messages.any()):
            self._notify(m, self.completed)

    def _nack(self, m: Module) -> None:
        reason = self._item.code
        m.d.sync += self.counts.rx_nacks.eq(1)
        with m.If(reason == NackReason.UNEXP_EVENT):
            self._stop(m, Cause.REMOTE_OPERATION)
        with m.Else():
            trimmed = reason.matches(NackReason.TRIMMED, NackReason.TRIMMED_LASTHOP)
            m.d.sync += [self.samples.valid.eq(trimmed), self.samples.payload.trimmed.eq(1)]
            m.d.sync += [self.skips.valid.eq(reason == NackReason.TRIMMED), self.jobs.valid.eq(1)]
            m.d.sync += assign(self.jobs.p, event=EventKind.NACK, code=reason)

    def _sack(self, m: Module) -> None:
        now, item, job, trigger = self._state.now, self._item, self.jobs.p, self._facts.trigger
        m.d.sync += [self.counts.rx_sacks.eq(1), self.jobs.valid.eq(1)]
        m.d.sync += [self.samples.valid.eq(~item.pr), self.skips.valid.eq(item.m == Mark.SKIP_ONCE)]
        m.d.sync += assign(job, marks=1, marks_psn=~item.pr, psn=trigger, code=item.m)

        waiting = self._waiting()
        late = waiting & (self._facts.mark_age >= self.settings.hole_age)
        outstanding = minus(now.cack, trigger)[-1] & ~minus(self._sent, trigger)[-1]
        m.d.sync += assign(job, reports=late, limit=now.cack + minus(now.mark_psn, now.cack) - 1)
        with m.If(late | ~waiting):
            m.d.sync += [now.mark_time.eq(item.timestamp), now.marked.eq(waiting)]
            with m.If(outstanding & ~item.rtx & ~item.pr):
                m.d.sync += [now.mark_psn.eq(trigger), now.marked.eq(1)]
        with m.If(item.pr):
            m.d.sync += assign(job, event=EventKind.PROBE_REPLY, psn=item.ack_psn_offset)
            with m.If((item.ack_psn_offset & TAIL_PROBE).any()):
                m.d.sync += assign(job, reports=1, limit=self._sent)
        with m.Elif(item.m == Mark.ALWAYS_SKIP):
            m.d.sync += job.event.eq(EventKind.BAD_PATH)
