import re
import subprocess

import pytest
from amaranth import Cat, Module, Signal
from amaranth.back import rtlil
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from openrdma_flow import export, toolchain, verilate

PAIR = data.StructLayout({"low": 4, "high": 4})


class Awkward(wiring.Component):
    """A little of everything that the tidying rewrites."""

    def __init__(self):
        super().__init__({"given": In(8), "o": Out(8), "mask": Out(16), "flags": Out(3)})

    def elaborate(self, platform):
        m = Module()
        given = PAIR(self.given)
        held = Signal(PAIR, init={"low": 5})
        split = Signal(4, reset_less=True)
        with m.If(given.low[0]):
            m.d.sync += [held.low.eq(held.high), split[:2].eq(split[2:])]
            with m.If(given.low[1]):
                m.d.sync += held.eq(given)
        with m.Switch(given.high):
            with m.Case("1--0"):
                m.d.sync += [held.high.eq(held.low + split), split[2:].eq(given.low)]
                m.d.comb += self.flags[1:].eq(split.bit_select(given.low[2:], 2))
        m.d.comb += [self.o.eq(held), self.flags[0].eq(1)]
        m.d.comb += self.mask.eq(Cat(bit.replicate(4) for bit in held.low))
        return m


def test_tidied_verilog_is_proved_equal_to_the_design(tmp_path):
    text = export.verilog(Awkward(), "tidied")
    assert "o[3:0] <= o[7:4];" in text and "{4{o[3]}}" in text
    assert not re.search(r"always @\*$", text, re.M)
    (tmp_path / "tidied.v").write_text(text)
    verilate.lint(tmp_path / "tidied.v", "tidied")
    (tmp_path / "plain.il").write_text(rtlil.convert(Awkward(), "plain"))
    script = """read_rtlil plain.il; read_verilog tidied.v; proc; memory
        equiv_make plain tidied both; equiv_simple; equiv_induct; equiv_status -assert"""
    subprocess.run([toolchain.yosys().program, "-q", "-p", script], cwd=tmp_path, check=True)


class Stored(wiring.Component):
    def __init__(self, init):
        self.init = init
        super().__init__({"index": In(10), "entry": Out(8)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.rows = rows = Memory(shape=8, depth=1024, init=self.init)
        read = rows.read_port()
        m.d.comb += [read.addr.eq(self.index), self.entry.eq(read.data)]
        return m


def test_only_a_memory_with_contents_lists_them():
    blank, filled = (export.verilog(Stored(init), "top") for init in ([], [0, 0x5A]))
    assert "row <= 1023" in blank and len(blank.splitlines()) < 40
    assert "rows[1] = 8'h5a;" in filled and "row <= 1023" not in filled


def test_ports_that_would_share_a_name_are_refused():
    with pytest.raises(ValueError, match="both be named i_low"):
        export.ports(wiring.Signature({"i": In(PAIR), "i_low": In(1)}).create())
