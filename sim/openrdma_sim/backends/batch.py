"""Turns a step's inputs into a batch for a simulator, and its answer into outputs."""

from collections.abc import Callable, Mapping, Sequence

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.token import DOORBELL_WINDOW

from ..ports import Admission, AdmissionWatcher, NicOutputs
from .messages import HEADER, PAGE, Kind, split

_LONGEST_DOORBELL = 256 * 8
_WRITE, _READ = int(Kind.DMA_WRITE), int(Kind.DMA_READ)
_TRANSMIT, _ADMISSION = int(Kind.TRANSMIT), int(Kind.ADMISSION)


class BusError(Exception):
    """The RTL broke a rule of one of its buses. The simulation cannot go on."""

    def __init__(self, node: int, time: int, cycle: int, rule: str) -> None:
        super().__init__(f"node {node}, cycle {cycle}: {rule}")
        self.node, self.time, self.cycle = node, time, cycle


class Inputs:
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
        check_range("doorbell offset", offset, self._config.contexts * DOORBELL_WINDOW)
        if offset % 8 + len(data) > _LONGEST_DOORBELL or offset % PAGE + len(data) > PAGE:
            raise ValueError(f"{len(data)} bytes at doorbell offset {offset:#x} are not one burst")
        self._send(Kind.DOORBELL, time, offset, 0, False, data)

    def write_register(self, time: int, offset: int, value: int) -> None:
        check_range("register offset", offset, 1 << registers.ADDRESS_BITS)
        check_range("register value", value, 1 << 32)
        self._send(Kind.WRITE_REGISTER, time, offset, value, False)

    def read_register(self, time: int, offset: int) -> None:
        check_range("register offset", offset, 1 << registers.ADDRESS_BITS)
        self._send(Kind.READ_REGISTER, time, offset, 0, False)

    def receive(self, time: int, port: int, frame: bytes, bad: bool) -> None:
        check_range("port", port, self._config.ports)
        if not frame:
            raise ValueError("a frame has at least one byte")
        self._send(Kind.RECEIVE, time, 0, port, bad, frame)

    def read_done(self, time: int, data: bytes, error: bool) -> None:
        self._send(Kind.READ_DONE, time, 0, 0, error, data)

    def write_done(self, time: int, axi_id: int, error: bool) -> None:
        check_range("AXI ID", axi_id, 4)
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
        self, kind: int, time: int, address: int, value: int, error: bool, data: bytes = b""
    ) -> None:
        self._batch.append(HEADER.pack(kind, self._node, time, address, value, error, len(data)))
        self._batch.append(data)


def check_range(name: str, value: int, limit: int) -> None:
    if not 0 <= value < limit:
        raise ValueError(f"{name} must be from 0 to {limit - 1:#x}, not {value:#x}")


def deliver(
    batch: bytes,
    nodes: Sequence[NicOutputs],
    cycle_ps: int,
    watchers: Mapping[int, AdmissionWatcher] | None = None,
) -> None:
    """Hands a simulator's outputs to their nodes, and raises the fault that it reports."""
    for kind, node, time, address, value, error, data in split(batch):
        outputs = nodes[node]
        if kind == _WRITE:
            outputs.dma_write(time, value, address, data)
        elif kind == _TRANSMIT:
            outputs.transmit(time, value, data)
        elif kind == _READ:
            outputs.dma_read(time, address, value)
        elif kind == _ADMISSION:
            if watchers and node in watchers:
                watchers[node](Admission(value))
        elif kind == Kind.REGISTER_DONE:
            outputs.register_done(time, value, error)
        else:
            raise BusError(node, time, time // cycle_ps, data.decode())
