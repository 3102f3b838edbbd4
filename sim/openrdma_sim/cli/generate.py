"""`openrdma generate`"""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from openrdma.abi.c_header import c_header
from openrdma.abi.reference import reference

from ..scenario import InputError, nic_settings
from ..tools import verilate
from ..tools.design import Design, blocks
from ..tools.toolchain import ToolError
from .common import Out, Sets, console, exit_on_faults, usage_errors

Block = Annotated[
    str | None, typer.Option(metavar="NAME", help="One block, such as sprayer, and not the NIC.")
]
Lint = Annotated[bool, typer.Option("--lint", help="Also check the Verilog with Verilator.")]


def chosen_design(sets: Sequence[str] | None, block: str | None) -> Design:
    config, _ = nic_settings(sets or [])
    if block is not None and block not in blocks():
        near = "".join(f' did you mean "{name}"?' for name in get_close_matches(block, blocks(), 1))
        raise InputError(f"--block {block}: no such block;{near} there are {', '.join(blocks())}")
    return Design(config, block)


def generate(
    sets: Sets = None, block: Block = None, out: Out = Path("build"), lint: Lint = False
) -> None:
    """Write the Verilog, the C header and the register map."""
    with usage_errors():
        design = chosen_design(sets, block)
        if out.exists() and not out.is_dir():
            raise InputError(f"--out {out}: this is a file, not a folder")
        out.mkdir(parents=True, exist_ok=True)
        verilog = design.verilog()
        files = {
            verilog.name: verilog.read_text(),
            "openrdma_abi.h": c_header(design.config),
            "registers.md": reference(),
        }
        for name, text in files.items():
            (out / name).write_text(text)
            console.print(out / name)
    if lint:
        try:
            verilate.lint(verilog, design.top)
        except ToolError as error:
            exit_on_faults([str(error)])
