"""What the RTL back ends share: they gather a step's inputs and hand out its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from openrdma.abi.config import NicConfig

from ..ports import AdmissionWatcher, Board, Nic, NicOutputs
from .batch import BusError, Inputs, check_range, deliver
from .messages import BUSES, COUNTS, Kind, Message, decode


class BusCycles(NamedTuple):
    busy: int
    """Cycles in which a beat moved."""
    stalled: int
    """Cycles in which a beat was offered and not taken."""


class BatchedBackend(ABC):
    """Cycle n has its clock edge at n times the period; the first few cycles are reset."""

    def __init__(self, config: NicConfig, board: Board, outputs: Sequence[NicOutputs]) -> None:
        self._cycle_ps = board.cycle_ps
        self._outputs = list(outputs)
        self._batch: list[bytes] = []
        self._nics: list[Nic] = [
            Inputs(n, config, self._batch, partial(self.stuck_blocks, n), partial(self._watch, n))
            for n in range(len(outputs))
        ]
        self._watchers: dict[int, AdmissionWatcher] = {}
        self._fault: BusError | None = None
        self._closed = False
        self.cycles = 0

    @property
    def nics(self) -> list[Nic]:
        return self._nics

    def advance(self, until: int) -> None:
        """Runs every clock edge before `until`."""
        batch = b"".join(self._batch)
        self._batch.clear()
        self.cycles = max(self.cycles, -(-until // self._cycle_ps))
        answer = self._run(batch)
        try:
            deliver(answer, self._outputs, self._cycle_ps, self._watchers)
        except BusError as fault:
            self._fault = fault
            raise

    def bus_cycles(self, node: int) -> dict[str, BusCycles]:
        """Counts since time 0 for each channel, named as in `messages.BUSES`."""
        counts = map(BusCycles._make, COUNTS.iter_unpack(self._query(Kind.COUNT, node)))
        return dict(zip(BUSES, counts, strict=True))

    def stuck_blocks(self, node: int) -> dict[str, list[str]]:
        """Only Verilog that we build has the probes that tell."""
        return {}

    @property
    def _tells_admissions(self) -> bool:
        return False

    def _watch(self, node: int, watcher: AdmissionWatcher) -> bool:
        self._watchers[node] = watcher
        return self._tells_admissions

    def close(self) -> None:
        """Ends the simulator and completes the waves."""
        if not self._closed:
            self._closed = True
            self._stop()

    def _query(self, kind: Kind, node: int) -> bytes:
        check_range("node", node, len(self._nics))
        (answer,) = decode(self._run(Message(kind, node, 0).encode()))
        return answer.data

    def _run(self, batch: bytes) -> bytes:
        if self._closed:
            raise RuntimeError("this back end is closed")
        if self._fault:
            raise self._fault
        return self._exchange(batch, self.cycles)

    @abstractmethod
    def _exchange(self, batch: bytes, cycles: int) -> bytes:
        """Hands over inputs, runs until `cycles` cycles have passed, and returns the outputs."""

    @abstractmethod
    def _stop(self) -> None: ...
