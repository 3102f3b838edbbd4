"""A pytest plugin that runs the collected tests on mutants, each run in a forked process."""

import inspect
import multiprocessing
import os
import resource
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from openrdma_flow.cache import digest
from openrdma_sim.signoff.mutation.build import variable
from openrdma_sim.signoff.mutation.record import title
from openrdma_sim.signoff.mutation.search import BrokenTest, Outcome, Result, search

_FIRST = ("test_smoke", "test_responder", "test_requester", "test_corners")
"""These run for a short simulated time whatever the NIC does, so a hang costs little there."""


def _rank(item):
    """Then come the benches of single blocks, and last the long runs."""
    stem = item.path.stem
    return _FIRST.index(stem) if stem in _FIRST else len(_FIRST) + (not _is_bench(item))


def _is_bench(item):
    return "run_bench" in item.fixturenames


def run_alone(item, cpu_seconds, names):
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        os.environ.update({variable(name): "1" for name in names})
        item.config.option.tbstyle = "line"
        failures = [report for report in runtestprotocol(item, log=False) if report.failed]
        message = failures[0].longreprtext.strip()[-300:] if failures else ""
        outcome = Outcome(Result.FAILED if failures else Result.PASSED, message)
        # A simulator that the test started has the same limit, and its end fails the test.
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        if not failures or used.ru_utime + used.ru_stime < cpu_seconds - 1:
            sender.send(outcome)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    if receiver.poll():
        return receiver.recv()
    return Outcome(Result.UNFINISHED, f"it crashed, or took over {cpu_seconds} CPU-seconds")


class Campaign:
    """`passes` is a folder that remembers which mutants each test has let through."""

    def __init__(self, record, passes, cpu_seconds, say):
        self._record, self._passes = record, passes
        self._cpu_seconds, self._say = cpu_seconds, say
        self.broken = []

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise pytest.UsageError("some tests could not be collected")
        hints = self._record.hints
        kills = Counter(hints.values())
        items = sorted(session.items, key=lambda item: (_rank(item), -kills[item.nodeid]))
        for item in items:
            for name in self._record.alive:
                if hints.get(name) == item.nodeid:
                    self._try(item, [name])
        for item in items:
            self._try(item, self._record.alive)
        return True

    def _try(self, item, names):
        source = inspect.getsource(item.module if _is_bench(item) else item.obj)
        note = Path(self._passes, digest(item.nodeid, source))
        passed = note.read_text().split() if note.exists() else []
        names = [name for name in names if name not in passed]
        if not names or item.nodeid in self.broken:
            return
        started = time.monotonic()
        try:
            for name, outcome in search(names, partial(run_alone, item, self._cpu_seconds)):
                if outcome.result == Result.FAILED:
                    self._record.catch(name, item.nodeid)
                else:
                    with note.open("a") as file:
                        print(name, file=file)
                if outcome.result != Result.PASSED:
                    mutant = title(name, self._record.mutants[name])
                    last_line = outcome.message.rpartition("\n")[2]
                    self._say(f"  {outcome.result.value} with {mutant}\n    {last_line}")
        except BrokenTest as error:
            self.broken.append(item.nodeid)
            self._say(f"  does not pass with every mutant off: {error}")
        left = len(self._record.alive)
        self._say(f"{item.nodeid}: {time.monotonic() - started:.1f} s, {left} mutants left")
