"""Compiles the modules. It needs mypy, setuptools and a C compiler, as an install has them.

Run it as a program: mypyc works in the current folder, and exits at an error.
"""

import os
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from mypyc.build import mypycify
from setuptools import Distribution

import openrdma
import openrdma_flow

from . import GROUP, HERE, LIBRARY, MODULES, PACKAGE, SOURCES, binary, folder
from .prepare import prepare

# Other packages' types are left out, so the result does not depend on what is installed.
_MYPY = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
# A newer compiler's warning must not fail the build, and looking for one takes a minute.
_C_FLAGS = ["-w", "-fno-plt"]


def build(out: Path) -> None:
    with TemporaryDirectory() as work, chdir(work):
        modules = mypycify([*_MYPY, *_stage()], opt_level="2", debug_level="0", group_name=GROUP)
        for module in modules:
            module.extra_compile_args = [*module.extra_compile_args, *_C_FLAGS]
        compiler = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
        compiler.build_lib, compiler.parallel = "binaries", os.cpu_count()
        compiler.ensure_finalized()
        compiler.run()
        # The library goes last, and whole, since it shows that the rest is there.
        for name in *MODULES, LIBRARY:
            target = binary(out, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.move(binary(Path("binaries"), name), f"{target}.new")).replace(target)


def _stage() -> list[str]:
    """Copies the packages here, and prepares the files that are to be compiled."""
    for package in Path(*openrdma.__path__), Path(*openrdma_flow.__path__), PACKAGE:
        shutil.copytree(package, package.name, ignore=shutil.ignore_patterns("*.so"))
    files = [PACKAGE.name / source for source in SOURCES]
    for file in files:
        if file.parent.name != HERE.name:
            file.write_text(prepare(file.read_text("utf-8")), "utf-8")
    return list(map(str, files))


if __name__ == "__main__":
    build(folder())
