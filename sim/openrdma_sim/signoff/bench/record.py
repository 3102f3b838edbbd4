"""The recorded figures, which a change may not make worse by more than a tolerance."""

import json
from collections.abc import Collection
from pathlib import Path

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from openrdma_flow import files
from openrdma_flow.inputs import InputError

from .catalog import bench_of
from .rows import Row, Source

RECORDED = Path(__file__).with_name("recorded.json")
TOLERANCE = 0.03

_FIGURES = TypeAdapter(dict[str, FiniteFloat])
_OF_THE_RTL = (Source.SIMULATED, Source.SYNTHESIZED, Source.ESTIMATED, Source.COUNTED)
"""Only these rows have a recorded figure."""


def read(file: Path) -> dict[str, float]:
    if not file.exists():
        return {}
    try:
        return _FIGURES.validate_json(file.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise InputError(f"{file} is not a JSON object of names and numbers: {cause}") from None


def write(file: Path, rows: list[Row], remove: Collection[str] = ()) -> None:
    """A row that misses its must is not recorded. The figures of other rows stay as they are."""
    kept = {name: figure for name, figure in read(file).items() if name not in remove}
    good = [row for row in rows if row.source in _OF_THE_RTL and row.verdict != "missed"]
    new = {row.name: round(row.value, 3) for row in good}
    files.replace(file, json.dumps(kept | new, indent=2, sort_keys=True) + "\n")


def misses(rows: list[Row]) -> list[str]:
    missed = [row for row in rows if row.verdict == "missed"]
    return [f"{row.statement}, and must reach {row.must:g}" for row in missed]


def regressions(recorded: dict[str, float], rows: list[Row]) -> list[str]:
    """Every row is held to its must, and a figure of the RTL to its record too."""
    faults = misses(rows)
    for row in rows:
        if row.source not in _OF_THE_RTL:
            continue
        if (before := recorded.get(row.name)) is None:
            faults.append(f"{row.statement}, and has no recorded figure: run with --record")
        elif not row.reaches(before * (1 + TOLERANCE if row.less_is_better else 1 - TOLERANCE)):
            worse = f"over {TOLERANCE:.0%} worse than the recorded {before:g}"
            faults.append(f"{row.statement}, {worse}")
    return faults


def vanished(recorded: dict[str, float], rows: list[Row], benches: Collection[str]) -> list[str]:
    """The recorded figures of these benches that none of their rows has measured."""
    measured = {row.name for row in rows if row.source in _OF_THE_RTL}
    return [name for name in recorded if bench_of(name) in benches and name not in measured]
