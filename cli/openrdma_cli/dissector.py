"""`openrdma dissector`."""

from pathlib import Path
from typing import Annotated

import typer

from openrdma_flow.files import write
from openrdma_sim.views.capture.dissector import FILE_NAME, lua

from .common import console, usage_errors


def dissector(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder, such as Wireshark's for plugins.")
    ] = Path("build"),
) -> None:
    """Write mrc.lua, the Wireshark dissector for MRC."""
    with usage_errors():
        out.mkdir(parents=True, exist_ok=True)
        write(out / FILE_NAME, lua())
    console.print(f"Wrote {out / FILE_NAME}")
