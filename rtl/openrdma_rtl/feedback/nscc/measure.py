"""What a sample says: how many bytes have arrived, how many are in flight, and the delay."""

from amaranth import Module, Mux
from amaranth.lib import data
from amaranth.lib.wiring import In

from openrdma.abi.config import NicConfig
from openrdma.abi.wire import NOMINAL_OVERHEAD

from ...layouts import QP, QueueTail, Sample
from ...lib.bits import drive, minus, saturated
from ...lib.pipeline import Pipeline
from ...lib.ram import updates
from ...lib.table import Table
from .part import UNIT, Part

_NEAR_ZERO_DELAY = 8
"""About 1 us."""


class Measured(data.Struct):
    qp: QP
    sack: 1
    trimmed: 1
    resent: 1
    marked: 1  # by ECN
    rcv_cwnd_pen: 7
    now: 16  # ticks
    trimmed_size: 17  # nominal bytes
    delivered: 12  # units: n, or the size of a trimmed packet
    inflight: 16  # units
    delay: 14  # ticks; 0 unless it is a SACK
    near_zero: 1
    below_target: 1


class Measure(Part):
    """Drops the samples of QPs without NSCC. The time is taken here, at the entry.

    Throughput: a sample every 2 cycles, on one QP or many. Latency: 5 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config, Sample, Measured, time=In(16), tails=In(updates(QueueTail)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own, tails, qps = self.settings, self.tails, self._config.qps
        received, sent = Table(m, "received", 24, qps), Table(m, "sent", 24, qps)
        # A word has 4 bytes.
        sent.write(tails.index, tails.entry.sent_words[UNIT - 2 :], tails.valid)
        p = Pipeline(m, self.i)
        p.sample, p.now = self.i.p, self.time
        p.step()

        sample = p.sample
        p.read("attributes", self._enabled(m), sample.qp)
        p.read("sent", sent, sample.qp)
        p.read("received", received, sample.qp, bypass=True)
        p.sack = ~sample.trimmed & ~sample.resent
        p.rtt = minus(p.now, sample.timestamp)
        p.trimmed_size = sample.udp_length + NOMINAL_OVERHEAD
        p.wait_for("received")

        p.moved = minus(p.sample.rcvd_bytes, p.received)
        p.queueing = p.rtt - own.nscc_base_rtt
        p.step(keep=p.attributes.nscc)

        # MRC: n is the step of rcvd_bytes, if that has moved forward modulo 2^24. So the bytes of a
        # sample that was dropped count with the next.
        sample = p.sample
        p.forward = p.sack & ~p.moved[-1]
        received.write(sample.qp, sample.rcvd_bytes, p.moves & p.forward, host=self._zero_at_start)
        trimmed = Mux(sample.trimmed, p.trimmed_size[UNIT:], 0)
        p.delivered = Mux(p.forward, saturated(p.moved, 12), trimmed)
        p.inflight = minus(p.sent, Mux(p.forward, sample.rcvd_bytes, p.received))
        # delay = rtt - base_rtt
        p.delay = Mux(p.sack & ~p.queueing[-1], saturated(p.queueing, 14), 0)
        p.step()

        m.d.comb += drive(
            self.o.p,
            p.sample,
            sack=p.sack,
            now=p.now,
            trimmed_size=p.trimmed_size,
            delivered=p.delivered,
            # The peer rounds rcvd_bytes up, which can take inflight below 0.
            inflight=Mux(p.inflight[-1], 0, saturated(p.inflight, 16)),
            delay=p.delay,
            near_zero=p.delay < _NEAR_ZERO_DELAY,
            below_target=p.delay < own.nscc_target,
        )
        p.finish(self.o)
        return m
