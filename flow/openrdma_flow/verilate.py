"""Compiles Verilog with Verilator, cached by the content of all that goes in."""

import re
import shutil
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from . import cxx, gating, toolchain
from .aliases import plain
from .cache import cached, digest
from .progress import step

NOT_GATED = "not-gated.txt"
"""Beside a simulator that could not be gated. It says why."""

_PRODUCT = "simulator"
_VERILATE = [
    *("--cc", "--exe", "--prefix", "Vtop", "-Mdir", "obj"),
    *("--timescale", "1ps/1ps", "--x-assign", "fast", "--x-initial", "unique", "--assert"),
    # The time that g++ takes grows much faster than the size of a function.
    *("--output-split-cfuncs", "400", "--output-split-ctrace", "400", "--expand-limit", "4"),
    *("-Wno-lint", "-Wno-style", "-Wno-UNOPTFLAT", "-Wno-fatal"),
]
# RAMs stay out of the waves, and the widest buses go in.
_WAVES = ["--trace-fst", "--trace-max-array", "1", "--trace-max-width", "4096"]

WAIVED = {
    "UNUSEDSIGNAL": "a stream's fields travel together, and few blocks need them all",
    "DECLFILENAME": "a file holds a module and all those inside it",
    "PROCASSINIT": "a register is declared with its power-up value, which keeps X out of data",
}
"""The style warnings that the generated Verilog draws, and why they mean nothing there."""


def build(
    title: str,
    top: str,
    files: Mapping[str, bytes],
    flags: Sequence[str],
    *,
    waves: bool,
    level: str = cxx.FAST,
    search: Sequence[Path] = (),
    gated: bool = False,
) -> Path:
    """The program or library that these Verilog, C++ and control files make.

    `level` is how hard the compiler works. `search` tells the linker where libraries lie today, and
    is no part of the result. With `gated`, the C++ gets `VM_GATED` and the class of `gating.gate`,
    if the design allows that.
    """
    tool = toolchain.verilator()
    sources = [name for name in files if name.endswith((".v", ".sv", ".vlt"))]
    arguments = [*_VERILATE, *(_WAVES if waves else []), *flags, "--top-module", top, *sources]
    if tool.prefix:
        libraries = tool.prefix / "lib"
        arguments += ["-CFLAGS", f"-I{tool.prefix / 'include'}"]
        arguments += ["-LDFLAGS", f"-L{libraries} -Wl,-rpath,{libraries}"]

    def verilate(folder: Path, more: Sequence[str] = ()) -> None:
        toolchain.run(
            [tool.program, *arguments, *more], folder / "verilator.log", tool.environment()
        )

    def write_cxx(folder: Path) -> gating.Files:
        if gated:
            verilate(folder, gating.FLAGS)
            try:
                return gating.gate(folder / "obj")
            except gating.CannotGate as reason:
                (folder / NOT_GATED).write_text(f"{reason}\n", "utf-8")
                shutil.rmtree(folder / "obj")
        verilate(folder)
        return gating.Files([], [])

    def make(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        own = [folder / name for name in files if name.endswith(".cpp")]
        with step(title) as report:
            compiler = cxx.Build(tool, folder / "obj", own, write_cxx(folder))
            compiler.link(folder / _PRODUCT, level, search, report)
        shutil.rmtree(folder / "obj")

    contents = {name: sha256(content).digest() for name, content in sorted(files.items())}
    recipe = [Path(cxx.__file__), *(gating.SOURCES if gated else ())]
    key = digest(tool.version, arguments, level, cxx.processor_flags(), contents, files=recipe)
    return cached("simulators", key, make) / _PRODUCT


def scrambled(verilog: Path) -> bytes:
    """The design without its power-up values, so that it can rely on nothing but reset."""
    return without_power_up_values(verilog.read_bytes())


def without_power_up_values(verilog: bytes) -> bytes:
    """Comments go too, so that configurations which give a block the same logic share a build."""
    text = re.sub(rb"^(  .*\breg [^=\n]*) = \d+'[bhd]\w+", rb"\1", verilog, flags=re.M)
    text = re.sub(rb"^//.*", b"", text, flags=re.M)
    return b"`define SYNTHESIS\n" + text


def power_up_seed(seed: int) -> int:
    """Verilator takes a positive C int, and reads 0 as a wish for a new seed on each run."""
    return seed % 0x7FFFFFFE + 1


def waivers(*files: str) -> str:
    """A control file for Verilator. It waives nothing in the user's own files."""
    lines = ["`verilator_config"]
    for rule, reason in WAIVED.items():
        lines += ["", f"// {reason[0].upper()}{reason[1:]}."]
        lines += [f'lint_off -rule {rule} -file "*{file}"' for file in files]
    return "\n".join(lines) + "\n"


def lint(verilog: Path, top: str) -> None:
    """Raises ToolError on any warning that is not waived."""
    tool = toolchain.verilator()
    arguments, waived = ["--lint-only", "-Wall", "--top-module", top, "waivers.vlt"], waivers(".v")

    def check(folder: Path) -> None:
        (folder / "waivers.vlt").write_text(waived)
        with step(f"Linting {verilog.name}"):
            command = [str(tool.program), *arguments, str(plain(verilog.parent) / verilog.name)]
            toolchain.run(command, folder / "lint.log", tool.environment())

    cached("lint", digest(tool.version, arguments, waived, files=[verilog]), check)
