"""The average delay, by which a decrease is sized."""

from amaranth import Module, Mux

from openrdma.abi.config import NicConfig

from ...lib.bits import drive, extend
from ...lib.pipeline import Pipeline
from ...lib.table import Table
from .measure import Measured
from .part import Interlock, Part

FRACTION = 4
"""Bits below a tick in the average that is passed on."""
_KEPT_FRACTION = 8
"""And in the one that is kept, whose small steps must add up."""
_SCALE = 16
_WEIGHT = round(0.0125 * 2**_SCALE)

Averaged = extend(Measured, average=14 + FRACTION)


class AverageDelay(Part):
    """avg += 0.0125 * (delay - avg), for each SACK.

    Throughput: a sample every 2 cycles, or every 3 on one QP. Latency: 4 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config, Measured, Averaged)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own, bits = self.settings, 14 + _KEPT_FRACTION
        averages = Table(m, "averages", bits, self._config.qps)
        p = Pipeline(m, self.i)
        p.sample = sample = self.i.p
        p.read("average", averages, sample.qp, bypass=True)
        # A long delay without a mark is one slow path, not congestion. It counts as base_rtt / 4.
        slow_path = ~sample.marked & (sample.delay > own.nscc_target)
        quarter_rtt = own.nscc_base_rtt << _KEPT_FRACTION - 2
        p.seen = Mux(slow_path, quarter_rtt, sample.delay << _KEPT_FRACTION)[:bits]
        p.wait_for("average")

        interlock = Interlock(m, self._config, p)
        p.error = p.seen - p.average
        p.step(hold=interlock.hold)
        p.weighted = p.error * _WEIGHT
        p.step()

        # The first bit that is shifted out rounds the step to the nearest.
        interlock.cover()
        p.average = (p.average + (p.weighted >> _SCALE) + p.weighted[_SCALE - 1])[:bits]
        averages.write(p.sample.qp, p.average, p.moves & p.sample.sack, host=self._zero_at_start)
        m.d.comb += drive(self.o.p, p.sample, average=p.average[_KEPT_FRACTION - FRACTION :])
        p.finish(self.o)
        return m
