"""`openrdma synth`."""

import json
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from openrdma_flow.synthesis import synthesize

from .common import Sets, console, exit_on_faults, usage_errors
from .generate import Block, chosen_design

_COLUMNS = {
    "luts": "LUTs",
    "ram_luts": "as RAM",
    "srl_luts": "as SRL",
    "ffs": "FFs",
    "bram36": "BRAM36",
    "uram": "URAM",
    "dsps": "DSPs",
    "lut_levels": "Levels",
}
_PATHS = {
    "lut_runs": "Most LUTs in a row",
    "whole": "Most LUTs from register to register, through carry chains and LUT RAM",
    "carry_chains": "Longest carry chains",
    "ram_outputs": "Most LUTs after a block RAM or UltraRAM",
}
_SHOWN = 8


def synth(
    sets: Sets = None,
    block: Block = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with more paths.")] = False,
) -> None:
    """Area and logic depth on UltraScale+, by Yosys, in total and for each block."""
    with usage_errors():
        report = synthesize(chosen_design(sets, block))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    exit_on_faults([f"the design has {report['latches']} latches"] if report["latches"] else [])


def _show(report: dict[str, Any]) -> None:
    table = Table("Block", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in _COLUMNS.values():
        table.add_column(title, justify="right")
    for name, row in [*report["blocks"].items(), ("total", report)]:
        figures = (f"{row[key]:,}".removesuffix(".0") for key in _COLUMNS)
        table.add_row(name, *figures, style="bold" if row is report else None)
    console.print(f"{report['top']}: synthesized by {report['tool']}, not placed or routed", table)
    console.print(f"Latches: {report['latches']}")
    console.print(f"Memories not in RAM: {', '.join(report['unmapped_memories']) or 'none'}")
    for kind, title in _PATHS.items():
        console.print(f"\n{title}{':' if report['paths'][kind] else ': none'}", style="bold")
        for path in report["paths"][kind][:_SHOWN]:
            console.print(
                f"{path['luts']:3} LUTs {path['carries']:3} CARRY4  {path['from']} -> {path['to']}"
            )
