"""Spraying with selective resend, against one path with go-back-N."""

from dataclasses import replace
from statistics import median

from ....world.settings import FabricSettings
from ..limits import limit
from ..load import MIB, Load
from ..rates import BULK, lossy, outcome
from ..rows import Effort, Row, Source
from .go_back_n import GoBackN

_LOSSES = (0, 0.001, 0.01, 0.05)
_FLOWS = (4, 8, 16)
_THIN_PATHS = FabricSettings(paths=4, path_gbps=25)
"""Together they just carry the link's rate."""


def _row(name: str, measure: str, loads: list[Load], rates: list[float]) -> Row:
    load = loads[0]
    details = {"loss": load.fabric.loss, "flows": load.qps, "seeds": rates}
    most = limit(load).gbps * (1 - load.fabric.loss)
    return Row(name, measure, median(rates), "Gb/s", Source.MODELLED, most, details=details)


def _modelled(loads: list[Load]) -> list[float]:
    return [outcome(load, "model").whole for load in loads]


def against_loss(effort: Effort) -> list[Row]:
    """Modelled: spraying with selective resend against single-path go-back-N, under loss."""
    rows = []
    for loss in _LOSSES:
        loads, percent = lossy(loss, effort), f"{100 * loss:g}"
        single = [GoBackN(load).goodput() for load in loads]
        rows += [
            _row(f"spray/loss-{percent}", f"Spraying, {percent}% loss", loads, _modelled(loads)),
            _row(f"go-back-n/loss-{percent}", f"Go-back-N, {percent}% loss", loads, single),
        ]
    return rows


def collisions(effort: Effort) -> list[Row]:
    """Modelled: flows sprayed over 4 paths of 25G, against each flow hashed to one of them."""
    rows = []
    for flows in _FLOWS:
        load = replace(BULK, qps=flows, puts=8 * MIB // BULK.size // flows, fabric=_THIN_PATHS)
        for name, title, spray in (("spray", "Spraying", True), ("one-path", "One path", False)):
            loads = [replace(load, spray=spray, seed=seed) for seed in effort.seeds]
            measure = f"{title}, {flows} flows on 4 paths of 25G"
            rows.append(_row(f"{name}/flows-{flows}", measure, loads, _modelled(loads)))
    return rows
