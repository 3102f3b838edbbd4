"""Ends a run that has stopped getting anywhere, and says where its work is waiting."""

from collections.abc import Callable

from .kernel import US, Kernel, SimulationFault

_FINDINGS = 8


class NoProgress(SimulationFault):
    pass


def wait(
    kernel: Kernel, done: Callable[[], object], progress: Callable[[], int], patience: int
) -> None:
    """Runs until `done`, unless `progress` keeps one value for the whole of `patience`."""
    seen, since = progress(), kernel.now
    while not done():
        look = kernel.now + patience // 8
        kernel.run_until(lambda: kernel.now >= look or done())  # noqa: B023
        if progress() != seen:
            seen, since = progress(), kernel.now
        elif kernel.now - since >= patience and not done():
            kernel.note_failure(since)
            found = [finding for suspect in kernel.suspects for finding in suspect()]
            when = f"no progress for {patience // US} us, at {kernel.now // US} us"
            raise NoProgress("; ".join([when, *found[:_FINDINGS]]))
