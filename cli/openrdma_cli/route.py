"""`openrdma route`."""

import json
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from openrdma_flow.routing import route as place_and_route

from .common import Json, Sets, console, usage_errors
from .generate import chosen_design


def route(
    blocks: Annotated[list[str], typer.Argument(metavar="BLOCK...", help="Blocks to route.")],
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Place and route blocks on an ECP5, a slower family, to find long paths."""
    with usage_errors():
        designs = {block: chosen_design(sets, block) for block in blocks}
        reports = {block: place_and_route(design) for block, design in designs.items()}
    if as_json:
        print(json.dumps(reports, indent=2))
        return
    table = Table("Block", "MHz", "LUT4s", "Longest path starts at", box=box.SIMPLE_HEAD)
    for block, report in reports.items():
        table.add_row(block, *(str(report[key]) for key in ("fmax_mhz", "lut4s", "from")))
    console.print("Routed by nextpnr on an LFE5U-85F, speed grade 8, out of context", table)
