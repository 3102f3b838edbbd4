"""Compiles a program, or a kernel as C++, against the bridge."""

import os
import shutil
from pathlib import Path

from openrdma.abi.config import NicConfig
from openrdma.gpu import headers
from openrdma_flow import toolchain
from openrdma_flow.cache import cached, digest

_OWN_HEADERS = sorted(Path(__file__).parent.glob("*.h"))
_MAIN = "openrdma_main.cpp"
_FLAGS = ["-std=c++17", "-O1", "-pthread", "-Wall", "-Wextra", "-static-libstdc++"]


def compiler() -> Path:
    """The machine's C++ compiler, or else the one that comes with our Verilator."""
    if found := shutil.which("c++"):
        return Path(found)
    prefix = toolchain.verilator().prefix
    if prefix is None:
        raise toolchain.ToolError("there is no C++ compiler on PATH")
    return next(prefix.glob("bin/*-c++"))


def build(source: Path, kernel: str | None = None) -> Path:
    """A program with its own `main`, or one that launches `kernel`, which takes one struct.

    It is built again when the source or a header beside it changes.
    """
    files = headers(NicConfig()) | {path.name: path.read_text() for path in _OWN_HEADERS}
    runtime = "openrdma_kernel.h" if kernel else "openrdma_sim.h"
    launch = f"int main() {{ openrdma::sim::launch({kernel}); }}\n" if kernel else ""
    files[_MAIN] = f'#include "{runtime}"\n#include "{source.name}"\n{launch}'
    command = [str(compiler()), *_FLAGS, _MAIN, "-o", "program"]

    def make(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).write_text(text)
        paths = ["-I.", f"-I{source.resolve().parent}"]
        toolchain.run([*command, *paths], folder / "compile.log", os.environ)

    inputs = [source, *sorted(source.parent.glob("*.h"))]
    return cached("programs", digest(command, files, files=inputs), make) / "program"
