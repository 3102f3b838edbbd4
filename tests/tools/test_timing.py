"""The timing estimate on netlists so small that each delay is worked out by hand.

A register launches at 0.21 ns. A routed net takes 0.144 ns, and 0.056 more for each doubling of
its loads. To or from RAMs it takes a further 0.16 ns times the square root of their height.
"""

import json
from math import sqrt

import pytest

from openrdma_flow.netlist import REGISTER
from openrdma_flow.timing.analysis import slowest_paths
from openrdma_flow.timing.netlist import read_cells
from openrdma_flow.toolchain import ToolError

LAUNCH, NET, DOUBLING, TO_RAM, IN_SLICE, SETUP = 0.21, 0.144, 0.056, 0.16, 0.03, -0.025
OUTPUTS = {"Q", "O", "CO", "Y", "P", "DOA", "DOH", "DOUTADOUT", "DOUT_B"}


class Sketch:
    """Builds the JSON that Yosys would write. Pins are lists of nets."""

    def __init__(self, file):
        self.file, self.last_net = file, 1
        self.module = {"ports": {}, "cells": {}, "netnames": {}}

    def cell(self, kind, name=None, output=None, width=1, **pins):
        nets = list(range(self.last_net + 1, self.last_net + 1 + width))
        self.last_net += width
        pins |= {output: nets} if output else {}
        self.module["cells"][name or f"$cell{self.last_net}"] = {
            "type": kind,
            "connections": pins,
            "port_directions": {pin: "output" if pin in OUTPUTS else "input" for pin in pins},
        }
        return nets

    def name(self, name, nets, **attributes):
        self.module["netnames"][name] = {"hide_name": 0, "bits": nets, "attributes": attributes}

    def register(self, name, kind="FDRE", **pins):
        nets = self.cell(kind, output="Q", C=[1], **pins)
        self.name(name, nets, **{REGISTER: 1})
        return nets

    def lut(self, *inputs):
        return self.cell("$lut", output="Y", A=[net for nets in inputs for net in nets])

    def paths(self):
        self.file.write_text(json.dumps({"modules": {"top": self.module}}))
        return slowest_paths(read_cells(self.file, "top"))

    def worst(self, end):
        return next(path.time for path in self.paths() if path.cell.name == end)


@pytest.fixture
def sketch(tmp_path):
    return Sketch(tmp_path / "netlist.json")


def ns(*delays):
    return pytest.approx(sum(delays))


def test_the_slowest_input_of_a_lut_sets_the_path_and_is_named(sketch):
    far, near = sketch.register("one.far"), sketch.register("one.near")
    sketch.name("two.alias", far)
    sketch.register("two.end", D=sketch.lut(near, sketch.lut(far)))
    (path,) = sketch.paths()
    assert path.time == ns(LAUNCH, NET, 0.1, NET, 0.1, IN_SLICE, SETUP)
    assert path.describe() == {
        "ns": 0.70,
        "from": "one.far (FF)",
        "to": "two.end (FF)",
        "through": {"LUT": 2},
        "causes": {"LUT depth": 0.49, "clock": pytest.approx(0.215, abs=0.0051)},
    }


def test_a_net_slows_with_its_loads_and_each_pin_has_its_setup(sketch):
    enable = sketch.lut(sketch.register("stall"))
    for n in range(62):
        sketch.register(f"held{n}", CE=enable)
    sketch.register("cleared", R=enable)
    sketch.register("loaded", D=enable)
    at_pin = LAUNCH + NET + 0.1 + NET + 6 * DOUBLING
    assert sketch.worst("held0") == ns(at_pin, 0.06)
    assert sketch.worst("loaded") == ns(at_pin, SETUP)
    assert sketch.paths()[0].time == sketch.worst("cleared") == ns(at_pin, 0.075)


def test_a_carry_passes_along_its_chain_on_wires_of_its_own(sketch):
    zeros = ["0"] * 4
    carry = sketch.cell("CARRY4", None, "CO", 4, S=sketch.register("a") + zeros[1:], DI=zeros)
    carry = sketch.cell("CARRY4", None, "CO", 4, CI=carry[3:], S=zeros, DI=zeros)
    total = sketch.cell("CARRY4", None, "O", 4, CI=carry[3:], S=zeros, DI=zeros)
    sketch.register("sum", D=total[3:])
    # A register reaches S only through a LUT, which the netlist does not show.
    assert sketch.worst("sum") == ns(LAUNCH, NET, 0.1, 0.16, 0.025, 0.1, IN_SLICE, SETUP)


def test_a_sum_does_not_wait_for_higher_bits(sketch):
    bits = sketch.register("early") + sketch.lut(sketch.lut(sketch.register("late")))
    total = sketch.cell("CARRY4", None, "O", 4, S=[*bits, "0", "0"], DI=["0"] * 4)
    sketch.register("low", D=total[:1])
    sketch.register("high", D=total[1:2])
    assert sketch.worst("low") == ns(LAUNCH, NET, 0.1, 0.16, IN_SLICE, SETUP)
    assert sketch.worst("high") == ns(LAUNCH, 2 * (NET + 0.1), IN_SLICE, 0.16, IN_SLICE, SETUP)


def test_a_block_ram_through_a_lut_into_four_more(sketch):
    address = sketch.lut(sketch.cell("RAMB36E2", "$flatten\\a.heads.0.0", "DOUTADOUT"))
    for n in range(4):
        sketch.cell("RAMB36E2", f"$flatten\\b.rows.0.{n}", ADDRARDADDR=address, CLKARDCLK=[1])
    leaving, entering = NET + TO_RAM, NET + 2 * DOUBLING + TO_RAM * sqrt(4)
    assert sketch.worst("b.rows") == ns(0.13, 1.0, leaving, 0.1, entering, 0.38)
    assert sketch.paths()[0].describe()["from"] == "a.heads (BRAM)"


@pytest.mark.parametrize(
    ("names", "into", "chain_out"),
    [
        # One net reaches four URAMs of height 3.
        (["bank0", "bank1", "bank2", "bank3"], TO_RAM * sqrt(12), 0),
        # It reaches the first, and hops thrice. On the way out, the chain replaces one LUT.
        (
            ["bank0.0", "bank0.1", "bank0.2", "bank0.3"],
            TO_RAM * sqrt(3) + 3 * 0.19,
            0.30 + 2 * 0.21 - (0.1 + NET),
        ),
    ],
    ids=["banks", "one-deep-memory"],
)
def test_the_urams_of_one_memory_are_a_chain(sketch, names, into, chain_out):
    data = sketch.register("data")
    outputs = [sketch.cell("URAM288", name, "DOUT_B", DIN_A=data, DIN_B=[]) for name in names]
    sketch.register("read", D=outputs[0])
    assert sketch.worst("bank0") == ns(LAUNCH, NET, 2 * DOUBLING, into, 0.52)
    assert sketch.worst("read") == ns(0.13, 1.29, chain_out, NET, TO_RAM * sqrt(3), SETUP)


def test_a_dsp_is_combinational(sketch):
    product = sketch.cell("DSP48E2", output="P", A=sketch.register("factor"), CLK=[1])
    sketch.register("product", D=product)
    wire = NET + TO_RAM * sqrt(0.5)
    assert sketch.worst("product") == ns(LAUNCH, wire, 1.51, wire, SETUP)


@pytest.mark.parametrize(("moves", "out"), [(True, LAUNCH + NET + 0.12), (False, 0.13 + 0.31)])
def test_a_lut_ram_answers_to_its_read_address_and_to_its_clock(sketch, moves, out):
    tail = sketch.register("tail") if moves else ["0"]
    pins = {"ADDRA": tail, "ADDRH": sketch.register("head"), "WCLK": [1]}
    sketch.register("read", D=sketch.cell("RAM32M16", "queue.0.0", "DOA", **pins))
    assert sketch.worst("read") == ns(out, NET, SETUP)
    assert [path.time for path in sketch.paths() if path.cell.name == "queue"] == [
        ns(LAUNCH, NET, 0.18)
    ]


def test_a_port_is_a_register_outside(sketch):
    sketch.module["ports"]["i"] = {"direction": "input", "bits": [99]}
    sketch.module["ports"]["o"] = {"direction": "output", "bits": sketch.lut([99])}
    assert sketch.worst("ports.o") == ns(LAUNCH, NET, 0.1, IN_SLICE, SETUP)


def test_an_asynchronous_reset_is_not_timed(sketch):
    sketch.register("end", "FDCE", D=sketch.register("a"), CLR=sketch.lut(sketch.register("b")))
    assert [path.time for path in sketch.paths()] == [ns(LAUNCH, NET, SETUP)]


def test_a_cell_without_delays_is_refused(sketch):
    sketch.cell("IBUF", "pad", "O")
    with pytest.raises(ToolError, match="no delays are known for IBUF, the type of pad"):
        sketch.paths()


def test_a_loop_is_refused(sketch):
    sketch.cell("LUT1", "ring", "O", I0=[sketch.last_net + 1])
    with pytest.raises(ToolError, match="loop runs through ring"):
        sketch.paths()
