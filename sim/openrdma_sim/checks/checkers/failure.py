"""No silent failure: a QP that must stop shows its cause to both the GPU and the driver."""

from collections import Counter

from openrdma.abi.records import PROGRESS, EventKind
from openrdma.abi.registers import PROGRESS_BASE
from openrdma.abi.token import STATUS_LINE

from ...world.kernel import US, Kernel
from ...world.memory import Memory
from .promises import Promise, Report
from .tables import Entry, Tables

DEADLINE = 100 * US
"""Beyond the time that a write takes to land."""


class Failure:
    def __init__(
        self, kernel: Kernel, tables: Tables, memory: Memory, report: Report, latency: int
    ) -> None:
        self.first_stop: int | None = None
        """When a QP first had cause to stop."""
        self._kernel = kernel
        self._tables = tables
        self._memory = memory
        self._report = report
        self._deadline = DEADLINE + 4 * latency
        self._stopping: dict[int, int] = {}
        """Since when each QP has had cause to stop."""
        self._down_since: int | None = None
        self._down_for = 0
        """The time without any port, up to the last return of one."""
        self._told_driver: set[int] = set()
        self._lives = Counter[int]()
        tables.on_start.append(self._start)

    def must_stop(self, index: int, reason: str) -> None:
        now = self._kernel.now
        if self.first_stop is None:
            self.first_stop = now
        if index not in self._stopping:
            self._stopping[index] = now
            self._kernel.at(now + self._deadline, self._check, index, self._lives[index], reason)

    def read_failed(self, readers: set[int]) -> None:
        """The bus does not say for which QP it read, so any of those that could have may stop."""
        now = self._kernel.now
        running = (it for it in readers if self._stopping.get(it, now) >= now - self._deadline)
        lives = {index: self._lives[index] for index in running}
        self._kernel.at(
            now + self._deadline, self._check_any, lives, self._time_up() + self._deadline
        )

    def ports_changed(self, any_up: bool) -> None:
        """A failed read stops its QP when its packet would leave, which needs a port."""
        now = self._kernel.now
        self._down_for, self._down_since = now - self._time_up(), None if any_up else now

    def event(self, event: Entry) -> None:
        if event["kind"] == EventKind.ERROR:
            self._told_driver.add(event["qp"])
            self.must_stop(event["qp"], "reported an error")

    def _start(self, index: int, start: Entry) -> None:
        self._lives[index] += 1
        self._stopping.pop(index, None)
        self._told_driver.discard(index)

    def _time_up(self) -> int:
        """For how long, in all, the NIC has had a port."""
        return (self._kernel.now if self._down_since is None else self._down_since) - self._down_for

    def _has_ended(self, index: int, life: int) -> bool:
        return self._lives[index] != life or self._tables.is_ending(index)

    def _check(self, index: int, life: int, reason: str) -> None:
        if self._has_ended(index, life):
            return
        line = self._peek(self._tables.qps[index]["status_line"] << 4, STATUS_LINE.size)
        if line and not STATUS_LINE.decode(line)["error"]:
            detail = f"QP {index} {reason}, but its status line shows no error"
            self._report(Promise.NO_SILENT_FAILURE, detail)
        address = self._tables.register(PROGRESS_BASE) + PROGRESS.size * index
        progress = self._peek(address, PROGRESS.size)
        if progress and not PROGRESS.decode(progress)["error"] and index not in self._told_driver:
            detail = f"QP {index} {reason}, but the driver was not told"
            self._report(Promise.NO_SILENT_FAILURE, detail)

    def _check_any(self, lives: dict[int, int], due: int) -> None:
        if any(it in self._stopping or self._has_ended(it, life) for it, life in lives.items()):
            return
        if (left := due - self._time_up()) > 0:
            self._kernel.at(self._kernel.now + max(left, US), self._check_any, lives, due)
        else:
            self._report(Promise.NO_SILENT_FAILURE, "a payload read failed, and no QP stopped")

    def _peek(self, address: int, size: int) -> bytes | None:
        """None where the NIC could not have written."""
        place = self._memory.locate(address, size)
        if place is None or self._memory.is_poisoned(*place, size):
            return None
        return bytes(place[0].backing[place[1] : place[1] + size])
