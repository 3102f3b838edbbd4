"""The recorded figures, which a change may not make worse by more than a tolerance."""

import json
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from openrdma_flow import files
from openrdma_flow.inputs import InputError

from .rows import Row, Source

RECORDED = Path(__file__).with_name("recorded.json")
TOLERANCE = 0.03

_FIGURES = TypeAdapter(dict[str, float])
_OF_THE_RTL = (Source.SIMULATED, Source.SYNTHESIZED, Source.COUNTED)


def read(file: Path) -> dict[str, float]:
    if not file.exists():
        return {}
    try:
        return _FIGURES.validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(f"{file} is not a JSON object of names and numbers") from None


def write(file: Path, rows: list[Row]) -> None:
    """The figures of other rows stay as they are."""
    new = {row.name: round(row.value, 3) for row in rows if row.source in _OF_THE_RTL}
    files.replace(file, json.dumps(read(file) | new, indent=2, sort_keys=True) + "\n")


def regressions(recorded: dict[str, float], rows: list[Row]) -> list[str]:
    """A row that is not a figure of the RTL has no record, and is held to its target."""
    faults = []
    for row in rows:
        now = f"{row.name} is {row.value:g} {row.unit}"
        if row.source not in _OF_THE_RTL:
            if row.verdict == "missed":
                faults.append(f"{now}, and must reach {row.must:g}")
        elif (before := recorded.get(row.name)) is None:
            faults.append(f"{now}, and has no recorded figure: run with --record")
        elif not row.reaches(before * (1 + TOLERANCE if row.less_is_better else 1 - TOLERANCE)):
            faults.append(f"{now}, over {TOLERANCE:.0%} worse than the recorded {before:g}")
    return faults
