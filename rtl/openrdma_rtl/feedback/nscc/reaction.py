"""NSCC's four cases of mark and delay, and the times at which cwnd may follow them.

| SACK                       | Reaction                                                      |
|----------------------------|---------------------------------------------------------------|
| No mark, delay < target    | Proportional increase: inc += alpha * n * (target - delay)    |
| No mark, delay >= target   | Fair increase: inc += fi * n                                  |
| Marked, delay >= target    | Multiplicative decrease, once in a base_rtt, if avg > target  |
| Marked, delay < target     | None: the sprayer skips that path                             |

A SACK with a receiver penalty gives no increase.
"""

from amaranth import Module, Mux
from amaranth.lib import data

from openrdma.abi.config import NicConfig

from ...layouts import QP
from ...lib.bits import drive, make, minus, saturated
from ...lib.pipeline import Pipeline
from ...lib.table import Table
from .average import FRACTION
from .part import UNIT, Part
from .quick_adapt import Screened


class _State(data.Struct):
    started: 1
    adjusted_at: 16  # ticks
    adjust_bytes: 12  # units since then; always below NSCC_ADJUST_BYTES
    has_decreased: 1
    decreased_at: 16
    calm_bytes: 17  # units in a row without a mark or a delay


class Change(data.Struct):
    """All that is to be done to a QP's cwnd, in this order."""

    qp: QP
    adapts: 1
    achieved: 16  # units
    charge: 17  # bytes
    # Fast increase: if these units exceed cwnd, it grows by `leap` bytes, and `credit` is void.
    calm_bytes: 17
    leap: 24
    credit: 36  # to add to inc, in bytes times units
    decreases: 1
    average: 14 + FRACTION
    excess: 14 + FRACTION  # avg - target
    adjusts: 1
    period_elapsed: 1
    penalty: 20  # bytes


class Reaction(Part):
    """Throughput: a sample every 2 cycles, on one QP or many. Latency: 3 cycles."""

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config, Screened, Change)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own, states = self.settings, Table(m, "states", _State, self._config.qps)
        p = Pipeline(m, self.i)
        p.sample = sample = self.i.p
        p.read("state", states, sample.qp, bypass=True)
        p.grows = sample.reacts & ~sample.marked & ~sample.rcv_cwnd_pen.any()
        p.headroom = (own.nscc_target - sample.delay)[: len(own.nscc_target)]
        p.excess = sample.average - (own.nscc_target << FRACTION)
        p.step()

        # Each product has a register on both sides. NSCC_ALPHA is alpha times 16.
        sample = p.sample
        p.proportional = (own.nscc_alpha * p.headroom)[4:]
        # n * fi_scale. The 256 in NSCC_FI_SCALE turns units into bytes.
        p.leap = own.nscc_fi_scale * sample.delivered
        p.congested = sample.reacts & sample.marked & ~sample.below_target & (p.excess > 0)
        p.grown = Mux(p.grows, sample.delivered, 0)
        p.wait_for("state")

        sample, state = p.sample, p.state
        p.gain = Mux(p.grows, Mux(sample.below_target, p.proportional, own.nscc_fi), 0)
        # MRC's receiver penalty is n * rcv_cwnd_pen / 128, and a unit has 256 bytes.
        p.penalty = sample.delivered * sample.rcv_cwnd_pen << 1
        p.since_adjusted = minus(sample.now, state.adjusted_at).as_unsigned()
        p.since_decreased = minus(sample.now, state.decreased_at).as_unsigned()
        p.adjust_bytes = state.adjust_bytes + sample.delivered
        p.calm_bytes = state.calm_bytes + p.grown
        p.step()

        self._update(m, p, states)
        sample = p.sample
        may_leap = p.grows & sample.near_zero & sample.below_target
        m.d.comb += drive(
            self.o.p,
            sample,
            calm_bytes=Mux(may_leap, p.calm_bytes, 0),
            leap=p.leap,
            credit=p.gain * sample.delivered,
            decreases=p.decreases,
            excess=p.excess,
            adjusts=p.adjusts,
            period_elapsed=p.elapsed,
            penalty=Mux(sample.sack, p.penalty, 0),
        )
        p.finish(self.o)
        return m

    def _update(self, m: Module, p: Pipeline, states: Table) -> None:
        own, sample, state = self.settings, p.sample, p.state
        rested = ~state.has_decreased | (p.since_decreased >= own.nscc_base_rtt)
        p.decreases = p.congested & rested
        # inc goes into cwnd once in a base_rtt, or sooner if enough bytes have arrived.
        p.elapsed = sample.reacts & state.started & (p.since_adjusted >= own.nscc_base_rtt)
        enough_bytes = p.adjust_bytes >= own.nscc_adjust_bytes[UNIT:]
        p.adjusts = p.elapsed | sample.reacts & enough_bytes
        adjust_bytes = Mux(sample.reacts, p.adjust_bytes, state.adjust_bytes)
        p.calm_bytes = saturated(p.calm_bytes, len(state.calm_bytes))
        new = make(
            m,
            "new",
            _State,
            started=state.started | sample.reacts,
            adjusted_at=Mux(p.elapsed | ~state.started, sample.now, state.adjusted_at),
            adjust_bytes=Mux(p.adjusts, 0, adjust_bytes),
            has_decreased=state.has_decreased | p.decreases,
            decreased_at=Mux(p.decreases, sample.now, state.decreased_at),
            calm_bytes=Mux(sample.marked | ~sample.near_zero, 0, p.calm_bytes),
        )
        states.write(sample.qp, new, p.moves & sample.sack, host=self._zero_at_start)
