"""The rows that come from synthesis."""

from typing import Any

from openrdma.abi.config import NicConfig
from openrdma_flow.design import Design
from openrdma_flow.synthesis import synthesize

from .rates import WIDE
from .rows import Effort, Row, Source

_PATHS_KEPT = 3


def _row(name: str, measure: str, value: float, unit: str, **rest: Any) -> Row:
    return Row(
        f"area/{name}", measure, value, unit, Source.SYNTHESIZED, less_is_better=True, **rest
    )


def _by_block(report: dict[str, Any], figure: str) -> dict[str, float]:
    return {name: block[figure] for name, block in report["blocks"].items()}


def _levels(config: NicConfig) -> Row:
    report, bits = synthesize(Design(config)), config.data_width
    return _row(
        f"levels-{bits}",
        f"LUT levels between registers, {bits} bits",
        report["lut_levels"],
        "levels",
        must=5,
        goal=4,
        parts=_by_block(report, "lut_levels"),
        details={kind: paths[:_PATHS_KEPT] for kind, paths in report["paths"].items()},
    )


def luts(effort: Effort) -> list[Row]:
    """Synthesis of the default configuration: LUTs and LUT levels."""
    report = synthesize(Design())
    details = {name: report[name] for name in ("tool", "ffs", "bram36", "uram", "dsps")}
    rest = {"must": 70_000, "goal": 40_000, "parts": _by_block(report, "luts"), "details": details}
    return [_row("luts", "LUTs, default", report["luts"], "LUTs", **rest), _levels(NicConfig())]


def wide_levels(effort: Effort) -> list[Row]:
    """Synthesis at 1024 bits and 4 ports: LUT levels."""
    return [_levels(WIDE)]


def growth(effort: Effort) -> list[Row]:
    """Synthesis with 4,096 QPs: LUTs against those with 512."""
    few, many = (synthesize(Design(NicConfig(qps=qps)))["luts"] for qps in (512, 4096))
    measure, details = "LUTs at 4,096 QPs against 512", {"luts": [few, many]}
    return [_row("growth", measure, 100 * many / few, "%", must=110, details=details)]
