import re

import pytest
from pywellen import Waveform

from openrdma_flow.design import Design
from openrdma_sim.testbench.runner import BenchFailed, run_bench
from tests.rtl.common import small

from .helpers import layout_signals, markers


@pytest.mark.slow
def test_a_failed_bench_has_a_marker_where_the_wrong_value_is(tmp_path):
    fst, design = tmp_path / "doorbell.fst", Design(small(), "doorbell")
    with pytest.raises(BenchFailed) as failure:
        run_bench("tests.backends.test_bench", design, seed=9, waves=fst)
    look = re.search(
        rf"edge at (\d+) ns: openrdma waves {re.escape(str(fst))}$", str(failure.value)
    )
    marker = markers(fst.with_suffix(".gtkw"))["failure"]
    assert marker == int(look[1]) * 1000 - 1
    signals = {var.full_name: var for var in Waveform(str(fst)).all_vars()}
    shown = layout_signals(fst.with_suffix(".gtkw"))
    assert [(name, signals[name].bitwidth) for name, _ in shown] == shown
    assert len(shown) == len(design.ports()) + 2
    beat = [signals[f"{design.top}.o_{pin}"].signal for pin in ("valid", "payload_token")]
    assert [signal.value_at(marker) for signal in beat] == [1, 0xAB]
