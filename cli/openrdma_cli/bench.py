"""`openrdma bench`."""

import inspect
import json
from math import isfinite
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from openrdma_flow.inputs import InputError
from openrdma_sim.cluster.errors import FAULTS
from openrdma_sim.signoff.bench import record, table
from openrdma_sim.signoff.bench.catalog import BENCHES, CHECKED, GROUPS, resolve
from openrdma_sim.signoff.bench.rows import Effort, Row

from .common import BackendName, BackendOption, console, errors, exit_on_faults, usage_errors

_COLUMNS = ("Row", "Result", "Limit", "Share", "Must", "Goal", "Verdict")
_STYLES = {"missed": "red", "goal": "green"}

Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Benches or groups. The default is `timing`."),
]


def bench(
    names: Names = None,
    backend: BackendOption = BackendName.NATIVE,
    quick: Annotated[bool, typer.Option("--quick", help="Short runs, steady-state rates.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with more detail.")] = False,
    show_list: Annotated[bool, typer.Option("--list", help="List the benches.")] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Fail if a quick figure misses its must, or is 3% worse than recorded."
        ),
    ] = False,
    rewrite: Annotated[
        bool, typer.Option("--record", help="Record the quick figures that meet their must.")
    ] = False,
    figures: Annotated[
        Path, typer.Option(metavar="FILE", show_default=False, help="Other recorded figures.")
    ] = record.RECORDED,
) -> None:
    """Measure rates, latency and area, each beside its physical limit and its target."""
    if show_list:
        return _list()
    with usage_errors():
        recording = check or rewrite
        chosen = resolve(names or (CHECKED if recording else ["timing"]))
        if recording:
            _check_choice(chosen, backend, check and rewrite)
        recorded = record.read(figures) if recording else {}
        rows, faults, finished = _run(chosen, Effort(backend.value, quick or recording))
        if as_json:
            print(json.dumps([row.to_json() for row in rows], indent=2))
        else:
            _show(rows)
        gone = record.vanished(recorded, rows, finished)
        if check:
            faults += record.regressions(recorded, rows)
            faults += [f"{name} is recorded, but was not measured" for name in gone]
        if rewrite:
            record.write(figures, rows, remove=gone)
            faults += [f"{miss}, so it is not recorded" for miss in record.misses(rows)]
            for name in gone:
                errors.print(f"Removed the figure of {name}, which is no longer measured")
    exit_on_faults(faults)


def _check_choice(chosen: list[str], backend: BackendName, both: bool) -> None:
    if both:
        raise InputError("give either --check or --record")
    if backend == BackendName.MODEL:
        raise InputError("the recorded figures are the RTL's: use --backend native or cocotb")
    if unchecked := [name for name in chosen if name not in CHECKED]:
        raise InputError(f"no figures are recorded for {', '.join(unchecked)}")


def _run(chosen: list[str], effort: Effort) -> tuple[list[Row], list[str], list[str]]:
    """Returns the rows, the faults, and the benches that had none. A fault stops no other bench."""
    rows, faults, finished = [], [], []
    for name in chosen:
        errors.print(f"Measuring {name}", style="dim")
        try:
            own = BENCHES[name](effort)
        except FAULTS as fault:
            faults.append(f"{name}: {fault}")
            continue
        rows += [row for row in own if isfinite(row.value)]
        if broken := [row for row in own if not isfinite(row.value)]:
            faults += [f"{row.statement}, which is no measurement" for row in broken]
        else:
            finished.append(name)
    return rows, faults, finished


def _list() -> None:
    listing = Table(box=None, show_header=False, pad_edge=False)
    for name, run in BENCHES.items():
        listing.add_row(name, (inspect.getdoc(run) or "").partition("\n")[0])
    for name, members in GROUPS.items():
        listing.add_row(name, f"The group of {', '.join(members)}.")
    console.print(listing, soft_wrap=False)


def _show(rows: list[Row]) -> None:
    for source in dict.fromkeys(row.source for row in rows):
        shown = Table(
            title=source.capitalize(),
            title_justify="left",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for title in _COLUMNS:
            shown.add_column(title, justify="left" if title == "Row" else "right", overflow="fold")
        for row in (row for row in rows if row.source == source):
            cells = table.cells(row)
            shown.add_row(*(cells[title] for title in _COLUMNS), style=_STYLES.get(row.verdict))
        console.print(shown)
    profiles = {row.name: text for row in rows if (text := table.profile(row))}
    if profiles:
        console.print("Where the cycles went, or what a figure is made of:", style="bold")
    for name, text in profiles.items():
        console.print(f"{name}: {text}")
