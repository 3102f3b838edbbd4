"""Amaranth gives a bit that nothing drives its initial value, and says nothing. This test does."""

import pytest
from amaranth import Module, Signal
from amaranth.hdl import Fragment
from amaranth.hdl._xfrm import LHSMaskCollector
from amaranth.lib import wiring

from openrdma.abi.config import NicConfig
from openrdma_rtl.layouts import QpFault
from openrdma_rtl.lib.bits import drive
from openrdma_rtl.nic import Nic
from tests.common import slow

from .common import small

CONFIGS = {
    "small": small(),
    "narrow": NicConfig(data_width=256),
    "least": small(qps=4, mtu=256, reads=4, reorder_pages=0, ipv6=False, srv6=False),
    # Tables that are otherwise in block RAM go into UltraRAM, and take a cycle longer.
    "most": NicConfig(
        data_width=1024, ports=8, qps=1 << 16, contexts=1 << 16, regions=1 << 16, reads=1024,
        profiles=4096, reorder_pages=4096, fetch_bytes=1 << 20, rx_buffer_bytes=1 << 20,
    ),
}  # fmt: skip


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


@pytest.mark.parametrize("name", ["small", *slow("narrow", "least", "most")])
def test_every_bit_that_the_nic_reads_is_driven(name):
    nic = Nic(CONFIGS[name])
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
