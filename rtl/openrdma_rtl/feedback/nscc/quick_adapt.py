"""NSCC's answers to heavy congestion: quick adapt, and the charge for a trimmed or lost packet."""

from amaranth import Module, Mux
from amaranth.lib import data

from openrdma.abi.config import NicConfig

from ...lib.bits import delayed, drive, extend, make, minus, saturated
from ...lib.pipeline import Pipeline
from ...lib.table import Table
from .average import Averaged
from .part import UNIT, Part


class _State(data.Struct):
    started: 1
    period_start: 16  # ticks
    period_bytes: 16  # units
    period_trimmed: 1
    bytes_to_ignore: 16  # units
    unresent_trims: 7


Screened = extend(Averaged, adapts=1, achieved=16, charge=17, reacts=1)
"""With `adapts`, cwnd becomes `achieved` units. It shrinks by `charge` bytes. With `reacts`, the
sample is a SACK that is left to NSCC's four cases."""


class QuickAdapt(Part):
    """At the end of each period of base_rtt + target, cwnd is set to the bytes delivered in it, if
    they are few and there was a trim or the delay is above qa_threshold. Marks and trims are then
    ignored until the bytes that were in flight have been accounted for.

    Throughput: a sample every 2 cycles, on one QP or many. Latency: 4 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config, Averaged, Screened)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own, states = self.settings, Table(m, "states", _State, self._config.qps)
        p = Pipeline(m, self.i)
        p.sample = sample = self.i.p
        p.read("state", states, sample.qp, bypass=True)
        p.very_late = sample.delay > own.nscc_qa_threshold
        p.arrived = Mux(sample.sack, sample.delivered, 0)
        p.wait_for("state")

        sample, state = p.sample, p.state
        p.ignored = (sample.marked | sample.trimmed) & state.bytes_to_ignore.any()
        p.left_to_ignore = state.bytes_to_ignore - sample.delivered
        p.period_age = minus(sample.now, state.period_start).as_unsigned()
        p.period_bytes = state.period_bytes + p.arrived
        p.period_trimmed = state.period_trimmed | sample.trimmed
        # A trim has paid for the resend that its NACK asks for. The count stops at both ends.
        trims = state.unresent_trims
        p.paid = trims.any()
        p.trims_step = Mux(sample.resent & p.paid, -1, sample.trimmed & ~trims.all())
        p.step()

        self._update(m, p, states)
        p.step()

        sample = p.sample
        p.heeded = ~p.ignored & ~p.adapts
        trim = Mux(sample.trimmed & p.heeded, sample.trimmed_size, 0)
        # A resend does not give the size of what was lost, so it costs a full packet.
        charge = Mux(sample.resent & ~p.paid, own.nscc_min_cwnd, trim)
        outcome = {"adapts": p.adapts, "achieved": p.period_bytes, "charge": charge}
        m.d.comb += drive(self.o.p, sample, reacts=sample.sack & p.heeded, **outcome)
        p.finish(self.o)
        return m

    def _update(self, m: Module, p: Pipeline, states: Table) -> None:
        own, sample, state = self.settings, p.sample, p.state
        period = delayed(m, "period", own.nscc_base_rtt + own.nscc_target)
        p.period_ends = state.started & ~p.ignored & ~sample.resent & (p.period_age >= period)
        few_bytes = p.period_bytes < own.nscc_qa_bytes[UNIT:]
        p.adapts = p.period_ends & (p.period_trimmed | p.very_late) & few_bytes
        left_to_ignore = Mux(p.left_to_ignore[-1], 0, p.left_to_ignore)
        new = make(
            m,
            "new",
            _State,
            started=state.started | ~sample.resent,
            period_start=Mux(p.period_ends | ~state.started, sample.now, state.period_start),
            period_bytes=Mux(p.period_ends, 0, saturated(p.period_bytes, 16)),
            period_trimmed=p.period_trimmed & ~p.period_ends,
            bytes_to_ignore=Mux(p.adapts, sample.inflight, left_to_ignore),
            unresent_trims=state.unresent_trims + p.trims_step,
        )
        states.write(sample.qp, new, p.moves, host=self._zero_at_start)
