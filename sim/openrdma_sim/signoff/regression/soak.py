"""Many long seeds. Each leaves a line in a log, so a soak can be stopped and resumed."""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from openrdma.abi.config import NicConfig
from openrdma_flow import files, verilate
from openrdma_flow.cache import digest
from openrdma_flow.claims import claim_log
from openrdma_flow.design import Design
from openrdma_flow.inputs import InputError
from openrdma_flow.toolchain import ToolError
from openrdma_flow.workers import run_jobs

from .points import ALL_POINTS
from .seeds import Job, Outcome, run

Line = dict[str, Any]
_TOTALS = ("packets", "bytes", "flags", "cycles", "cpu_s")
_KEYS = {"seed", "ok", "us", "rtl", "lockstep", "points", *_TOTALS}


@dataclass(frozen=True)
class Goal:
    packets: int = 10_000_000
    seeds: int = 200


class Soak:
    """`first` is the first seed's job. Lines of another RTL stay in the log, and do not count."""

    def __init__(self, log: Path, first: Job, lockstep_every: int, goal: Goal) -> None:
        self._log, self._every, self._goal = log, lockstep_every, goal
        self._first = first
        self._rtl = cache(self._rtl_of)
        self._load()

    def _load(self) -> None:
        self.lines: dict[int, Line] = {}
        self.stale = 0
        for line in _read(self._log):
            if line["rtl"] == self._rtl(self._job(line["seed"]).config):
                self.lines[line["seed"]] = line
            else:
                self.stale += 1

    @property
    def passed(self) -> list[Line]:
        return [line for line in self.lines.values() if line["ok"]]

    @property
    def is_complete(self) -> bool:
        passed = self.passed
        packets = sum(line["packets"] for line in passed)
        return len(passed) >= self._goal.seeds and packets >= self._goal.packets

    def outcomes(
        self, processes: int, minutes: float | None, scheduler: str | None = None
    ) -> Iterator[Outcome]:
        """Seeds that failed before are run again. No seed starts after a failure, or too late.

        A soak with no time or nothing left to do only reads the log, which another may be writing.
        """
        if minutes == 0 or (self.is_complete and len(self.passed) == len(self.lines)):
            return
        with claim_log(self._log):
            self._load()
            yield from self._run(processes, minutes, scheduler)

    def _run(
        self, processes: int, minutes: float | None, scheduler: str | None
    ) -> Iterator[Outcome]:
        deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
        broken: list[Exception] = []
        failed = False
        jobs = takewhile(
            lambda _: not (failed or broken) and time.monotonic() < deadline, self._jobs()
        )
        for job, outcome in run_jobs(run, jobs, processes, scheduler):
            # The machine's failure is not the seed's. The other seeds still end and count.
            if isinstance(outcome, ToolError):
                broken.append(ToolError(f"seed {job.seed}: {outcome}"))
            elif isinstance(outcome, Exception):
                broken.append(outcome)
            else:
                self._record(outcome)
                failed |= outcome.error is not None
                yield outcome
        if broken:
            raise broken[0]

    def _jobs(self) -> Iterator[Job]:
        """The seeds that failed before, and then new ones until the goal is reached."""
        logged = set(self.lines)
        yield from [self._job_as_it_failed(seed) for seed in logged if not self.lines[seed]["ok"]]
        new = (self._job(seed) for seed in count(self._first.seed) if seed not in logged)
        yield from takewhile(lambda _: not self.is_complete, new)

    def summary(self) -> Line:
        passed = self.passed
        locked = [line for line in passed if line["lockstep"]]
        hit = {point for line in passed for point in line["points"]}
        return {
            "seeds": len(passed),
            **{key: round(sum(line[key] for line in passed)) for key in _TOTALS},
            "lockstep_seeds": len(locked),
            "lockstep_packets": sum(line["packets"] for line in locked),
            "missed_points": [point for point in ALL_POINTS if point not in hit],
            "failures": [line["failure"] for line in self.lines.values() if not line["ok"]],
        }

    def _job(self, seed: int) -> Job:
        return replace(self._first, seed=seed, lockstep=seed % self._every == 0)

    def _job_as_it_failed(self, seed: int) -> Job:
        line = self.lines[seed]
        return replace(self._first, seed=seed, us=line["us"], lockstep=line["lockstep"])

    def _rtl_of(self, config: NicConfig) -> str:
        if self._first.backend == "model":
            return "model"
        # Only what is simulated counts, so a new comment does not void a soak.
        return digest(verilate.scrambled(Design(config).verilog()).split())

    def _record(self, outcome: Outcome) -> None:
        job, tally = outcome.job, asdict(outcome.tally)
        line: Line = {"seed": job.seed, "ok": outcome.error is None, "us": job.us}
        line |= {"lockstep": job.lockstep, "rtl": self._rtl(job.config), "cpu_s": outcome.cpu_s}
        line |= tally | {"points": sorted(tally["points"])}
        if outcome.error:
            line["failure"] = outcome.failure
        self.lines[job.seed] = line
        files.append(self._log, f"{json.dumps(line)}\n".encode())


def _read(log: Path) -> Iterator[Line]:
    if not log.exists():
        return
    for number, text in enumerate(log.read_text(errors="replace").splitlines(), 1):
        try:
            line = json.loads(text)
        except ValueError:
            line = None
        if not isinstance(line, dict) or not line.keys() >= _KEYS:
            raise InputError(f"{log}: line {number} is not the result of a seed; remove it")
        yield line
