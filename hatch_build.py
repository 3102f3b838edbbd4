"""Compiles the recovery loop and the simulator's core, if there is a C compiler."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from Cython.Build import cythonize
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import CCompilerError, ExecError, PlatformError

sys.path.insert(0, str(Path(__file__).parent / "host"))
sys.path.insert(0, str(Path(__file__).parent / "flow"))
sys.path.insert(0, str(Path(__file__).parent / "sim"))
from openrdma.realtime import binary, translate
from openrdma_sim import compiled

_FLAGS = ["-O2", "-g0", "-fwrapv"]


class Compile(BuildHookInterface):
    """Binaries are left beside their sources, where an editable install finds them too."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        paths = self._loop() + self._simulator()
        build_data["artifacts"] += [path.relative_to(self.root).as_posix() for path in paths]
        if paths:
            build_data.update(pure_python=False, infer_tag=True)

    def _loop(self) -> list[Path]:
        name, folder = binary.module_name(), binary.PACKAGE / "realtime"
        stem = name.rpartition(".")[2]
        path = folder / f"{stem}{sysconfig.get_config_var('EXT_SUFFIX')}"
        for old in folder.glob("_loop_*"):
            if not old.name.startswith(stem):
                old.unlink()
        try:
            if not path.exists():
                path.write_bytes(_compile(name))
        except (CCompilerError, ExecError, PlatformError) as error:
            self.app.display_warning(f"The recovery loop will be interpreted: {error}")
            return []
        return [path]

    def _simulator(self) -> list[Path]:
        folder = compiled.folder()
        for old in set(compiled.HERE.glob("_binaries_*")) - {folder}:
            shutil.rmtree(old)
        paths = [compiled.binary(folder, name) for name in (compiled.LIBRARY, *compiled.MODULES)]
        if os.environ.get(compiled.VARIABLE) == "0":
            return []
        if not paths[0].exists():
            command = [sys.executable, "-m", f"{compiled.__name__}.build"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            if subprocess.run(command, env=environment).returncode:
                self.app.display_warning("The simulator will be interpreted, and slower.")
                return []
        return paths


def _compile(name: str) -> bytes:
    with TemporaryDirectory() as folder:
        source = Path(folder, "loop.pyx")
        source.write_text(translate.cython_source(), "utf-8")
        modules = cythonize(Extension(name, [str(source)], extra_compile_args=_FLAGS), quiet=True)
        build = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
        build.build_lib = build.build_temp = folder
        build.ensure_finalized()
        build.run()
        return Path(build.get_ext_fullpath(name)).read_bytes()
