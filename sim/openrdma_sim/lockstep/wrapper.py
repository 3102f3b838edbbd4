"""A back end around another."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from openrdma.abi.config import NicConfig

from ..ports import Backend, Board, Nic, NicOutputs
from .history import PIPELINE_PS
from .mismatch import Mismatch, Unsupported
from .monitor import OVERRUNS, Monitor

MakeBackend = Callable[[NicConfig, Board, list[NicOutputs]], Backend]

_ANSWER_CYCLES, _ANSWER_TRIES = 256, 256


class LockStep:
    """Raises Mismatch from `advance` or `finish`, after which only `close` may be called."""

    def __init__(
        self, make: MakeBackend, config: NicConfig, board: Board, outputs: Sequence[NicOutputs]
    ) -> None:
        self._cycle_ps, self._now = board.cycle_ps, 0
        self._monitors = [Monitor(config, board, world) for world in outputs]
        self.inner = make(config, board, list(self._monitors))
        for monitor, nic in zip(self._monitors, self.inner.nics, strict=True):
            monitor.nic = nic

    @property
    def nics(self) -> list[Nic]:
        return list(self._monitors)

    @property
    def checked(self) -> Counter[str]:
        """How many "frames" and "writes" have been compared."""
        return sum((Counter(monitor.checked) for monitor in self._monitors), Counter())

    def advance(self, until: int) -> None:
        self.inner.advance(until)
        self._now = until
        for monitor in self._monitors:
            try:
                if monitor.outputs:
                    monitor.check(until)
            except Mismatch as mismatch:
                self._fail(monitor, mismatch)

    def finish(self, grace_ps: int = PIPELINE_PS) -> None:
        """Nothing may have been owed for longer than the grace. Run idle that long to check all."""
        for monitor in self._monitors:
            try:
                monitor.finish(self._now, self._now - grace_ps)
            except Mismatch as mismatch:
                self._fail(monitor, mismatch)

    def close(self) -> None:
        self.inner.close()

    def _fail(self, monitor: Monitor, mismatch: Mismatch) -> NoReturn:
        time = monitor.shadow.now
        if overruns := self._overruns(monitor):
            mismatch = Unsupported(OVERRUNS.name, 0, overruns)
        mismatch.node = self._monitors.index(monitor)
        mismatch.time, mismatch.cycle = time, time // self._cycle_ps
        raise mismatch

    def _overruns(self, monitor: Monitor) -> int:
        """Cuts the NICs off from the world, and asks one whether it has dropped frames."""
        for each in self._monitors:
            each.world = None
        monitor.read_register(self._now, OVERRUNS.offset)
        for _ in range(_ANSWER_TRIES):
            self._now += _ANSWER_CYCLES * self._cycle_ps
            self.inner.advance(self._now)
            if not monitor.accesses:
                return monitor.last_answer
        return 0
