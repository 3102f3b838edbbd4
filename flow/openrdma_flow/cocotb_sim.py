"""Builds simulators that embed cocotb, and says how to start them."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import find_libpython
from cocotb_tools import config

from . import cxx, verilate
from .aliases import plain
from .cache import cache_root
from .toolchain import ToolError

# cocotb's main loop dumps every step, so it is given a trace file that leaves some out.
_WINDOWED_FST = b"""#include "verilated_fst_c.h"
struct WindowedFst : VerilatedFstC {
    void dump(uint64_t time) {
        unsigned long long start = 0, end = ~0ULL;
        if (auto window = getenv("OPENRDMA_WINDOW")) sscanf(window, "%llu %llu", &start, &end);
        if (start <= time && time <= end) VerilatedFstC::dump(time);
    }
};
#define VerilatedFstC WindowedFst
"""


def build(top: str, sources: Mapping[str, bytes], visible: str, *, waves: bool) -> Path:
    """`visible` is Verilator control text that names what cocotb may touch; the rest runs fast."""
    main = config.share_dir / "lib" / "verilator" / "verilator.cpp"
    files = {"visible.vlt": f"`verilator_config\n{visible}\n".encode(), **sources}
    files["main.cpp"] = _WINDOWED_FST * waves + main.read_bytes()
    flags = ["--vpi", "-LDFLAGS", "-lcocotbvpi_verilator"]
    title, search = f"Compiling {top} for cocotb", [config.libs_dir]
    return verilate.build(title, top, files, flags, waves=waves, level=cxx.QUICK, search=search)


def command(simulator: Path, waves: Path | None, seed: int) -> list[str]:
    scramble = ["+verilator+rand+reset+2", f"+verilator+seed+{verilate.power_up_seed(seed)}"]
    trace = ["--trace", "--trace-file", str(waves.resolve())] if waves else []
    return [str(simulator), *scramble, *trace]


class Span(Protocol):
    """The time to trace, in picoseconds."""

    start: int
    end: int


def window_setting(window: Span) -> dict[str, str]:
    """For the simulator's environment, which it reads again at each step."""
    return {"OPENRDMA_WINDOW": f"{window.start} {window.end}"}


def environment(top: str, module: str, results: Path, seed: int) -> dict[str, str]:
    """Makes the simulator run the cocotb tests of `module`."""
    python = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    if not python:
        raise ToolError(
            f"cocotb needs a shared libpython, and {sys.executable} has none. "
            "Install it, or use a Python of uv's own: `uv sync --managed-python`."
        )
    entry = Path(config.pygpi_entry_point())
    folders = [plain(Path(f)) if os.pathsep in f else f for f in map(os.path.abspath, sys.path)]
    libraries = [str(plain(config.libs_dir)), os.environ.get("LD_LIBRARY_PATH")]
    return {
        **os.environ,
        # Not built in, so that every install of this cocotb can use the one simulator.
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        # The simulator runs in another folder, where a relative path would name another cache.
        "OPENRDMA_CACHE": str(cache_root()),
        "GPI_USERS": f"{python};{plain(entry.parent) / entry.name}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "PYTHONWARNINGS": "ignore::DeprecationWarning",
        # By default cocotb has pytest rewrite every library that it imports, which takes seconds.
        "COCOTB_REWRITE_ASSERTION_FILES": "test_*.py",
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": module,
        "COCOTB_RESULTS_FILE": str(results),
        "COCOTB_RANDOM_SEED": str(seed),
    }
