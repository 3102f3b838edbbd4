"""The model behind the ports of `openrdma_sim.ports`."""

from collections.abc import Sequence
from random import Random

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.registers import Register
from openrdma.abi.tables import QP, QP_START, QP_STOP

from ...agenda import Agenda
from ...ports import AdmissionWatcher, Board, Nic, NicOutputs
from ..doorbell import decode_burst
from ..node import Node
from ..qp import stop_cause
from ..registers import BadAccess, Command, TableWrite
from ..serial import MASK_32
from ..translation import beats
from .dma import Dma
from .ingress import Ingress
from .receiver import Receiver
from .reporter import Reporter
from .sender import Sender
from .timing import DOORBELL_TO_READ, FRAME_TO_WRITE, REGISTER_CYCLES, Bus, TickClock


class ModelNic:
    def __init__(
        self, config: NicConfig, board: Board, outputs: NicOutputs, agenda: Agenda, rng: Random
    ) -> None:
        self.agenda, self.outputs, self.cycle_ps = agenda, outputs, board.cycle_ps
        self.node = node = Node(config)
        self.clock = TickClock(board.cycle_ps)

        def stalling_bus() -> Bus:
            return Bus(board.cycle_ps, board.stall, rng)

        self.dma = Dma(agenda, outputs, config.beat_bytes, stalling_bus, node.counters)
        self.reporter = Reporter(node, agenda, self.dma, self.clock)
        self.sender = Sender(node, board, outputs, self.reporter, stalling_bus())
        replies = self.sender.egress.replies
        ingress = Ingress(agenda, board.cycle_ps, self.dma, replies, config.rx_buffer_bytes)
        self.receiver = Receiver(node, self.reporter, self.sender, ingress)
        self._doorbell, self._control, self._rx = (Bus(board.cycle_ps) for _ in range(3))
        self._fenced_work = 0, 0
        self._fenced_records: int | None = 0
        self._set_ports(-1)

    def doorbell(self, time: int, offset: int, data: bytes) -> None:
        for ring in decode_burst(offset, data):
            taken = self._doorbell.occupy(time, 1)
            self.agenda.at(taken + (DOORBELL_TO_READ - 1) * self.cycle_ps, self.sender.ring, ring)

    def write_register(self, time: int, offset: int, value: int) -> None:
        self.agenda.at(self._control.occupy(time, REGISTER_CYCLES), self._access, offset, value)

    def read_register(self, time: int, offset: int) -> None:
        self.agenda.at(self._control.occupy(time, REGISTER_CYCLES), self._access, offset, None)

    def receive(self, time: int, port: int, frame: bytes, bad: bool) -> None:
        whole = self._rx.occupy(time, beats(0, len(frame), self.dma.beat_bytes))
        parsed = whole + FRAME_TO_WRITE * self.cycle_ps
        self.receiver.expect(parsed, port, frame, bad)

    def read_done(self, time: int, data: bytes, error: bool) -> None:
        self.dma.read_done(time, data, error)

    def write_done(self, time: int, axi_id: int, error: bool) -> None:
        self.dma.write_done(time, axi_id, error)

    def set_port_up(self, time: int, mask: int) -> None:
        self.agenda.at(time, self._set_ports, mask)

    def watch_admissions(self, watcher: AdmissionWatcher) -> bool:
        self.receiver.watcher = watcher
        return True

    def _set_ports(self, mask: int) -> None:
        self.node.settings.port_up = mask & (1 << self.node.config.ports) - 1
        self.receiver.path_events.write_due()
        self.sender.egress.wake()

    def _access(self, offset: int, value: int | None) -> None:
        answer, error = 0, False
        try:
            if value is None:
                answer = self._read(offset)
            else:
                self._apply(self.node.registers.write(offset, value))
        except BadAccess:
            error = True
        self.outputs.register_done(self.agenda.now, answer, error)

    def _read(self, offset: int) -> int:
        self.node.settings.time = self.reporter.ticks() & MASK_32
        self.node.settings.fence = int(self._fence_is_up())
        return self.node.registers.read(offset)

    def _fence_is_up(self) -> bool:
        """Waits for the packets and stores begun before it, then for the records they wrote."""
        if self._fenced_records is None:
            packets, stores = self._fenced_work
            if self.sender.finished < packets or self.receiver.commit.finished < stores:
                return True
            self._fenced_records = self.reporter.issued
        return self.reporter.landed < self._fenced_records

    def _apply(self, effect: TableWrite | Command | Register) -> None:
        settings, now = self.node.settings, self.agenda.now
        if isinstance(effect, TableWrite):
            self._write_table(effect)
        elif isinstance(effect, Command):
            self.sender.command(effect.word)
        elif effect is registers.TIME:
            self.clock.set_ticks(now, settings.time)
        elif effect is registers.TICK_STEP:
            self.clock.set_step(now, settings.tick_step)
        elif effect is registers.FENCE and settings.fence:
            self._fenced_work = self.sender.scheduled, self.receiver.commit.added
            self._fenced_records = None
            self.sender.egress.fence()
        elif effect is registers.HOLD_FRAMES:
            self.sender.egress.wake()
        elif effect.access == "rw":
            self.node.rings.configure()
            self.receiver.path_events.write_due()
            self.sender.wake()

    def _write_table(self, write: TableWrite) -> None:
        self.node.write_table(write)
        if write.table not in (QP, QP_START, QP_STOP):
            return
        for qp in map(self.node.qp, write.indices):
            if write.table is QP_START:
                self.reporter.start(qp)
            elif write.table is QP_STOP:
                self.reporter.stop(qp, stop_cause(write.word))
            else:
                self.sender.consider(qp)


class ModelBackend:
    def __init__(self, config: NicConfig, board: Board, outputs: Sequence[NicOutputs]) -> None:
        # One agenda for all, so that an idle NIC costs nothing.
        self._agenda, rng = Agenda(), Random(board.seed)
        self._nics: list[Nic] = [ModelNic(config, board, out, self._agenda, rng) for out in outputs]

    @property
    def nics(self) -> list[Nic]:
        return self._nics

    def advance(self, until: int) -> None:
        self._agenda.run(until)

    def close(self) -> None:
        self._agenda.close()
