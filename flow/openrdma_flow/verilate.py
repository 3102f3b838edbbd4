"""Compiles Verilog with Verilator, cached by the content of all that goes in."""

import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import toolchain
from .aliases import plain
from .cache import cache_root, cached, digest
from .progress import step

_PRODUCT = "simulator"
_VERILATE = [
    *("--cc", "--exe", "--prefix", "Vtop", "-Mdir", "obj", "-o", f"../{_PRODUCT}"),
    *("--timescale", "1ps/1ps", "--x-assign", "fast", "--x-initial", "unique", "--assert"),
    # The time that g++ takes grows much faster than the size of a function.
    *("--output-split-cfuncs", "400", "--expand-limit", "4"),
    *("-Wno-lint", "-Wno-style", "-Wno-UNOPTFLAT", "-Wno-fatal"),
]
# RAMs stay out of the waves, and the widest buses go in.
_WAVES = ["--trace-fst", "--trace-max-array", "1", "--trace-max-width", "4096"]
_MAKE = ["OPT_FAST=-O1", "OPT_SLOW=-O0", "OPT_GLOBAL=-O1"]

WAIVED = {
    "WIDTHEXPAND": "Amaranth leaves the extension of operands to Verilog's own rules",
    "CASEINCOMPLETE": "every signal has its default before the case",
    "UNUSEDSIGNAL": "Amaranth names each intermediate value and each field of a struct",
    "DECLFILENAME": "all modules are in one file",
    "PROCASSINIT": "registers are declared with their power-up value",
}
"""Style warnings that any output of Amaranth draws, and why they mean nothing there."""


def build(
    title: str, top: str, files: Mapping[str, bytes], flags: Sequence[str], *, waves: bool
) -> Path:
    """The program or library that these Verilog, C++ and control files make."""
    tool = toolchain.verilator()
    sources = [name for name in files if not name.endswith(".h")]
    arguments = [*_VERILATE, *(_WAVES if waves else []), *flags, "--top-module", top, *sources]
    if tool.prefix:
        libraries = tool.prefix / "lib"
        arguments += ["-CFLAGS", f"-I{tool.prefix / 'include'}"]
        arguments += ["-LDFLAGS", f"-L{libraries} -Wl,-rpath,{libraries}"]

    def make(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        environment = _environment(tool)
        with step(title) as report:
            toolchain.run([tool.program, *arguments], folder / "verilator.log", environment)
            total = _object_count(folder / "obj")
            toolchain.run(
                ["make", "-C", "obj", "-f", "Vtop.mk", f"-j{toolchain.cores()}", *_MAKE],
                folder / "make.log",
                environment,
                lambda _: report(len(list(folder.glob("obj/*.o"))), total),
            )
        shutil.rmtree(folder / "obj")

    key = digest(tool.version, arguments, _MAKE, sorted(files.items()))
    return cached("simulators", key, make) / _PRODUCT


def scrambled(verilog: Path) -> bytes:
    """The design without its power-up values, so that it can rely on nothing but reset."""
    text = re.sub(rb"^( +reg .*) = \d+'[hd]\w+;$", rb"\1;", verilog.read_bytes(), flags=re.M)
    return b"`define SYNTHESIS\n" + text


def power_up_seed(seed: int) -> int:
    """Verilator takes a positive C int, and reads 0 as a wish for a new seed on each run."""
    return seed % 0x7FFFFFFE + 1


def _environment(tool: toolchain.Tool) -> dict[str, str]:
    environment = tool.environment()
    # Verilator's makefile otherwise runs whichever Python is first on PATH, with our libraries.
    # It also refuses a CURDIR with a space, although all of its paths are relative or plain.
    environment["MAKEFLAGS"] = f"PYTHON3={plain(Path(sys.executable))} CURDIR=."
    if shutil.which("ccache", path=environment.get("PATH")):
        environment["OBJCACHE"] = "ccache"
        environment.setdefault("CCACHE_DIR", str(plain(cache_root()) / "ccache"))
        environment.setdefault("CCACHE_MAXSIZE", "2G")
    return environment


def _object_count(folder: Path) -> int:
    """One more than there will be, so that the bar is not full before the link is done."""
    listed = "".join((folder / name).read_text() for name in ("Vtop_classes.mk", "Vtop.mk"))
    return len(set(re.findall(r"^\s+(\w+) \\$", listed, re.M))) + 1


def lint(verilog: Path, top: str) -> None:
    """Raises ToolError on any warning that is not waived."""
    tool = toolchain.verilator()
    arguments = ["--lint-only", "-Wall", *(f"-Wno-{name}" for name in WAIVED), "--top-module", top]

    def check(folder: Path) -> None:
        with step(f"Linting {verilog.name}"):
            command = [str(tool.program), *arguments, str(plain(verilog.parent) / verilog.name)]
            toolchain.run(command, folder / "lint.log", tool.environment())

    cached("lint", digest(tool.version, arguments, files=[verilog]), check)
