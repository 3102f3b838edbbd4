"""What the reorder window holds while it works on one arrival."""

from typing import Any

from amaranth import Module, Signal, signed

from openrdma.abi import records, tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import WINDOW_WORD

from ... import layouts
from ...layouts import ArrivalKind
from ...lib.bits import Expr, assign, low_mask, struct
from ...lib.ram import mirror
from ...lib.table import QpState, host_table
from ...lib.table_bus import written
from ..rings import PagedRing
from .stash import Stash
from .window import BIT, Window

NEAR = 14
"""PSNs that are never more than a window from cack keep only this many bits."""

_STATE = struct(
    cack=24,
    max_rcv=NEAR,
    lowest_unsacked=NEAR,
    ar_psn=NEAR,
    ar_pending=1,
    ooo_count=13,
    rx_bytes=32,
    trigger_cnt=17,
    msn=24,
    next_rqmsn=16,
    cack_moved=1,
    nak_sent=1,
    nak_period=8,
)
_ATTRIBUTES = (
    "generation", "mpr_dest", "window_base", "window_bits", "max_wimm_dest", "stash_base",
    "stash_bits", "ordered", "pool_base", "trim_nack", "dynamic_mpr",
)  # fmt: skip
_FACTS = struct(
    in_window=1,
    behind=1,
    just_behind=1,
    stopped=1,
    invalid=1,
    acceptable=1,
    next=1,
    seen=1,
    next_seen=1,
    over_threshold=1,
    above_max=1,
    below_lowest=1,
    above_ar=1,
    nak_due=1,
    bit=WINDOW_WORD,
)
_NAK_PERIOD_BITS = 5


class Turn:
    """The registers and RAMs that the states share. `ports` are those of the block."""

    def __init__(self, m: Module, config: NicConfig, ports: Any) -> None:
        self.config, self.ports, bus = config, ports, ports.tables
        start = written(bus, tables.QP_START)
        initial = dict.fromkeys(("cack", "max_rcv", "lowest_unsacked"), start.rq_psn - 1)
        initial |= {"msn": start.rq_messages, "next_rqmsn": start.first_rqmsn}
        self.state = state = QpState(m, config, bus, _STATE, initial, ports.i.p.qp)
        state.take(m, ports.i)
        self.next_qp = host_table(m, config, bus, tables.QP, *_ATTRIBUTES).read(ports.i.p.qp)
        self.next_error = mirror(m, "errors", ports.errors, config.qps, "cause").read(ports.i.p.qp)
        self.qp = Signal.like(self.next_qp, name="attributes", reset_less=True)
        self.packet = Signal(layouts.Arrival, name="packet", reset_less=True)
        self.facts = Signal(_FACTS, name="facts", reset_less=True)
        self.cause = Signal(5, name="cause")
        self.weight = Signal(layouts.SIZE, name="weight")
        self.slack = Signal(signed(18), name="slack")
        self.completed = Signal(11, name="immediates")
        self.owed = Signal(struct(sack=1, ack=1, taken=1), name="owed")
        self.msn_before = Signal(24, name="msn_before")
        self.window = Window(m, config, bus)
        self.stash = Stash(m, config, bus, self.qp, state.qp)
        self.slot, self.slot_ours = self.stash.connect(self.packet, state.now.next_rqmsn)
        ring, consumed = ports.settings.completion_ring, ports.settings.completion_consumed
        self.ring = PagedRing(m, "completions", ring, consumed, records.COMPLETION.size)

    def act(self, m: Module, kind: Expr, then: dict[str, Expr], **fields: Expr) -> None:
        """Fields that a kind does not use keep their old values, which saves multiplexers."""
        action = self.ports.actions.p
        m.d.sync += self.ports.actions.valid.eq(1)
        m.d.sync += assign(action, **{"releases": 0} | fields)
        raw = self.packet.kind == ArrivalKind.RAW
        m.d.sync += action.ordered.eq(self.ordered() & ~raw)
        then = {"psn": self.state.now.cack} | then
        m.d.sync += assign(action.then, kind=kind, qp=self.state.qp, raw=raw, **then)

    def ordered(self) -> Expr:
        return self.qp.ordered & (self.config.reorder_pages > 0)

    def page(self, psn: Expr) -> Expr:
        return self.qp.pool_base | (psn[:13] & low_mask(self.qp.window_bits + BIT, 13))

    def period(self) -> Expr:
        return self.ports.time[_NAK_PERIOD_BITS:][: _STATE["nak_period"].width]
