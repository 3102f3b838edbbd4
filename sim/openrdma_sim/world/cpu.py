"""The host CPU: the driver's `Device`, and the loop that polls the driver."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

from openrdma.driver.device import DmaBuffer

from . import watchdog
from .bus import Bus
from .clock import DriverClock
from .cpu_time import COSTS, Costs, CpuTime
from .faults import NEVER, Outage
from .kernel import NS, US, Kernel, SimulationFault
from .memory import Buffer, Memory

_POLL_GAP = 500 * NS
"""Reports that land this soon after a turn of the driver wait for the next."""


class RegisterError(SimulationFault):
    """The control port answered an access with an error."""


_Answers = list[tuple[int, int, bool]]
"""Empty until a read's time, value and error have come."""


def _note_answer(answers: _Answers, time: int, value: int, error: bool) -> None:
    answers.append((time, value, error))


class SimDevice:
    """A call that waits runs the whole simulation meanwhile.

    A NIC hangs if it spends more than `access_cycles` on one register access.
    """

    def __init__(
        self,
        kernel: Kernel,
        bus: Bus,
        memory: Memory,
        clock_mhz: float,
        access_cycles: int,
        costs: Costs = COSTS["ideal"],
    ) -> None:
        self.clock_mhz = clock_mhz
        self.clock = DriverClock(kernel)
        self.cpu_time = CpuTime(kernel, costs)
        self.buffers: list[Buffer] = []
        self.delay = 0
        """How much later than now the CPU issues its stores."""
        self.waiting = False
        self.used: Callable[[], None] = lambda: None
        self._kernel = kernel
        self._bus = bus
        self._memory = memory
        self._asked: dict[int, _Answers] = {}
        self._last_ring = 0
        self._access_time = round(access_cycles * US / clock_mhz)

    def read_ahead(self, offsets: Iterable[int]) -> None:
        """Issues reads without waiting. `read_register` then takes their answers."""
        for offset in offsets:
            answers = self._asked[offset] = []
            self._bus.register(self._kernel.now, offset, None, partial(_note_answer, answers))

    def read_register(self, offset: int) -> int:
        if offset not in self._asked:
            self.read_ahead([offset])
        kernel, bus, answers = self._kernel, self._bus, self._asked.pop(offset)
        patience = max(0, bus.last_register - kernel.now) + self._access_time
        self._wait(
            lambda: watchdog.wait(kernel, lambda: answers, lambda: bus.registers_answered, patience)
        )
        time, value, error = answers[0]
        self._wait(lambda: self._kernel.run_to(time))
        if error:
            raise RegisterError(f"the NIC refused a read of register {offset:#x}")
        return value

    def write_register(self, offset: int, value: int) -> None:
        time = self.cpu_time.write() + self.delay
        self._bus.register(time, offset, value, partial(self._written, offset))
        self.used()

    def ring(self, offset: int, token: int) -> None:
        self._last_ring = max(self._last_ring, self._kernel.now + self.delay + self._bus.one_way)
        self._bus.doorbell(self._last_ring, offset, token.to_bytes(8, "little"))
        self.used()

    def allocate(self, size: int, align: int = 4096) -> DmaBuffer:
        self.buffers.append(self._memory.allocate_contiguous(size, align))
        return self.buffers[-1]

    def free(self, buffer: DmaBuffer) -> None:
        self.buffers.remove(cast(Buffer, buffer))
        self._memory.free(cast(Buffer, buffer))

    def now_ns(self) -> int:
        return self.clock.now_ns()

    def sleep(self, ns: int) -> None:
        """It begins when the work before it is done, so a waiting call's turns cannot pile up."""
        until = max(self._kernel.now, self.cpu_time.free_at) + ns * NS
        self._wait(lambda: self._kernel.run_to(until))

    def _wait(self, run: Callable[[], None]) -> None:
        self.waiting = True
        try:
            run()
        finally:
            self.waiting = False

    def _written(self, offset: int, time: int, value: int, error: bool) -> None:
        if error:
            self._kernel.fail(RegisterError(f"the NIC refused a write to register {offset:#x}"))


class Cpu:
    """Gives the driver a turn when a report lands or one of its timers is due.

    A turn sees memory as the report left it, and each store goes out `latency` after the work that
    leads to it. The driver has one thread, so no turn starts until the last is over, or while the
    driver waits in another call.
    """

    def __init__(
        self, kernel: Kernel, device: SimDevice, poll: Callable[[], int | None], latency: int
    ) -> None:
        self.pauses: list[Outage] = []
        self._kernel = kernel
        self._device = device
        self.poll = poll
        self._latency = latency
        self._due = NEVER
        self._earliest = 0
        self._polling = False
        device.used = self.wake

    @property
    def idle(self) -> bool:
        """No turn is due, so the driver has no timer running."""
        return self._due == NEVER

    def wake(self) -> None:
        if not self._polling:
            self._schedule(self._kernel.now)

    def _schedule(self, time: int) -> None:
        free_at = max(self._earliest, self._device.cpu_time.free_at)
        time = max(time, free_at)
        if time < self._due:
            self._due = time
            self._kernel.at(time, self._turn, time)

    def _turn(self, due: int) -> None:
        if due != self._due:
            return
        now = self._kernel.now
        self._due, self._earliest = NEVER, now + _POLL_GAP
        resumes = [pause.next_change(now) for pause in self.pauses if pause.active(now)]
        if resumes or self._device.waiting:
            self._schedule(max(resumes, default=now))
            return
        self._polling, self._device.delay = True, self._latency
        try:
            timer_ns = self.poll()
        finally:
            self._polling, self._device.delay = False, 0
        if timer_ns is not None:
            self._schedule(self._device.clock.kernel_time(timer_ns))
