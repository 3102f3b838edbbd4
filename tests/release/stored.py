"""Runs the installed tree on the files in a release's `stored` folder."""

import functools
import json
import tempfile
from pathlib import Path

from typer.testing import CliRunner


def openrdma(*words):
    """What the command prints. It must succeed."""
    from openrdma_sim.cli import app

    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, f"openrdma {' '.join(map(str, words))}:\n{result.output}"
    return result.stdout


@functools.cache
def simulated(release):
    return _files_left_by("sim", release / "stored" / "scenario.toml")


@functools.cache
def replayed(release):
    folder = release / "stored"
    return _files_left_by("replay", folder / "writes.pcap", "--setup", folder / "setup.toml")


@functools.cache
def followed(release):
    return json.loads(openrdma("follow", release / "stored" / "run", "--flow=0", "--json"))


def _files_left_by(*words):
    with tempfile.TemporaryDirectory() as out:
        openrdma(*words, "--backend=model", "--out", out)
        return {file.name: file.read_bytes() for file in Path(out).iterdir() if file.is_file()}
