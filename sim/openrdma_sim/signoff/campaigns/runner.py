"""Runs a part of the sign-off, unless it has passed with the same inputs."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from filelock import FileLock, Timeout

from openrdma_flow.cache import digest

from . import record
from .inputs import Inputs

RECORD = "signoff.json"
_WORK = "build/signoff"


@dataclass(frozen=True)
class Part:
    name: str
    summary: str
    commands: Sequence[str]
    """Each runs in the repository's root, and must exit 0.

    `{work}` is a folder that lasts as long as the inputs stay the same: keep there what a stopped
    run goes on from.
    """
    inputs: Inputs
    afresh: str = ""
    """The flag that makes the commands forget progress that they keep outside `{work}`."""


class State(StrEnum):
    NOT_RUN = "not run"
    PASSED = "passed"
    FAILED = "failed"
    OUTDATED = "outdated"
    """Its last result is of other inputs."""


class Runner:
    def __init__(self, root: Path, say: Callable[[str], None]) -> None:
        self._root, self._say = root, say

    def state(self, part: Part) -> State:
        entry, inputs = record.read(self._root / RECORD).get(part.name), self._digest(part)
        if entry is None:
            return State.NOT_RUN
        return State(entry.result) if entry.inputs == inputs else State.OUTDATED

    def run(self, part: Part, force: bool) -> State:
        """Different parts may run in several processes at once. Runs of one part take turns."""
        lock = self._lock(part.name)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self._say(f"{part.name}: waiting for another run of it to end")
            lock.acquire()
        try:
            if self.state(part) == State.PASSED and not force:
                self._say(f"{part.name}: skipped, as it has passed with these inputs")
                return State.PASSED
            return self._run(part, force)
        finally:
            lock.release()

    def _run(self, part: Part, force: bool) -> State:
        inputs = self._digest(part)
        work = Path(_WORK, f"{part.name}-{inputs}")
        if force and (self._root / work).exists():
            shutil.rmtree(self._root / work)
        (self._root / work).mkdir(exist_ok=True)
        flag = part.afresh if force else ""
        commands = [f"{it.replace('{work}', work.as_posix())} {flag}" for it in part.commands]
        passed = [self._succeeds(part, command.strip()) for command in commands]
        if self._digest(part) != inputs:
            self._say(f"{part.name}: its inputs changed while it ran, so no result is recorded")
            shutil.rmtree(self._root / work)
            return State.OUTDATED
        entry = record.Entry(
            result="passed" if all(passed) else "failed",
            inputs=inputs,
            tools=part.inputs.versions(),
        )
        with self._lock(RECORD):
            record.write(self._root / RECORD, part.name, entry)
        return State(entry.result)

    def _succeeds(self, part: Part, command: str) -> bool:
        self._say(f"{part.name}: {command}")
        # These options could leave tests out, unseen by the record.
        environment = {key: value for key, value in os.environ.items() if key != "PYTEST_ADDOPTS"}
        try:
            done = subprocess.run(shlex.split(command), cwd=self._root, env=environment)
        except OSError as error:
            self._say(f"{part.name}: cannot run {error.filename}: {error.strerror}")
            return False
        if done.returncode:
            self._say(f"{part.name}: that ended with status {done.returncode}")
        return done.returncode == 0

    def _digest(self, part: Part) -> str:
        return digest(list(part.commands), part.inputs.digest(self._root))

    def _lock(self, name: str) -> FileLock:
        (self._root / _WORK).mkdir(parents=True, exist_ok=True)
        return FileLock(self._root / _WORK / f"{name}.lock")
