"""All that decides the result of a check: files of the repository, and versions of tools."""

import importlib.metadata
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from openrdma_flow import toolchain
from openrdma_flow.cache import digest
from openrdma_flow.inputs import InputError

_GENERATED = (".", "__pycache__", "_loop_", "_binaries_")
_PROGRAMS: dict[str, Callable[[], str]] = {
    "python": lambda: f"{sys.version_info.major}.{sys.version_info.minor}",
    "verilator": lambda: toolchain.verilator().version,
    "yosys": lambda: toolchain.yosys().version,
}


@dataclass(frozen=True)
class Inputs:
    """Paths are of files or whole folders, from the repository's root."""

    paths: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    """What lies within `paths` and decides nothing."""
    tools: tuple[str, ...] = ()
    """Python distributions, or `python`, `verilator` and `yosys`."""

    def __or__(self, other: "Inputs") -> "Inputs":
        return Inputs(
            self.paths + other.paths, self.without + other.without, self.tools + other.tools
        )

    def files(self, root: Path) -> list[Path]:
        """From the root. A path that was named keeps its files, whatever folder is left out."""
        found = set()
        for path in map(Path, self.paths):
            if not (root / path).exists():
                raise InputError(f"{path} is an input of a check, and does not exist")
            left_out = [it for it in map(Path, self.without) if path in it.parents]
            for file in (root / path, *(root / path).rglob("*")):
                name = file.relative_to(root)
                generated = any(part.startswith(_GENERATED) for part in name.parts)
                if file.is_file() and not generated and not any(map(name.is_relative_to, left_out)):
                    found.add(name)
        return sorted(found)

    def versions(self) -> dict[str, str]:
        return {
            tool: _PROGRAMS[tool]() if tool in _PROGRAMS else importlib.metadata.version(tool)
            for tool in sorted(self.tools)
        }

    def digest(self, root: Path) -> str:
        """The same in every copy of the repository."""
        files = self.files(root)
        names = [file.as_posix() for file in files]
        return digest(names, self.versions(), files=[root / file for file in files])
