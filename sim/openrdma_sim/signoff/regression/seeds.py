"""One seed from start to end, as a record that says how to run it again."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import join

from openrdma.abi.config import NicConfig
from openrdma.verbs import CapacityError
from openrdma_flow.shortage import is_out_of_memory
from openrdma_flow.toolchain import ToolError

from ...cluster.errors import FAULTS
from ...cluster.recording import Recording
from ...scenario import InputError, nic_settings
from ...world.kernel import US
from .constraints import Plan, build_of
from .hardships import plan_of
from .trial import Tally, Trial, cluster_for

SHORT_US = 40
_WAVES_BEFORE_US = 30


@dataclass(frozen=True)
class Job:
    seed: int
    us: float = SHORT_US
    lockstep: bool = True
    backend: str = "native"
    sets: tuple[str, ...] = ()
    """`nic.*` keys of a build to use in place of the one that the seed picks."""

    @property
    def config(self) -> NicConfig:
        if any(setting.partition("=")[0].strip() == "nic.clock_mhz" for setting in self.sets):
            raise InputError("--set nic.clock_mhz: the seed picks the clock")
        return nic_settings(self.sets)[0] if self.sets else build_of(self.seed)

    def plan(self) -> Plan:
        return plan_of(self.seed, self.us, self.config)

    def command(self, failed_at: int) -> str:
        words = ["openrdma", "verify", "seed", str(self.seed), "--us", str(self.us)]
        words += [word for setting in self.sets for word in ("--set", setting)]
        words += ["--backend", self.backend] * (self.backend != "native")
        if self.backend != "model":
            words += ["--no-lockstep"] * (not self.lockstep)
            start = failed_at // US - _WAVES_BEFORE_US
            words += ["--window", f"{start}:"] if start > 0 else ["--waves"]
        return join(words)


@dataclass
class Outcome:
    job: Job
    """Without `lockstep` on the model back end."""
    tally: Tally = field(default_factory=Tally)
    error: str | None = None
    failed_at: int = 0
    """From the end of setting up."""
    cpu_s: float = 0

    @property
    def failure(self) -> str:
        again = self.job.command(self.failed_at)
        return f"seed {self.job.seed}: {self.error}\nTo see it again: {again}"


def run(
    job: Job, waves: Path | None = None, window_us: tuple[float, float] | None = None
) -> Outcome:
    began = time.process_time()
    job = replace(job, lockstep=job.lockstep and job.backend != "model")
    outcome = _attempt(job, waves, window_us)
    outcome.cpu_s = round(time.process_time() - began, 2)
    return outcome


def _attempt(job: Job, waves: Path | None, window_us: tuple[float, float] | None) -> Outcome:
    plan, trial = job.plan(), None
    try:
        recording = Recording(waves, window_us) if waves else None
        with cluster_for(plan, job.backend, lockstep=job.lockstep, waves=recording) as cluster:
            trial = Trial(cluster, plan)
            return Outcome(job, trial.run())
    except Exception as error:
        # A driver that waits in vain raises an OSError too, but that is a hang of the NIC.
        of_the_machine = isinstance(error, ToolError | OSError) or is_out_of_memory(error)
        if of_the_machine and not isinstance(error, FAULTS):
            raise
        if job.sets and isinstance(error, CapacityError):
            raise InputError(f"--set nic.{error.setting}: {error}") from None
        # A crash of the driver or of a checker is as much a finding as a broken promise.
        when = trial.failed_at if trial else 0
        return Outcome(job, error=f"{type(error).__name__}: {error}", failed_at=when)
