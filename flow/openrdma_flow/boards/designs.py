# amaranth: UnusedElaboratable=no
"""The shell's Verilog, and black boxes for what only the vendor has."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openrdma.abi.config import NicConfig

from ..cache import cached, digest
from ..design import Design, Pin

TOP = "openrdma_top"
SHELL_BLOCKS = {"ethernet": "openrdma_rtl.shell.ethernet:Ethernet"}
"""The parts of the shell that are of use alone, with their makers."""


def shell(config: NicConfig) -> Design:
    return Design(config, "shell", "openrdma_rtl.shell.shell:Shell")


def joined(name: str, *texts: str) -> Path:
    """One file of all these modules."""
    text = "\n".join(texts)

    def write(folder: Path) -> None:
        (folder / name).write_text(text)

    return cached("joined", digest(name, text), write) / name


def top(config: NicConfig, board: str, tied: dict[str, int]) -> tuple[str, str]:
    """The top level, and the black boxes that it needs."""
    from openrdma_rtl.shell.top import Top

    from .. import export

    component = Top(config, board, tied)
    verilog = export.verilog(component, TOP)
    opening = "// The pins of AMD's IP that the top level uses, for tools other than Vivado.\n"
    boxes = "\n".join(map(_vendor_box, component.vendor))
    return (
        verilog,
        f"{opening}// verilator lint_off UNDRIVEN\n// verilator lint_off UNUSED\n\n{boxes}",
    )


def black_box(module: str, pins: Iterable[Pin], parameters: Iterable[str] = ()) -> str:
    ports = ",\n".join(
        " ".join(filter(None, ["  input" if pin.is_input else "  output", pin.range, pin.name]))
        for pin in pins
    )
    declared = "".join(f"  parameter {name} = 0;\n" for name in parameters)
    return f"(* blackbox *)\nmodule {module}(\n{ports}\n);\n{declared}endmodule\n"


def _vendor_box(instance: Any) -> str:
    pins = [Pin(name, len(value), flow == "i") for name, (value, flow) in instance.ports.items()]
    return black_box(instance.type, pins, instance.parameters)
