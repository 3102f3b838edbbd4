"""The rows that come from synthesis. Each asks only for the mapping that its figure needs."""

from typing import Any

from openrdma.abi.config import NicConfig
from openrdma_flow.design import Design
from openrdma_flow.mapping import Goal
from openrdma_flow.synthesis import Report, synthesize

from .rates import WIDE
from .rows import Effort, Row, Source

_CARD = NicConfig(ports=2)
_PATHS_KEPT = 3


def _row(
    name: str,
    measure: str,
    value: float,
    unit: str,
    source: Source = Source.SYNTHESIZED,
    **rest: Any,
) -> Row:
    return Row(f"area/{name}", measure, value, unit, source, less_is_better=True, **rest)


def _by_block(report: Report, figure: str) -> dict[str, float]:
    return {name: block[figure] for name, block in report["blocks"].items() if block[figure]}


def _period(config: NicConfig) -> Row:
    report, bits = synthesize(Design(config), [Goal.TIMING]), config.data_width
    return _row(
        f"period-{bits}",
        f"Estimated period, {bits} bits and {config.ports} ports",
        report["period_ns"],
        "ns",
        Source.ESTIMATED,
        must=2.7,
        goal=2.4,
        parts=_by_block(report, "period_ns"),
        details={"fmax_mhz": report["fmax_mhz"], "paths": report["slowest_paths"][:_PATHS_KEPT]},
    )


def _levels(config: NicConfig) -> Row:
    """It has no target: the period is the measure of speed."""
    report, bits = synthesize(Design(config), [Goal.DEPTH]), config.data_width
    return _row(
        f"levels-{bits}",
        f"LUT levels between registers, {bits} bits",
        report["lut_levels"],
        "levels",
        parts=_by_block(report, "lut_levels"),
        details={kind: paths[:_PATHS_KEPT] for kind, paths in report["paths"].items()},
    )


def period(effort: Effort) -> list[Row]:
    """The estimated clock period at 512 bits and 2 ports, as on a card."""
    return [_period(_CARD)]


def wide_period(effort: Effort) -> list[Row]:
    """The estimated clock period at 1024 bits and 4 ports."""
    return [_period(WIDE)]


def luts(effort: Effort) -> list[Row]:
    """Synthesis of the default configuration: LUTs, URAMs and LUT levels."""
    report = synthesize(Design(), [Goal.AREA])
    details = {name: report[name] for name in ("tool", "ffs", "bram36", "uram", "dsps")}
    logic, urams = _by_block(report, "luts"), _by_block(report, "uram")
    return [
        _row(
            "luts",
            "LUTs, default",
            report["luts"],
            "LUTs",
            must=48_000,
            goal=40_000,
            parts=logic,
            details=details,
        ),
        _row("urams", "URAMs, default", report["uram"], "URAMs", must=59, goal=45, parts=urams),
        _levels(NicConfig()),
    ]


def wide_levels(effort: Effort) -> list[Row]:
    """Synthesis at 1024 bits and 4 ports: LUT levels."""
    return [_levels(WIDE)]


def growth(effort: Effort) -> list[Row]:
    """Synthesis with 4,096 QPs: LUTs against those with 512."""
    builds = [synthesize(Design(NicConfig(qps=qps)), [Goal.AREA]) for qps in (512, 4096)]
    details = {name: [build[name] for build in builds] for name in ("luts", "bram36", "uram")}
    few, many = details["luts"]
    measure = "LUTs at 4,096 QPs against 512"
    return [_row("growth", measure, 100 * many / few, "%", must=110, details=details)]
