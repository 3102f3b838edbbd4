"""`openrdma sim`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from .. import scenario as scenarios
from ..scenario.reader import read_toml
from .common import (
    BackendName,
    BackendOption,
    Lockstep,
    Out,
    Sets,
    Waves,
    check_rtl_options,
    console,
    errors,
    exit_on_faults,
    progress_bar,
    usage_errors,
)

_SHOWN_FLOWS = 16
_COUNTS = ("packets", "lost", "resent", "duplicates")


def sim(
    scenario: Annotated[
        str, typer.Argument(help="A TOML file, or the name of a built-in scenario.")
    ] = "demo",
    backend: BackendOption = BackendName.COCOTB,
    sets: Sets = None,
    waves: Waves = False,
    lockstep: Lockstep = False,
    out: Out = Path("out"),
    list_built_in: Annotated[
        bool, typer.Option("--list", help="List the built-in scenarios.")
    ] = False,
) -> None:
    """Run a scenario, check its data and write its captures and results."""
    if list_built_in:
        for name, path in scenarios.built_ins().items():
            console.print(f"{name:18}{read_toml(path)['description']}")
        return
    with usage_errors():
        loaded = scenarios.load(scenario, sets or [])
        check_rtl_options(backend, waves, lockstep)
        for note in loaded.notes:
            errors.print(f"note: {note}")
        with progress_bar() as progress:
            results = scenarios.run(
                loaded, backend.value, out, lockstep=lockstep, waves=waves, progress=progress
            )
    _summarise(results, out)
    exit_on_faults(results["errors"])


def _summarise(results: dict[str, Any], out: Path) -> None:
    flows = results["flows"]
    table = Table(box=None)
    for name in ("flow", "nodes", "bytes", "Gb/s", *_COUNTS, "data"):
        table.add_column(name, justify="right")
    for n, flow in enumerate(flows[:_SHOWN_FLOWS]):
        table.add_row(
            str(n),
            f"{flow['src']} > {flow['dst']}",
            f"{flow['bytes']:,}",
            f"{flow['goodput_gbps']:.2f}",
            *(f"{flow[key]:,}" for key in _COUNTS),
            "identical" if flow["ok"] else "FAILED",
        )
    console.print(table)
    if len(flows) > _SHOWN_FLOWS:
        console.print(f"... and {len(flows) - _SHOWN_FLOWS} more flows")
    for title in ("faults", "incasts"):
        for entry in results.get(title, [])[:_SHOWN_FLOWS]:
            figures = ", ".join(
                f"{key} {value}" for key, value in entry.items() if value is not None
            )
            console.print(f"{title[:-1]}: {figures}")
    console.print(
        f"{'OK' if results['ok'] else 'FAILED'}: {results['cycles']:,} cycles on"
        f" {results['backend']} in {results['wall_s']:.1f} s. Results are in {out}"
    )
