"""Amaranth gives a bit that nothing drives its initial value, and says nothing. This test does."""

import pytest
from amaranth import Module, Signal
from amaranth.hdl import Fragment
from amaranth.hdl._xfrm import LHSMaskCollector
from amaranth.lib import wiring

from openrdma_rtl.layouts import QpFault
from openrdma_rtl.lib.bits import drive
from openrdma_rtl.nic import Nic
from tests.common import slow

from .common import small

LEAN = small(reorder_pages=0, ipv6=False, srv6=False, data_width=256)


def undriven(design, inputs=()):
    """The signals that are read, and have bits that nothing drives, with the mask of those."""
    driven, read = LHSMaskCollector(), {}

    def visit(fragment, scope):
        for statements in fragment.statements.values():
            driven.visit_stmt(statements)
            for statement in statements:
                read.update({id(signal): (scope, signal) for signal in statement._rhs_signals()})
        for port in getattr(fragment, "_read_ports", ()):
            driven.visit_value(port._data, ~0)
        for inner, name, _ in fragment.subfragments:
            visit(inner, f"{scope}{name}.")

    visit(Fragment.get(design, None), "")
    for signal in inputs:
        driven.visit_value(signal, ~0)
    masks = {
        scope + signal.name: ~driven.lhs.get(signal, 0) & (1 << len(signal)) - 1
        for scope, signal in read.values()
    }
    return {name: hex(mask) for name, mask in masks.items() if mask}


@pytest.mark.parametrize("config", [small(), *slow(LEAN)], ids=["whole", "lean"])
def test_every_bit_that_the_nic_reads_is_driven(config):
    nic = Nic(config)
    ports = nic.signature.flatten(nic)
    inputs = [signal for _, member, signal in ports if member.flow == wiring.In]
    # `busy` on the table bus is a wired OR, which a block that is never busy leaves alone.
    found = [f"{name} {mask}" for name, mask in undriven(nic, inputs).items()]
    assert not (faults := [f for f in found if "tables__busy" not in f]), "\n".join(faults)


def test_a_forgotten_field_is_found():
    m = Module()
    fault, copy = Signal(QpFault, name="fault"), Signal(QpFault)
    m.d.comb += [fault.qp.eq(1), copy.eq(fault)]
    assert undriven(m) == {"fault": hex(0x1F << 16)}
    with pytest.raises(ValueError, match="nothing drives cause"):
        drive(fault, qp=1)
