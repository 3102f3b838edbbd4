"""Stands between one NIC and the world, and replays what passes to the shadow model."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.records import AxiId

from ...model.registers import BadAccess
from ...ports import Admission, Board, Nic, NicOutputs
from .admission import Received
from .debts import check_debts
from .frames import Frames
from .mismatch import Mismatch, Unsupported, same
from .reads import Reads
from .records import check_record
from .shadow import Shadow
from .stores import Done, Stores

_OVERLOAD = [registers.COUNTERS["rx_overruns"], registers.COUNTERS["rx_no_buffer"]]
_TIMED = {registers.READY, registers.PORT_UP, registers.TIME, registers.FENCE}
_TIMED |= set(registers.COUNTERS.values())

_Call = tuple[Callable[..., None], tuple[Any, ...]]


class Monitor:
    """The NIC's outputs on one side, and a NIC on the other."""

    nic: Nic

    def __init__(self, config: NicConfig, board: Board, world: NicOutputs) -> None:
        self.world: NicOutputs | None = world
        """None once the run has ended."""
        self.shadow = Shadow(config, board)
        self._reads, self._stores = Reads(self.shadow), Stores(self.shadow)
        self._frames = Frames(self.shadow, self._reads)
        self._inputs: list[tuple[int, int, _Call]] = []
        self._order = count()
        self._channel_time: dict[str, int] = defaultdict(int)
        self._outputs: list[tuple[int, _Call]] = []
        self._unchecked: deque[tuple[int, _Call]] = deque()
        """Outputs of earlier steps, each with the latest time at which it can have been made."""
        self._unadmitted: deque[Received] = deque()
        """Frames of which the NIC has yet to say whether it had room."""
        self._surplus_admissions = 0
        self.unfollowed: list[registers.Register] = []
        """Counters that must stay 0, because the NIC does not say which frames they count."""
        self.accesses: deque[tuple[int, int | None]] = deque()
        self.answers: dict[int, int] = {}
        """The latest for each register."""
        self.active_until = 0
        self._open_reads: deque[int] = deque()
        self._open_writes: Counter[int] = Counter()
        self._responses: dict[int, deque[Done]] = {axi_id: deque() for axi_id in AxiId}
        self.checked: dict[str, int] = defaultdict(int)

    def attach(self, nic: Nic) -> None:
        self.nic = nic
        watch = getattr(nic, "watch_admissions", None)
        if not (watch and watch(self._admitted)):
            self.unfollowed = _OVERLOAD

    def _admitted(self, admission: Admission) -> None:
        if self._unadmitted:
            self._unadmitted.popleft().admission = admission
        else:
            self._surplus_admissions += 1

    def _input(self, channel: str, time: int, action: Callable[..., None], *arguments: Any) -> None:
        time = self._channel_time[channel] = max(time, self._channel_time[channel])
        self.active_until = max(self.active_until, time)
        heappush(self._inputs, (time, next(self._order), (action, arguments)))

    def doorbell(self, time: int, offset: int, data: bytes) -> None:
        self._input("doorbell", time, self.shadow.doorbell, offset, data)
        self.nic.doorbell(time, offset, data)

    def write_register(self, time: int, offset: int, value: int) -> None:
        self.accesses.append((offset, value))
        self.nic.write_register(time, offset, value)

    def read_register(self, time: int, offset: int) -> None:
        self.accesses.append((offset, None))
        self.nic.read_register(time, offset)

    def receive(self, time: int, port: int, frame: bytes, bad: bool) -> None:
        received = Received(max(time, self._channel_time["rx"]), port, frame, bad)
        if not self.unfollowed:
            self._unadmitted.append(received)
        self._input("rx", time, self.shadow.receive, received)
        self.nic.receive(time, port, frame, bad)

    def read_done(self, time: int, data: bytes, error: bool) -> None:
        self._open_reads.popleft()
        self._input("r", time, self._reads.answered, data, error)
        self.nic.read_done(time, data, error)

    def write_done(self, time: int, axi_id: int, error: bool) -> None:
        self._open_writes[axi_id] -= 1
        self._input("b", time, self._respond, axi_id, error)
        self.nic.write_done(time, axi_id, error)

    def set_port_up(self, time: int, mask: int) -> None:
        self._input("ports", time, self.shadow.set_port_up, mask)
        self.nic.set_port_up(time, mask)

    def stuck_blocks(self) -> dict[str, list[str]]:
        return getattr(self.nic, "stuck_blocks", dict)()

    def transmit(self, time: int, port: int, frame: bytes) -> None:
        self._outputs.append((time, (self._check_frame, (port, frame))))
        if self.world:
            self.world.transmit(time, port, frame)

    def dma_read(self, time: int, address: int, size: int) -> None:
        self._open_reads.append(size)
        self._outputs.append((time, (self._reads.issued, (address, size))))
        if self.world:
            self.world.dma_read(time, address, size)

    def dma_write(self, time: int, axi_id: int, address: int, data: bytes) -> None:
        self._open_writes[axi_id] += 1
        self._outputs.append((time, (self._check_write, (axi_id, address, data))))
        if self.world:
            self.world.dma_write(time, axi_id, address, data)

    def register_done(self, time: int, value: int, error: bool) -> None:
        self.answers[self.accesses[0][0]] = value
        self._outputs.append((time, (self._check_access, (*self.accesses.popleft(), value, error))))
        if self.world:
            self.world.register_done(time, value, error)

    def check(self, until: int) -> None:
        """Checks each output against the inputs that came no later."""
        if self._outputs:
            self._date_outputs(until)
        # The shadow cannot take a frame before the NIC has said what became of it.
        known_until = self._unadmitted[0].time if self._unadmitted else until + 1
        while self._unchecked and self._unchecked[0][0] < known_until:
            time, (action, arguments) = self._unchecked.popleft()
            self._feed(time)
            action(*arguments)

    def _date_outputs(self, until: int) -> None:
        """A frame's time is its start on the wire. It left the core before any later output did."""
        dated, limit = [], until
        for time, call in reversed(self._outputs):
            self.active_until, limit = max(self.active_until, time), min(limit, time)
            dated.append((limit, call))
        self._unchecked.extend(reversed(dated))
        self._outputs.clear()

    def answer_dma(self, now: int) -> None:
        """In place of the world."""
        while self._open_reads:
            self.read_done(now, bytes(self._open_reads[0]), False)
        for axi_id in list(self._open_writes.elements()):
            self.write_done(now, axi_id, False)

    def finish(self, now: int, deadline: int) -> None:
        same("frames that the ingress did not report", 0, len(self._unadmitted))
        same("frames that only the ingress reported", 0, self._surplus_admissions)
        self._feed(now)
        check_debts(self.shadow, self._reads, self._stores, deadline)

    def _feed(self, until: int) -> None:
        while self._inputs and self._inputs[0][0] <= until:
            time, _, (action, arguments) = heappop(self._inputs)
            self.shadow.now = max(self.shadow.now, time)
            action(*arguments)
        self.shadow.now = max(self.shadow.now, until)

    def _check_frame(self, port: int, frame: bytes) -> None:
        self.checked["frames"] += 1
        self.shadow.silences.busy(self.shadow.now)
        self._frames.check(port, frame)

    def _check_write(self, axi_id: int, address: int, data: bytes) -> None:
        self.checked["writes"] += 1
        if axi_id not in self._responses:
            raise Mismatch("write ID", "an AxiId", axi_id)
        self.shadow.silences.busy(self.shadow.now, writes=1)
        done = None
        if axi_id == AxiId.RECORD:
            check_record(self.shadow, address, data)
        else:
            check = self._stores.payload if axi_id == AxiId.PAYLOAD else self._stores.flag
            done = check(address, data)
        self._responses[axi_id].append(done)

    def _respond(self, axi_id: int, error: bool) -> None:
        self.shadow.counts["dma_errors"] += error
        self.shadow.silences.busy(self.shadow.now, writes=-1)
        if done := self._responses[axi_id].popleft():
            done(error)

    def _check_access(self, offset: int, written: int | None, value: int, error: bool) -> None:
        """A write takes effect in the shadow when the NIC answers it."""
        file, refused = self.shadow.node.registers, False
        try:
            if written is not None:
                self.shadow.apply(file.write(offset, written))
            elif (register := file.find(offset)[0]) not in _TIMED:
                same(f"register {register.name}", file.read(offset), value)
            elif register in self.unfollowed and value:
                raise Unsupported(register.name, 0, value)
        except BadAccess:
            refused = True
        same(f"error for an access to register {offset:#x}", refused, error)
