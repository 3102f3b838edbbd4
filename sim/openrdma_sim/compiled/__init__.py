"""The modules that every packet passes through, compiled by mypyc from their Python source.

The commands use them. A program that imports the packages gets plain Python unless it asks,
because a compiled class cannot be patched or extended, and takes only its annotated types.
"""

import hashlib
import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

import openrdma

VARIABLE = "OPENRDMA_COMPILED"
"""1 asks for the compiled modules. 0 keeps a command from asking, and an install from compiling."""

HERE = Path(__file__).parent
PACKAGE = HERE.parent
GROUP = "openrdma_compiled"
LIBRARY = f"{GROUP}__mypyc"
"""It has all the code. Each module's own binary only leads to it."""

_FILES = {
    "": "wire",
    "backends": "batch messages",
    "checks/checkers": "monitor placement portable recovery sources submission tables",
    "checks/lockstep": "work",
    "cluster": "node",
    "compiled": "twins",
    "model": """codec commit context doorbell envelope fields framer headers node nscc parser
        qp registers requester responder sack scoreboard segmenter serial sprayer tables translation
        window work""",
    "model/timed": """arbiter dma egress ingress mac nic publisher receiver replies reporter sender
        timing""",
    "scenario": "counts flags measures",
    "views/capture": "appender writer",
    "views/report": "links recorder trace",
    "workloads": "flag_times rank warp",
    "world": "bus clock clos cpu cpu_time fabric faults frames gpu kernel memory pcie switch",
}
SOURCES = [Path(folder, f"{name}.py") for folder in _FILES for name in _FILES[folder].split()]
"""Within `PACKAGE`. A class can be extended only from these."""
MODULES = [".".join([PACKAGE.name, *source.with_suffix("").parts]) for source in SOURCES]


def folder() -> Path:
    """Its name holds a digest of the sources, so binaries of other sources are never found."""
    abi = Path(*openrdma.__path__, "abi").glob("*.py")
    digest = hashlib.sha256()
    for path in *(PACKAGE / it for it in SOURCES), *sorted(HERE.glob("*.py")), *sorted(abi):
        digest.update(path.read_bytes())
    return HERE / f"_binaries_{digest.hexdigest()[:12]}"


def binary(root: Path, module: str) -> Path:
    return root / f"{module.replace('.', '/')}{EXTENSION_SUFFIXES[0]}"


def use_if_asked() -> None:
    """The package calls this as it loads, since compiled and plain modules do not mix."""
    if os.environ.get(VARIABLE) == "1" and binary(root := folder(), LIBRARY).exists():
        sys.meta_path.insert(0, _Finder(root))


def in_use() -> bool:
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


class _Finder(MetaPathFinder):
    def __init__(self, root: Path) -> None:
        self._root, self._names = root, {LIBRARY, *MODULES}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        return spec_from_file_location(name, binary(self._root, name))
