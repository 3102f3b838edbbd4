"""Tells the other blocks what follows from each piece of feedback, and from each command."""

from amaranth import Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.records import TAIL_PROBE, EventKind, PacketKind
from openrdma.abi.wire import Mark, NackReason, Syndrome

from ...layouts import QP, QpFault, Sample, Skip, counts
from ...lib.bits import drive, log2, make
from ...lib.fifo import queue
from ...lib.pipeline import Pipeline
from ...lib.stream import drain, link, new_stream, pulses
from ..scoreboard import Job
from .checkpoints import Aged

COUNTS = counts("rx_sacks", "rx_acks", "rx_nacks", "rx_stale_feedback")
_NOTICES = 8
"""The takers of notices have other sources too, so a few notices can wait for each."""


class Dispatch(wiring.Component):
    """Throughput: an item every 2 cycles. Latency: 2 cycles."""

    i: In(stream.Signature(Aged))
    jobs: Out(stream.Signature(Job))
    opened: Out(stream.Signature(QP))
    progressed: Out(stream.Signature(QP))
    completed: Out(stream.Signature(QP))
    samples: Out(pulses(Sample))
    skips: Out(pulses(Skip))
    faults: Out(stream.Signature(QpFault))
    done: Out(1)
    counts: Out(COUNTS)

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = Pipeline(m, self.i)
        p.item = self.i.p
        p.step()

        item = p.item
        p.sack, p.nack = item.taken & item.sack, item.taken & item.nack & ~item.fatal
        # A resend is of use while its packet is unacknowledged and has not arrived. A forced one is
        # for a lost ACK, so only an ACK cancels it.
        p.resend = item.command & item.live & item.unacked
        self._make_job(m, p)
        self._hint(m, p)
        self._stop(m, p)
        self._count(m, p)
        room = self._notify(m, p)
        has_job = item.command | p.job.clears | p.sack | p.nack
        p.step(keep=has_job, hold=~room | self.faults.valid)
        m.d.comb += self.jobs.p.eq(p.job)
        p.finish(self.jobs)
        return m

    def _make_job(self, m: Module, p: Pipeline) -> None:
        item = p.item
        # The answer to a probe has the probe's ID in place of its trigger's offset.
        answer, probe_id = p.sack & item.pr, item.ack_psn_offset
        tail_answer = answer & (probe_id & TAIL_PROBE).any()
        bad_path = Mux(p.sack & (item.m == Mark.ALWAYS_SKIP), EventKind.BAD_PATH, 0)
        raw, probe = item.kind == PacketKind.RAW, item.kind == PacketKind.PROBE
        p.job = make(
            m,
            "job",
            Job,
            item,
            psn=Mux(item.sack, Mux(item.pr, probe_id, item.trigger), item.psn),
            clears=item.taken & item.cack_moved,
            passed=item.old_cack + 1,
            marks=p.sack,
            marks_psn=p.sack & ~item.pr,
            # The bitmap starts at a signed offset from the SACK's cack (MRC §7.5.2).
            base=item.psn + item.sack_offset.as_signed(),
            bitmap=item.sack_bitmap,
            reports=p.sack & item.overdue | tail_answer,
            limit=Mux(tail_answer, item.sent, item.limit),
            event=Mux(p.nack, EventKind.NACK, Mux(answer, EventKind.PROBE_REPLY, bad_path)),
            code=Mux(item.sack, item.m, item.code),
            rules=item.command,
            approve=raw | item.live & probe | p.resend & item.force,
            approve_if_missing=p.resend & item.above_cack,
        )

    def _hint(self, m: Module, p: Pipeline) -> None:
        """Congestion control and path health can miss a hint, so they never hold up feedback."""
        item, reason = p.item, p.item.code
        trimmed = p.nack & reason.matches(NackReason.TRIMMED, NackReason.TRIMMED_LASTHOP)
        # A flag is too small to be charged as a lost packet.
        lost = p.resend & item.above_cack & ~item.force & (item.kind == PacketKind.PUT)
        ecn = item.sack & (item.m == Mark.SKIP_ONCE)
        m.d.sync += self.samples.valid.eq(p.moves & (p.sack & ~item.pr | trimmed | lost))
        m.d.sync += drive(self.samples.p, item, trimmed=item.nack, resent=item.command, marked=ecn)
        # Another path would not avoid a trim at the last hop.
        congested_path = p.sack & ecn | p.nack & (reason == NackReason.TRIMMED)
        m.d.sync += [self.skips.valid.eq(p.moves & congested_path), *drive(self.skips.p, item)]

    def _stop(self, m: Module, p: Pipeline) -> None:
        item, cause = p.item, Cause.REMOTE_OPERATION
        for syndrome, its_cause in (
            (Syndrome.INVALID_REQUEST, Cause.REMOTE_INVALID_REQUEST),
            (Syndrome.ACCESS_ERROR, Cause.REMOTE_ACCESS),
        ):
            cause = Mux(item.ack & (item.code == syndrome), its_cause, cause)
        drain(m, self.faults)
        with m.If(~self.faults.valid):
            m.d.sync += self.faults.valid.eq(p.moves & item.taken & item.fatal)
            m.d.sync += drive(self.faults.p, qp=item.qp, cause=cause)

    def _count(self, m: Module, p: Pipeline) -> None:
        item = p.item
        feedback, taken = p.moves & ~item.command, p.moves & item.taken
        m.d.sync += self.done.eq(feedback)
        m.d.sync += drive(
            self.counts,
            rx_acks=taken & item.ack,
            rx_sacks=taken & item.sack,
            rx_nacks=taken & item.nack,
            rx_stale_feedback=feedback & ~item.taken,
        )

    def _notify(self, m: Module, p: Pipeline) -> Value:
        """Returns whether each queue of notices has room."""
        item, room = p.item, Value.cast(1)
        for name, port, due in (
            ("opened", self.opened, item.opened),
            ("progressed", self.progressed, 1),
            ("completed", self.completed, item.completed),
        ):
            notice = new_stream(log2(self._config.qps), f"{name}_notice")
            m.d.comb += [notice.valid.eq(p.moves & item.taken & due), notice.p.eq(item.qp)]
            link(m, queue(m, f"{name}_notices", notice, _NOTICES), port)
            room &= notice.ready
        return room
