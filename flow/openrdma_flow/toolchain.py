"""Finds Verilator and Yosys, and installs them from conda-forge when they are missing."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import shortage
from .aliases import plain
from .cache import cache_root, cached, digest
from .files import naming
from .progress import console, step

_LOG_TAIL = 30


class ToolError(Exception):
    """An outside program is missing or has failed."""


@dataclass(frozen=True)
class Tool:
    program: Path
    version: str
    prefix: Path | None = None
    """The environment that holds it and its compiler, if it is our own install."""

    def environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        if self.prefix:
            environment["PATH"] = f"{self.prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
            # Verilator's launcher would find these by its real path, and leave that unquoted.
            environment["VERILATOR_ROOT"] = str(self.prefix / "share" / "verilator")
            environment["VERILATOR_BIN"] = str(self.prefix / "bin" / "verilator_bin")
        return environment


@cache
def verilator() -> Tool:
    # cocotb does not compile against anything older.
    return find("verilator", "5.036", ["verilator=5.052", "lz4-c", "zlib"])


@cache
def yosys() -> Tool:
    # Area and depth change from one release to the next, so recorded figures need this one.
    return find("yosys", "0.69", ["yosys=0.69"], exact=True)


def find(name: str, needed: str, packages: list[str], *, exact: bool = False) -> Tool:
    """The program on PATH if its version will do, and otherwise a private copy."""
    program = shutil.which(name)
    version = _version(Path(program)) if program else None
    if program and version and (version == needed if exact else _order(version) >= _order(needed)):
        return Tool(Path(program), version)

    def install(prefix: Path) -> None:
        found = f"{name} {version} is on PATH" if version else f"There is no {name} on PATH"
        wanted = needed if exact else f"{needed} or later"
        console.print(f"{found}, and OpenRDMA needs {wanted}. Installing one, once, in {prefix}")
        with step(f"Installing {name} from conda-forge"):
            _install(packages, plain(prefix))

    # An installation holds the path under which it was made, so one under a link is another.
    linked = [] if plain(cache_root()) == cache_root() else [str(plain(cache_root()))]
    prefix = plain(cached("tools", f"{name}-{digest(packages, *linked)}", install, _has_its_files))
    return Tool(prefix / "bin" / name, packages[0].partition("=")[2], prefix)


def _has_its_files(prefix: Path) -> bool:
    """By the sizes in conda's own records."""
    try:
        records = [json.loads(file.read_bytes()) for file in prefix.glob("conda-meta/*.json")]
        return bool(records) and all(
            (prefix / file["_path"]).stat().st_size == file["size_in_bytes"]
            for record in records
            for file in record["paths_data"]["paths"]
            if file["path_type"] == "hardlink" and not file["_path"].endswith(".pyc")
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _version(program: Path) -> str | None:
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return None
    match = re.search(r"\d+\.\d+", answer)
    return match[0] if match else None


def _order(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _install(packages: list[str], prefix: Path) -> None:
    import rattler

    # Installed files are hard links to these, so downloads that were kept would share any damage.
    downloads = prefix / "downloads"

    async def solve_and_install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except MemoryError:
        raise
    except Exception as error:
        shortage.check_memory("the installer", 1, str(error))
        shortage.check_disk("the installer", 1, str(error), prefix)
        shortage.require_room(prefix)
        raise ToolError(
            f"could not install {packages[0]} from conda-forge: {error}\n"
            "Check the network, or install it yourself and put it on PATH."
        ) from error
    shutil.rmtree(downloads, ignore_errors=True)


def run(
    command: Sequence[str | Path],
    log: Path,
    environment: Mapping[str, str],
    on_line: Callable[[str], None] = lambda line: None,
) -> None:
    """Runs a program in the folder of its log. A failure raises with the end of that log."""
    name = Path(command[0]).name
    try:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"cannot run {name}: {error.strerror}") from error
    with process, naming(log), log.open("w", encoding="utf-8") as file:
        assert process.stdout
        for line in process.stdout:
            file.write(line)
            on_line(line)
    shortage.require_room(log.parent)
    if process.returncode:
        output = log.read_text("utf-8")
        shortage.check_memory(name, process.returncode, output)
        shortage.check_disk(name, process.returncode, output, log.parent)
        raise ToolError(f"{name} failed; the end of {log}:\n{log_tail(log)}")


def log_tail(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    return "\n".join(line[:300] for line in lines[-_LOG_TAIL:])


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
