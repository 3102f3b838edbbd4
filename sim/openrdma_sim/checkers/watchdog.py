"""Ends a run that has stopped getting anywhere."""

from collections.abc import Callable

from ..world.kernel import US, Kernel, SimulationFault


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
            raise NoProgress(f"no progress for {patience // US} us, at {kernel.now // US} us")
