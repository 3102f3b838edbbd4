"""Compiles the C++ that Verilator has written.

Verilator's makefile parses the runtime's headers again for each file, and compiles the runtime
again for each design. For a block, that is nearly all of the time. Here every design shares one
runtime and one precompiled header, and its own files are compiled in a few large groups.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache
from pathlib import Path

from . import gating, toolchain
from .cache import cached, digest

FAST = "-O1"
QUICK = "-Og"
"""Compiles in half the time. It is for a simulator that waits for Python anyway."""
_RUNS_ONCE = "-O0"
_HOT = "-O3"

_VARIABLES = (
    *("CXX", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "VERILATOR_ROOT"),
    *("VM_FAST", "VM_SLOW", "VM_GLOBAL_FAST", "VM_GLOBAL_SLOW"),
)
_HEADERS = ("verilated.h", "verilated_dpi.h", "verilated_vpi.h")
# The same objects go into programs and into libraries.
_ANYWHERE = ["-fPIC", "-fno-semantic-interposition"]
# Most of a design's conditions are the enables of idle stages. A cycle runs more code than a CPU
# keeps decoded, so it pays to lay the bodies of those conditions out of the way.
_SELDOM_TRUE = "#define if(...) if (__builtin_expect(static_cast<bool>(__VA_ARGS__), 0))"
_DESIGN_HEADER = '#include "Vtop__pch.h"'
_BY_LIKELIHOOD = "-freorder-blocks-algorithm=stc"
_EXTENSIONS = {"avx2": "-mavx2", "bmi1": "-mbmi", "bmi2": "-mbmi2", "popcnt": "-mpopcnt"}
"""By Linux's names. Wide buses and CRCs run a tenth sooner with them."""
_SMALL_BYTES = 1 << 20
"""Less C++ than this is not worth a group of its own."""


@cache
def processor_flags() -> list[str]:
    """What is built with them runs only on a processor that has them too."""
    about = Path("/proc/cpuinfo")
    words = set(about.read_text("utf-8").split()) if about.exists() else set()
    return [flag for name, flag in _EXTENSIONS.items() if name in words]


class Build:
    """`folder` holds Verilator's output, and `own` the sources that go with it."""

    def __init__(
        self, tool: toolchain.Tool, folder: Path, own: Sequence[Path], gated: gating.Files
    ) -> None:
        self._tool, self._folder, self._own, self._gated = tool, folder, own, gated
        self._made = made = self._ask_make()
        flags = [flag for flag in made["CXXFLAGS"] + made["CPPFLAGS"] if flag != "-MMD"]
        # These say whether this design has waves, VPI, coverage or gating. One runtime serves all.
        self._features = [flag for flag in flags if flag.startswith("-DVM_")]
        self._compiler = [*made["CXX"], *_ANYWHERE, *processor_flags()]
        self._compiler += [flag for flag in flags if flag not in self._features]
        # A precompiled header serves only the very compiler that made it.
        self._run([*made["CXX"], "--version"], folder / "version.log")
        self._versions = tool.version, (folder / "version.log").read_text()
        self._is_gcc = "Free Software Foundation" in self._versions[1]

    def link(
        self, product: Path, level: str, search: Sequence[Path], report: Callable[[int, int], None]
    ) -> None:
        """`level` is FAST or QUICK, and `search` the folders of any further libraries."""
        made, objects = self._made, map(str, self._objects(level, report))
        libraries = [*(f"-L{folder}" for folder in search), *made["LDLIBS"]]
        command = [
            *made["CXX"],
            *made["LDFLAGS"],
            *objects,
            *libraries,
            "-o",
            str(product),
        ]
        self._run(command, self._folder / "link.log")

    def _objects(self, level: str, report: Callable[[int, int], None]) -> list[Path]:
        pool = ThreadPoolExecutor(toolchain.cores())
        try:
            header = pool.submit(self._header)
            runtime = self._made["VM_GLOBAL_FAST"] + self._made["VM_GLOBAL_SLOW"]
            jobs = [pool.submit(self._runtime, name) for name in runtime]
            for number, group in enumerate(self._groups(level)):
                jobs.append(pool.submit(self._compile, f"group{number}", header.result(), *group))
            for done, job in enumerate(as_completed(jobs), 1):
                job.result()
                report(done, len(jobs) + 1)  # The link is still to come.
            return [job.result() for job in jobs]
        finally:
            # After an error or Ctrl-C, no further compiler starts.
            pool.shutdown(cancel_futures=True)

    def _ask_make(self) -> dict[str, list[str]]:
        """The compiler, the flags and the lists of files, as this release of Verilator has them."""
        lines = "".join(f"$(info {name}=$({name}))" for name in _VARIABLES)
        log = self._folder / "make.log"
        # Its makefile refuses a CURDIR with a space, although all of its paths are plain.
        self._run(["make", "-s", "-f", "Vtop.mk", "CURDIR=.", f"--eval=ask:;{lines}", "ask"], log)
        answers = (line.partition("=") for line in log.read_text().splitlines())
        return {name: shlex.split(value) for name, _, value in answers if name in _VARIABLES}

    def _groups(self, level: str) -> Iterator[tuple[str, list[Path]]]:
        """A group for each core of the code that runs in every cycle, and one of the rest."""
        fast, slow = (
            [self._folder / f"{name}.cpp" for name in self._made[kind]]
            for kind in ("VM_FAST", "VM_SLOW")
        )
        fast += self._gated.control
        if _size(fast + slow) < _SMALL_BYTES:
            yield level, [*fast, *self._gated.datapath, *slow, *self._own]
            return
        if self._gated.datapath:
            yield from ((_HOT, group) for group in _share_out(self._gated.datapath, self._own))
        own = () if self._gated.datapath else self._own
        yield from ((level, group) for group in _share_out(fast, own))
        yield _RUNS_ONCE, slow

    def _compile(self, name: str, header: Path, level: str, files: list[Path]) -> Path:
        # On the command line, these would make the compiler refuse the precompiled header.
        lines = [f"#define {flag[2:].replace('=', ' ')}" for flag in self._features]
        logic = [file for file in files if _is_plain_logic(file)]
        rest = [file for file in files if file not in logic]
        lines += [_DESIGN_HEADER, _SELDOM_TRUE, *_includes(logic), "#undef if", *_includes(rest)]
        (self._folder / f"{name}.cpp").write_text("\n".join([*lines, ""]))
        # The header was precompiled with optimization, and serves only where that is on.
        first = [] if level == _RUNS_ONCE else ["-include", str(header)]
        options = [level, *[_BY_LIKELIHOOD] * self._is_gcc]
        command = [*self._compiler, *options, "-I..", *first, "-c", f"{name}.cpp"]
        self._run(command, self._folder / f"{name}.log")
        return self._folder / f"{name}.o"

    def _header(self) -> Path:
        def precompile(folder: Path) -> None:
            (folder / "runtime.h").write_text("".join(f'#include "{h}"\n' for h in _HEADERS))
            self._run([*self._compiler, FAST, "-xc++-header", "runtime.h"], folder / "compile.log")

        return self._shared(_HEADERS, precompile) / "runtime.h"

    def _runtime(self, name: str) -> Path:
        source = Path(*self._made["VERILATOR_ROOT"], "include", f"{name}.cpp")

        def compile_it(folder: Path) -> None:
            self._run([*self._compiler, FAST, "-c", source], folder / "compile.log")

        return self._shared(name, compile_it) / f"{name}.o"

    def _shared(self, what: object, build: Callable[[Path], None]) -> Path:
        return cached("runtime", digest(self._versions, self._compiler, what), build)

    def _run(self, command: Sequence[str | Path], log: Path) -> None:
        toolchain.run(command, log, self._tool.environment())


def _share_out(files: Sequence[Path], last: Sequence[Path]) -> list[list[Path]]:
    """Among the cores. `last` stays together."""
    groups: list[list[Path]] = [[] for _ in range(toolchain.cores())]
    for file in sorted(files, key=lambda file: -file.stat().st_size):
        min(groups, key=_size).append(file)
    min(groups, key=_size).extend(last)
    return [group for group in groups if group]


def _is_plain_logic(file: Path) -> bool:
    """It reads no further header, which `_SELDOM_TRUE` could break."""
    text = file.read_text("utf-8")
    return _DESIGN_HEADER in text and text.count("#include") == 1


def _includes(files: Sequence[Path]) -> list[str]:
    return [f'#include "{file.name}"' for file in files]


def _size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)
