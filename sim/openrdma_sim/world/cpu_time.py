"""The time that recovery's work takes on a simulated CPU."""

from dataclasses import dataclass

from openrdma.recovery.loop import Loop

from .kernel import NS, Kernel


@dataclass(slots=True)
class Work:
    """What a recovery loop has done, or what one of each costs."""

    visit: float
    """Running a QP: reading its progress, and deciding."""
    event: float
    swept: float
    """A progress record that is checked for new packets."""

    @classmethod
    def of(cls, loop: Loop) -> "Work":
        return cls(loop.visits, loop.reports, loop.swept)

    def since(self, earlier: "Work") -> "Work":
        return Work(
            self.visit - earlier.visit, self.event - earlier.event, self.swept - earlier.swept
        )


@dataclass(frozen=True)
class Costs:
    """In nanoseconds."""

    turn: float
    work: Work
    write: float
    """A register write. The core waits for each, because the card's registers are not cached."""

    def of_work(self, work: Work) -> float:
        cost = self.work
        return work.visit * cost.visit + work.event * cost.event + work.swept * cost.swept


COSTS = {
    # `openrdma bench recovery` timed all but the write, which needs a card and is an estimate.
    "measured": Costs(turn=100, work=Work(visit=250, event=600, swept=1), write=100),
    "ideal": Costs(turn=0, work=Work(0, 0, 0), write=0),
}
"""By the value of `host.cpu`. A table, so that no run depends on the machine that it is on."""


class CpuTime:
    """One core does one thing at a time, so work that comes faster than it is done piles up."""

    def __init__(self, kernel: Kernel, costs: Costs) -> None:
        self.free_at = 0
        """When it will have done all the work so far."""
        self._spent = 0
        self._kernel = kernel
        self._costs = costs
        self._loop: Loop | None = None
        self._paid = Work(0, 0, 0)

    @property
    def busy(self) -> int:
        """How long it has worked until now."""
        return self._spent - max(0, self.free_at - self._kernel.now)

    def turn(self, loop: Loop) -> "CpuTime":
        """Begins one, which a `with` block then ends."""
        self.free_at = max(self.free_at, self._kernel.now)
        self._loop = loop
        self._paid = Work.of(loop)
        self._spend(self._costs.turn)
        return self

    def __enter__(self) -> None:
        """`contextmanager` would cost as much as a short turn."""

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        assert self._loop
        self._pay_for_work(self._loop)
        self._loop = None

    def write(self) -> int:
        """When a register write leaves the core. Outside a turn it is setting up, which is free."""
        if self._loop is None:
            return self._kernel.now
        self._pay_for_work(self._loop)
        self._spend(self._costs.write)
        return self.free_at

    def _pay_for_work(self, loop: Loop) -> None:
        done = Work.of(loop)
        self._spend(self._costs.of_work(done.since(self._paid)))
        self._paid = done

    def _spend(self, ns: float) -> None:
        self.free_at += round(ns * NS)
        self._spent += round(ns * NS)
