"""How fast the back ends run, and how closely the model follows the RTL."""

import os
from math import isnan, nan

from . import rates, stream
from .limits import lasting
from .load import Load
from .rows import Effort, Row, Source

_SPEED_US = {"model": 1000, "native": 400, "cocotb": 60}


def _cost(load: Load, backend: str) -> tuple[float, float]:
    """Cycles, and CPU seconds with those of a simulator's own process."""
    before = sum(os.times()[:4])
    cycles = stream.run(load, backend).us * load.clock_mhz
    return cycles, sum(os.times()[:4]) - before


def speed(effort: Effort) -> list[Row]:
    """Simulated cycles per CPU second on each back end: two NICs, 64 KiB puts at 100G."""
    rows = []
    for backend, us in _SPEED_US.items():
        # The first run builds. The second shows what starting and setting up cost.
        loads = (rates.BULK, rates.BULK, lasting(rates.BULK, us))
        _, (few, start_up), (many, seconds) = (_cost(load, backend) for load in loads)
        value, measure = (many - few) / (seconds - start_up), f"Speed of the {backend} back end"
        rows.append(Row(f"speed/{backend}", measure, value, "cycles/s", Source.TIMED))
    return rows


def agreement(effort: Effort) -> list[Row]:
    """The model's rate against the RTL's, on the quick run of every rate row."""
    rtl = "native" if effort.backend == "model" else effort.backend
    differences = {
        real.name: 100 * (model.value / real.value - 1)
        for bench in rates.BENCHES.values()
        for real, model in zip(bench(Effort(rtl, True)), bench(Effort("model", True)), strict=True)
    }
    # `max` would pass over a NaN.
    worst = nan if any(map(isnan, differences.values())) else max(map(abs, differences.values()))
    measure = "Model against RTL, largest difference in rate"
    return [
        Row(
            "agreement",
            measure,
            worst,
            "%",
            Source.MODELLED,
            must=3,
            less_is_better=True,
            parts=differences,
        )
    ]
