"""Opens a layout in GTKWave."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from openrdma_flow import toolchain
from openrdma_flow.toolchain import ToolError


def show(save_file: Path) -> None:
    """Returns when its window is closed. Installs GTKWave if there is none."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        raise ToolError(
            f"there is no display. Copy {save_file.parent} to a desktop, and run "
            f"`gtkwave {save_file.name}` in it"
        )
    program = shutil.which("gtkwave") or toolchain.find("gtkwave", "3.3", ["gtkwave=3.3"]).program
    # Its many messages matter only if it fails.
    done = subprocess.run([program, save_file.resolve()], capture_output=True, text=True)
    if done.returncode:
        last = "".join(done.stderr.strip().splitlines()[-1:])
        raise ToolError(f"gtkwave ended with status {done.returncode}: {last}")
