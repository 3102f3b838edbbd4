"""A back end around another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NoReturn

from openrdma.abi.config import NicConfig
from openrdma.abi.registers import COUNTERS, Register

from ...model.timed.timing import TICK_PS
from ...ports import BackendFactory, Board, Nic, NicOutputs
from .counters import check_counters
from .history import PIPELINE_PS
from .mismatch import Mismatch, Unsupported
from .monitor import Monitor

_STEP_CYCLES, _ANSWER_STEPS = 256, 256
_LONGEST_DRAIN_PS = 200 * PIPELINE_PS


class LockStep:
    """After `finish`, or a Mismatch from `advance`, only `close` may be called."""

    def __init__(
        self, make: BackendFactory, config: NicConfig, board: Board, outputs: Sequence[NicOutputs]
    ) -> None:
        self._cycle_ps, self._now = board.cycle_ps, 0
        self._monitors = [Monitor(config, board, world) for world in outputs]
        self.inner = make(config, board, list(self._monitors))
        for monitor, nic in zip(self._monitors, self.inner.nics, strict=True):
            monitor.attach(nic)

    @property
    def nics(self) -> list[Nic]:
        return list(self._monitors)

    @property
    def checked(self) -> Counter[str]:
        """How many "frames", "writes" and sets of "counters" have been compared."""
        return sum((Counter(monitor.checked) for monitor in self._monitors), Counter())

    def advance(self, until: int) -> None:
        if self._monitors[0].world is None:
            raise RuntimeError("this run in lock step has ended")
        self._step(until)

    def _step(self, until: int) -> None:
        self.inner.advance(until)
        self._now = until
        for monitor in self._monitors:
            try:
                monitor.check(until)
            except Mismatch as mismatch:
                self._fail(monitor, mismatch)

    def finish(self) -> None:
        """Cuts the NICs off from the world and lets them run dry. Then they may owe nothing."""
        self._cut_off()
        limit = self._now + _LONGEST_DRAIN_PS
        while True:
            for monitor in self._monitors:
                monitor.answer_dma(self._now)
            if (idle := all(map(self._is_idle, self._monitors))) or self._now > limit:
                break
            self._step(self._now + _STEP_CYCLES * self._cycle_ps)
        for monitor in self._monitors:
            try:
                monitor.finish(self._now, self._now - PIPELINE_PS)
                if idle:
                    counted = self._read(monitor, COUNTERS.values())
                    check_counters(monitor.shadow, dict(zip(COUNTERS, counted, strict=True)))
                    monitor.checked["counters"] += 1
            except Mismatch as mismatch:
                self._fail(monitor, mismatch)

    def close(self) -> None:
        self.inner.close()

    def _is_idle(self, monitor: Monitor) -> bool:
        settings = monitor.shadow.settings
        interval = max(settings.status_interval, settings.progress_interval) * TICK_PS
        return monitor.active_until + interval + PIPELINE_PS < self._now

    def _cut_off(self) -> None:
        for monitor in self._monitors:
            monitor.world = None

    def _fail(self, monitor: Monitor, mismatch: Mismatch) -> NoReturn:
        time = monitor.shadow.now
        self._cut_off()
        counters = monitor.unfollowed
        for counter, frames in zip(counters, self._read(monitor, counters), strict=False):
            if frames:
                mismatch = Unsupported(counter.name, 0, frames)
        mismatch.node = self._monitors.index(monitor)
        mismatch.time, mismatch.cycle = time, time // self._cycle_ps
        raise mismatch

    def _read(self, monitor: Monitor, registers: Iterable[Register]) -> list[int]:
        """Empty if the NIC does not answer."""
        offsets = [register.offset for register in registers]
        for offset in offsets:
            monitor.read_register(self._now, offset)
        for _ in range(_ANSWER_STEPS):
            self._now += _STEP_CYCLES * self._cycle_ps
            self.inner.advance(self._now)
            if not monitor.accesses:
                return [monitor.answers[offset] for offset in offsets]
        return []
