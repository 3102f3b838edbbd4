"""NSCC congestion control in fixed point."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers, tables, wire
from openrdma.abi.config import NicConfig

from .. import layouts
from ..lib.bits import Expr, assign, extend, minus, saturated, struct
from ..lib.divider import Divider
from ..lib.ram import Ram, updates
from ..lib.stream import drain
from ..lib.table import QpState, host_table
from ..lib.table_bus import TABLE_BUS, written

_UNIT = 8
"""Like rcvd_bytes, byte counts other than cwnd are in units of 1 << _UNIT."""
_FRACTION = 8
"""Bits of the average delay below a tick."""
_NEAR_ZERO_DELAY = 8
_WEIGHT = round(0.0125 * 2**16)
_FACTOR = 12
"""Bits below 1 in the factor of a decrease, which is at most a half."""

_STATE = extend(
    layouts.Cwnd,
    started=1,
    rcvd=24,
    average_delay=14 + _FRACTION,
    increase=32,
    adjust_bytes=13,
    calm_bytes=17,
    period_bytes=16,
    bytes_to_ignore=16,
    period_nacked=1,
    nacks=7,
    adjusted_at=16,
    decreased_at=16,
    period_start=16,
)
_FACTS = struct(
    ignored=1, period_over=1, elapsed=1, rested=1, calm=1, on_target=1, very_late=1, fast=1
)
_SETTINGS = layouts.settings(*(r for r in registers.REGISTERS if r.name.startswith("NSCC_")))


class Nscc(wiring.Component):
    """Owns every QP's cwnd. A QP without `nscc` keeps its starting value.

    Throughput: a sample every 10 cycles, and about 35 more for each division: for a decrease, and
    to adjust a window that is below its maximum.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "settings": In(_SETTINGS),
                "time": In(32),
                "tails": In(updates(layouts.QueueTail)),
                "i": In(stream.Signature(layouts.Sample)),
                "cwnd": Out(updates(layouts.Cwnd)),
                "opened": Out(stream.Signature(layouts.QP)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus, qp = self._config, self.tables, self.i.p.qp
        initial = {"cwnd": written(bus, tables.QP_START).cwnd}
        self._state = state = QpState(m, config, bus, _STATE, initial, qp)
        state.share(m, self.cwnd)
        state.take(m, self.i, ~self.opened.valid)
        enabled = host_table(m, config, bus, tables.QP, "nscc").read(qp).nscc
        tails = self.tails
        sent = Ram(m, "sent", 24, config.qps)
        sent.write(tails.index, tails.entry.sent_words[_UNIT - 2 :], tails.valid)
        sent_units = sent.read(qp)
        m.submodules.divider = self._divider = Divider(32, 18)

        self._sample = Signal(layouts.Sample, name="sample")
        self._facts = Signal(_FACTS, name="facts")
        self._now, self._sent = Signal(16, name="now"), Signal(24, name="sent")
        self._delivered, self._delay = Signal(12, name="delivered"), Signal(14, name="delay")
        self._window = Signal(signed(27), name="window")
        self._delay_error = Signal(signed(23), name="delay_error")
        self._multiply(m)
        drain(m, self.opened)
        with m.FSM():
            with m.State("LOAD"):
                m.d.comb += state.idle.eq(1)
                with m.If(state.load):
                    m.d.sync += [self._sample.eq(self.i.p), self._now.eq(self.time)]
                    m.d.sync += self._sent.eq(sent_units)
                    with m.If(enabled):
                        m.next = "MEASURE"
                    with m.Else():
                        m.next = "IGNORE"
            with m.State("IGNORE"):
                m.next = "LOAD"
            for step in (self._measure, self._quick_adapt, self._react, self._adjust, self._finish):
                step(m)
        return m

    def _multiply(self, m: Module) -> None:
        """Products are registered all the time, and used a cycle after their inputs settle."""
        now, own, delivered = self._state.now, self.settings, self._delivered
        self._gain, self._factor = Signal(26, name="gain"), Signal(_FACTOR, name="factor")
        products = {
            "credit": Mux(self._facts.on_target, self._gain, own.nscc_fi) * delivered,
            "leap": own.nscc_fi_scale * delivered,
            "excess": now.average_delay[_FRACTION - 4 :] - (own.nscc_target << 4),
            "cut": now.cwnd * self._factor >> _FACTOR,
            "penalty": delivered * self._sample.rcv_cwnd_pen << 1,
        }
        layout = struct(**{name: value.shape() for name, value in products.items()})
        self._products = Signal(layout, name="products", reset_less=True)
        m.d.sync += assign(self._products, **products)

    def _measure(self, m: Module) -> None:
        now, sample, own, facts = self._state.now, self._sample, self.settings, self._facts
        sack = ~sample.trimmed & ~sample.resent
        moved = Signal(signed(24))
        rtt = Signal(signed(17))
        with m.State("MEASURE"):
            m.d.comb += self._state.changed.eq(1)
            m.d.sync += moved.eq(minus(sample.rcvd_bytes, now.rcvd))
            m.d.sync += rtt.eq(minus(self._now, sample.timestamp) - own.nscc_base_rtt)
            m.d.sync += [self._window.eq(now.cwnd), now.started.eq(1)]
            with m.If(~now.started):
                m.d.sync += assign(now, adjusted_at=self._now, period_start=self._now)
                m.d.sync += now.decreased_at.eq(self._now ^ 1 << 15)
            m.next = "CLAMP"
        with m.State("CLAMP"):
            forward = sack & ~moved[-1]
            trimmed_size = (sample.udp_length + wire.NOMINAL_OVERHEAD)[_UNIT:]
            size = Mux(forward, saturated(moved, 12), Mux(sample.trimmed, trimmed_size, 0))
            m.d.sync += self._delivered.eq(size)
            m.d.sync += self._delay.eq(Mux(sack & ~rtt[-1], saturated(rtt, 14), 0))
            with m.If(forward):
                m.d.sync += now.rcvd.eq(sample.rcvd_bytes)

            def since(then: Expr) -> Expr:
                return (self._now - then)[:16]

            m.d.sync += assign(
                facts,
                ignored=(sample.marked | sample.trimmed) & now.bytes_to_ignore.any(),
                period_over=since(now.period_start) >= own.nscc_base_rtt + own.nscc_target,
                elapsed=since(now.adjusted_at) >= own.nscc_base_rtt,
                rested=since(now.decreased_at) >= own.nscc_base_rtt,
            )
            m.next = "COUNT"
        with m.State("COUNT"):
            delivered, delay = self._delivered, self._delay
            left = now.bytes_to_ignore - delivered
            m.d.sync += now.bytes_to_ignore.eq(Mux(left[-1], 0, left))
            m.d.sync += assign(
                facts,
                calm=delay < _NEAR_ZERO_DELAY,
                on_target=delay < own.nscc_target,
                very_late=delay > own.nscc_qa_threshold,
                fast=now.calm_bytes + delivered > now.cwnd[_UNIT:],
            )
            m.next = "QUICK_ADAPT"
            with m.If(sample.resent):
                # A NACK has already paid for the resend that it asked for.
                m.d.sync += now.nacks.eq(now.nacks - now.nacks.any())
                with m.If(~now.nacks.any()):
                    m.d.sync += self._window.eq(self._window - own.nscc_min_cwnd)
                m.next = "FINISH"
            with m.Elif(sample.trimmed):
                m.d.sync += [now.period_nacked.eq(1), now.nacks.eq(now.nacks + ~now.nacks.all())]
            with m.Else():
                m.d.sync += now.period_bytes.eq(saturated(now.period_bytes + delivered, 16))
                # A long delay without a mark is one slow path, not congestion.
                slow_path = ~sample.marked & (delay > own.nscc_target)
                seen = Mux(slow_path, own.nscc_base_rtt << _FRACTION - 2, delay << _FRACTION)
                m.d.sync += self._delay_error.eq(seen - now.average_delay)

    def _quick_adapt(self, m: Module) -> None:
        now, sample, own, facts = self._state.now, self._sample, self.settings, self._facts
        self._step = Signal(signed(18), name="average_step")
        with m.State("QUICK_ADAPT"):
            m.d.sync += self._step.eq(self._delay_error * _WEIGHT + (1 << 15) >> 16)
            m.d.sync += self._gain.eq(own.nscc_alpha * (own.nscc_target - self._delay)[:12] >> 4)
            congested = now.period_nacked | facts.very_late
            m.next = "AVERAGE"
            with m.If(facts.period_over & ~facts.ignored):
                m.d.sync += assign(now, period_start=self._now, period_bytes=0, period_nacked=0)
                with m.If(congested & (now.period_bytes < own.nscc_qa_bytes[_UNIT:])):
                    inflight = minus(self._sent, now.rcvd)
                    m.d.sync += now.bytes_to_ignore.eq(Mux(inflight[-1], 0, inflight))
                    m.d.sync += [self._window.eq(now.period_bytes << _UNIT), facts.ignored.eq(1)]
        with m.State("AVERAGE"):
            m.next = "PENALTY"
            with m.If(sample.trimmed):
                with m.If(~facts.ignored):
                    size = sample.udp_length + wire.NOMINAL_OVERHEAD
                    m.d.sync += self._window.eq(self._window - size)
                m.next = "FINISH"
            with m.Else():
                m.d.sync += now.average_delay.eq(now.average_delay + self._step)
                with m.If(~facts.ignored):
                    m.next = "REACT"

    def _react(self, m: Module) -> None:
        now, sample, own, facts = self._state.now, self._sample, self.settings, self._facts
        divider, delivered = self._divider, self._delivered
        credit, leap, excess, cut = (self._products[n] for n in ("credit", "leap", "excess", "cut"))
        average, factor = now.average_delay[_FRACTION - 4 :], self._factor
        with m.State("REACT"):
            m.d.sync += now.adjust_bytes.eq(saturated(now.adjust_bytes + delivered, 13))
            m.next = "ADJUST"
            with m.If(~sample.marked):
                m.d.sync += now.calm_bytes.eq(saturated(now.calm_bytes + delivered, 17))
                with m.If(facts.calm & facts.on_target & facts.fast):
                    m.d.sync += self._window.eq(self._window + leap)
                with m.Else():
                    m.d.sync += now.increase.eq(saturated(now.increase + credit, 32))
            with m.Elif(~facts.on_target & facts.rested):
                m.next = "DECREASE"
        with m.State("DECREASE"):
            m.next = "ADJUST"
            with m.If(excess > 0):
                m.d.comb += divider.start.eq(1)
                m.d.comb += divider.dividend.eq(own.nscc_gamma * excess[:18] << _FACTOR - 8)
                m.d.comb += divider.divisor.eq(average)
                m.d.sync += now.decreased_at.eq(self._now)
                m.next = "FACTOR"
        with m.State("FACTOR"), m.If(~divider.busy):
            half = 1 << _FACTOR - 1
            m.d.sync += factor.eq(Mux(divider.quotient[_FACTOR - 1], half, divider.quotient))
            m.next = "MULTIPLY"
        with m.State("MULTIPLY"):
            m.next = "CUT"
        with m.State("CUT"):
            m.d.sync += self._window.eq(self._window - cut)
            m.next = "ADJUST"

    def _adjust(self, m: Module) -> None:
        now, own, facts, divider = self._state.now, self.settings, self._facts, self._divider
        at_maximum = self._window >= own.nscc_max_cwnd
        with m.State("ADJUST"):
            m.next = "PENALTY"
            with m.If(facts.elapsed | (now.adjust_bytes >= own.nscc_adjust_bytes[_UNIT:])):
                m.d.sync += [now.increase.eq(0), now.adjust_bytes.eq(0)]
                with m.If(facts.elapsed):
                    m.d.sync += now.adjusted_at.eq(self._now)
                with m.If(~at_maximum):
                    m.d.comb += [divider.start.eq(1), divider.dividend.eq(now.increase)]
                    m.d.comb += divider.divisor.eq(self._window[_UNIT:] + self._window[_UNIT - 1])
                    m.next = "INCREASE"
        with m.State("INCREASE"), m.If(~divider.busy):
            eta = Mux(facts.elapsed, own.nscc_eta, 0)
            m.d.sync += self._window.eq(self._window + saturated(divider.quotient, 24) + eta)
            m.next = "PENALTY"

    def _finish(self, m: Module) -> None:
        now, sample, own, window = self._state.now, self._sample, self.settings, self._window
        with m.State("PENALTY"):
            capped = Mux(window > own.nscc_max_cwnd, own.nscc_max_cwnd, window)
            m.d.sync += window.eq(capped - self._products.penalty)
            with m.If(sample.marked | ~self._facts.calm):
                m.d.sync += now.calm_bytes.eq(0)
            m.next = "FINISH"
        with m.State("FINISH"):
            m.d.sync += now.cwnd.eq(Mux(window < own.nscc_min_cwnd, own.nscc_min_cwnd, window))
            m.d.sync += [self.opened.valid.eq(window > now.cwnd), self.opened.p.eq(self._state.qp)]
            m.next = "LOAD"
