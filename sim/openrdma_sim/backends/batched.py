"""What the RTL back ends share: they gather a step's inputs and hand out its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.token import DOORBELL_WINDOW

from ..ports import Admission, AdmissionWatcher, Board, Nic, NicOutputs
from .messages import BUSES, COUNTS, HEADER, PAGE, Kind, Message, decode, split

_LONGEST_DOORBELL = 256 * 8


class BusError(Exception):
    """The RTL broke a rule of one of its buses. The simulation cannot go on."""

    def __init__(self, node: int, time: int, cycle: int, rule: str) -> None:
        super().__init__(f"node {node}, cycle {cycle}: {rule}")
        self.node, self.time, self.cycle = node, time, cycle


class BusCycles(NamedTuple):
    busy: int
    """Cycles in which a beat moved."""
    stalled: int
    """Cycles in which a beat was offered and not taken."""


class _Inputs:
    """One NIC's side of `ports.Nic`. What no bus could carry is a ValueError."""

    def __init__(
        self,
        node: int,
        config: NicConfig,
        batch: list[bytes],
        stuck_blocks: Callable[[], dict[str, list[str]]],
        watch_admissions: Callable[[AdmissionWatcher], bool],
    ) -> None:
        self._node, self._config, self._batch = node, config, batch
        self.stuck_blocks, self.watch_admissions = stuck_blocks, watch_admissions

    def doorbell(self, time: int, offset: int, data: bytes) -> None:
        _check("doorbell offset", offset, self._config.contexts * DOORBELL_WINDOW)
        if offset % 8 + len(data) > _LONGEST_DOORBELL or offset % PAGE + len(data) > PAGE:
            raise ValueError(f"{len(data)} bytes at doorbell offset {offset:#x} are not one burst")
        self._send(Kind.DOORBELL, time, offset, 0, False, data)

    def write_register(self, time: int, offset: int, value: int) -> None:
        _check("register offset", offset, 1 << registers.ADDRESS_BITS)
        _check("register value", value, 1 << 32)
        self._send(Kind.WRITE_REGISTER, time, offset, value, False)

    def read_register(self, time: int, offset: int) -> None:
        _check("register offset", offset, 1 << registers.ADDRESS_BITS)
        self._send(Kind.READ_REGISTER, time, offset, 0, False)

    def receive(self, time: int, port: int, frame: bytes, bad: bool) -> None:
        _check("port", port, self._config.ports)
        if not frame:
            raise ValueError("a frame has at least one byte")
        self._send(Kind.RECEIVE, time, 0, port, bad, frame)

    def read_done(self, time: int, data: bytes, error: bool) -> None:
        self._send(Kind.READ_DONE, time, 0, 0, error, data)

    def write_done(self, time: int, axi_id: int, error: bool) -> None:
        _check("AXI ID", axi_id, 4)
        self._send(Kind.WRITE_DONE, time, 0, axi_id, error)

    def set_port_up(self, time: int, mask: int) -> None:
        self._send(Kind.PORT_UP, time, 0, mask & (1 << self._config.ports) - 1, False)

    def reset(self, time: int) -> None:
        """Pulses `rst`.

        Beats on the way are lost, and a register access on the way is answered with an error.
        Go on answering earlier DMA bursts: the answers are dropped.
        """
        self._send(Kind.RESET, time, 0, 0, False)

    def _send(
        self, kind: Kind, time: int, address: int, value: int, error: bool, data: bytes = b""
    ) -> None:
        self._batch += HEADER.pack(kind, self._node, time, address, value, error, len(data)), data


def _check(name: str, value: int, limit: int) -> None:
    if not 0 <= value < limit:
        raise ValueError(f"{name} must be from 0 to {limit - 1:#x}, not {value:#x}")


def deliver(
    batch: bytes,
    nodes: Sequence[NicOutputs],
    cycle_ps: int,
    watchers: Mapping[int, AdmissionWatcher] | None = None,
) -> None:
    """Hands a simulator's outputs to their nodes, and raises the fault that it reports."""
    write, transmit, read, admitted = Kind.DMA_WRITE, Kind.TRANSMIT, Kind.DMA_READ, Kind.ADMISSION
    for kind, node, time, address, value, error, data in split(batch):
        outputs = nodes[node]
        if kind == write:
            outputs.dma_write(time, value, address, data)
        elif kind == transmit:
            outputs.transmit(time, value, data)
        elif kind == read:
            outputs.dma_read(time, address, value)
        elif kind == admitted:
            if watchers and node in watchers:
                watchers[node](Admission(value))
        elif kind == Kind.REGISTER_DONE:
            outputs.register_done(time, value, error)
        else:
            raise BusError(node, time, time // cycle_ps, data.decode())


class BatchedBackend(ABC):
    """Cycle n has its clock edge at n times the period; the first few cycles are reset."""

    def __init__(self, config: NicConfig, board: Board, outputs: Sequence[NicOutputs]) -> None:
        self._cycle_ps = board.cycle_ps
        self._outputs = list(outputs)
        self._batch: list[bytes] = []
        self._nics: list[Nic] = [
            _Inputs(n, config, self._batch, partial(self.stuck_blocks, n), partial(self._watch, n))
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
        _check("node", node, len(self._nics))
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
