"""Simulated time, in picoseconds, shared by the world and the NICs."""

from collections.abc import Callable

from ..agenda import Agenda
from ..ports import Backend
from .errors import SimulationFault

NS = 1000
US = 1000 * NS


class Kernel(Agenda):
    """The world's events, and the back ends that it steps.

    `step` must be no longer than the least time in which a NIC's output can have an effect.
    """

    def __init__(self, step: int) -> None:
        super().__init__()
        self.step = step
        self.failed_at: int | None = None
        """Where in the waves to look for the first fault."""
        self.backends: list[Backend] = []
        self.suspects: list[Callable[[], list[str]]] = []
        """When the run hangs, each says what its part of the world is waiting for."""
        self._fault: SimulationFault | None = None
        self._stepping = False

    def every(self, period: int, action: Callable[[], object]) -> None:
        def tick() -> None:
            action()
            self.at(self.now + period, tick)

        self.at(self.now + period, tick)

    def fail(self, fault: SimulationFault) -> None:
        """Raises the first fault when this step ends, so that none unwinds through a back end."""
        self._fault = self._fault or fault
        self.note_failure(self.now)

    def note_failure(self, time: int) -> None:
        if self.failed_at is None:
            self.failed_at = time

    def run_to(self, time: int) -> None:
        while self.now < time:
            self._step(min(self.now + self.step, time))

    def run_until(self, done: Callable[[], object]) -> None:
        while not done():
            self._step(self.now + self.step)

    def _step(self, until: int) -> None:
        if self._stepping:
            raise RuntimeError("an event, hook or GPU thread made a call that waits")
        self._stepping = True
        try:
            self.run(until)
            for backend in self.backends:
                backend.advance(until)
        except Exception as error:
            # A back end knows when within the step it found its fault.
            self.note_failure(getattr(error, "time", self.now))
            raise
        finally:
            self._stepping = False
        if self._fault:
            fault, self._fault = self._fault, None
            raise fault
