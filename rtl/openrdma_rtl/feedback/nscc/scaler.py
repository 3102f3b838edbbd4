"""The two changes to cwnd that need a division. Both are rare, so they share one divider."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...lib.bits import delayed, saturated
from ...lib.divider import Divider
from ...lib.stream import drain, fired
from .average import FRACTION
from .part import SETTINGS, UNIT

_FACTOR = 12
"""Bits below 1 in the share of cwnd that a decrease takes."""
_MAX_MD_JUMP = 1 << _FACTOR - 1
"""That share is at most a half."""
_GRAIN = 4
"""As a divisor, cwnd is rounded to 1 << _GRAIN bytes, which is little beside one packet."""


class Scaling(data.Struct):
    window: 25  # bytes
    decreases: 1
    average: 14 + FRACTION
    excess: 14 + FRACTION
    adjusts: 1
    increase: 32
    period_elapsed: 1


class Scaler(wiring.Component):
    """Applies a decrease, an adjustment, or both in that order. `i` is taken together with `o`.

    Latency: 15 cycles for a decrease. 13 for an adjustment, or 22 if it adds 256 KiB or more.
    """

    settings: In(SETTINGS)
    i: In(stream.Signature(Scaling))
    o: Out(stream.Signature(26))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own, given, o = self.settings, self.i.p, self.o
        m.submodules.divider = divider = Divider(
            len(given.increase) + UNIT - _GRAIN, len(given.window) - _GRAIN + 1
        )
        window, factor = o.p, Signal(_FACTOR)
        # Products are registered all the time, and used a cycle after their inputs settle.
        weighted_excess = delayed(m, "weighted_excess", own.nscc_gamma * given.excess)
        cut = delayed(m, "cut", (given.window * factor)[_FACTOR:])
        step = Signal.like(window)
        m.d.sync += window.eq(window + step)
        m.d.comb += self.i.ready.eq(fired(o))
        drain(m, o)

        with m.FSM():
            with m.State("IDLE"), m.If(self.i.valid & ~o.valid):
                m.d.sync += window.eq(given.window)
                with m.If(given.decreases):
                    m.next = "DECREASE"
                with m.Else():
                    m.next = "ADJUST"

            # cwnd *= max(1 - gamma * (avg - target) / avg, max_md_jump)
            with m.State("DECREASE"):
                # NSCC_GAMMA has 8 bits below 1.
                m.d.comb += divider.dividend.eq(weighted_excess << _FACTOR - 8)
                m.d.comb += [divider.divisor.eq(given.average), divider.start.eq(1)]
                m.next = "FACTOR"
            with m.State("FACTOR"), m.If(~divider.busy):
                half_or_more = divider.quotient[_FACTOR - 1]
                m.d.sync += factor.eq(Mux(half_or_more, _MAX_MD_JUMP, divider.quotient))
                m.next = "MULTIPLY"
            with m.State("MULTIPLY"):
                m.next = "CUT"
            with m.State("CUT"):
                m.d.sync += [window.eq(window - cut), o.valid.eq(~given.adjusts)]
                with m.If(given.adjusts):
                    m.next = "ADJUST"
                with m.Else():
                    m.next = "IDLE"

            # cwnd += inc / cwnd, and eta if the period has elapsed
            with m.State("ADJUST"):
                # inc is in bytes times units, and must be in bytes times grains.
                m.d.comb += divider.dividend.eq(given.increase << UNIT - _GRAIN)
                m.d.comb += divider.divisor.eq(window[_GRAIN:] + window[_GRAIN - 1])
                m.d.comb += divider.start.eq(1)
                m.d.comb += step.eq(Mux(given.period_elapsed, own.nscc_eta, 0))
                m.next = "INCREASE"
            with m.State("INCREASE"), m.If(~divider.busy):
                m.d.comb += step.eq(saturated(divider.quotient, len(own.nscc_max_cwnd)))
                m.d.sync += o.valid.eq(1)
                m.next = "IDLE"
        return m
