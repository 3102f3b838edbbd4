"""Each QP's cwnd, and the increase that it has earned but not yet been given."""

from amaranth import Module, Mux, Value
from amaranth.lib.wiring import Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig

from ...layouts import QP, Cwnd
from ...lib.bits import drive, extend, make, saturated
from ...lib.pipeline import Pipeline
from ...lib.ram import updates
from ...lib.table import WRITE_LATENCY, HostWrite, Table
from ...lib.table_bus import written
from .part import UNIT, Interlock, Part
from .reaction import Change
from .scaler import Scaler

_State = extend(Cwnd, increase=32)
"""`increase` is NSCC's inc, in bytes times units."""


class Window(Part):
    """`o` names each QP whose cwnd has grown, once every mirror of `cwnd` has the new value.

    Throughput: a change every 2 cycles, or every 4 on one QP, unless it needs the scaler.
    Latency: 6 cycles to `cwnd`.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config, Change, QP, cwnd=Out(updates(Cwnd)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own, states = self.settings, Table(m, "states", _State, self._config.qps)
        states.share(self.cwnd)
        p = Pipeline(m, self.i)
        p.sample = change = self.i.p
        p.read("state", states, change.qp, bypass=True)
        # A sample can wait long behind divisions, and its QP may have ended meanwhile.
        p.read("attributes", self._enabled(m), change.qp)
        p.debit = -change.charge
        p.wait_for("state")

        change, state = p.sample, p.state
        interlock = Interlock(m, self._config, p)
        p.fast = change.calm_bytes > state.cwnd[UNIT:]
        p.increase = state.increase + change.credit
        p.at_maximum = state.cwnd >= own.nscc_max_cwnd
        p.step(keep=p.attributes.nscc, hold=interlock.hold)

        change, state = p.sample, p.state
        before = Mux(change.adapts, change.achieved << UNIT, state.cwnd)[: len(state.cwnd)]
        p.window = before + Mux(p.fast, change.leap, p.debit)
        p.increase = Mux(p.fast, state.increase, saturated(p.increase, len(state.increase)))
        # A window at its maximum has no use for an increase, which saves the division.
        p.scales = change.decreases | change.adjusts & ~p.at_maximum
        p.step()

        interlock.cover()
        self._scale(m, p)
        interlock.cover()
        self._write(m, p, states)
        p.step()
        p.step(keep=p.cwnd > p.state.cwnd)
        for _ in range(2, WRITE_LATENCY):
            p.step()
        m.d.comb += self.o.p.eq(p.sample.qp)
        p.finish(self.o)
        return m

    def _scale(self, m: Module, p: Pipeline) -> None:
        """A stage in which the rare change waits for the scaler."""
        own, change = self.settings, p.sample
        m.submodules.scaler = scaler = Scaler()
        m.d.comb += drive(scaler.i.p, change, window=p.window, increase=p.increase)
        m.d.comb += [scaler.i.valid.eq(p.valid & p.scales), scaler.o.ready.eq(p.moves)]
        m.d.comb += scaler.settings.eq(own)
        p.window = Mux(p.scales, scaler.o.p, p.window)
        p.too_large = p.window > own.nscc_max_cwnd
        p.least = change.penalty + own.nscc_min_cwnd
        p.step(hold=p.scales & ~scaler.o.valid)

    def _write(self, m: Module, p: Pipeline, states: Table) -> None:
        """cwnd = max(min(window, max_cwnd) - penalty, min_cwnd)"""
        own, change = self.settings, p.sample
        p.capped = Mux(p.too_large, own.nscc_max_cwnd, p.window)
        cwnd = Mux(p.capped < p.least, own.nscc_min_cwnd, p.capped - change.penalty)
        p.cwnd = cwnd[: len(own.nscc_max_cwnd)]
        new = make(m, "new", _State, cwnd=p.cwnd, increase=Mux(change.adjusts, 0, p.increase))
        start = written(self.tables, tables.QP_START)
        initial = Value.cast(make(m, "initial", _State, cwnd=start.cwnd, increase=0))
        states.write(change.qp, new, p.moves, host=HostWrite(self.tables, tables.QP_START, initial))
