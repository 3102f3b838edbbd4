"""PCIe between a NIC and its host: DMA, doorbells and registers, each with its latency."""

from collections import deque
from collections.abc import Callable
from random import Random
from typing import Protocol

from ..ports import Nic
from .kernel import NS, Kernel
from .memory import Memory, Place
from .settings import HostSettings

_AXI_IDS = 4

RegisterAnswer = Callable[[int, int, bool], None]
"""Takes the time at which the answer reaches the CPU, the value, and whether it is an error."""


class Monitor(Protocol):
    """Sees every transaction, as it takes effect. The checkers are one."""

    def register_written(self, offset: int, value: int) -> None: ...

    def register_read(self, offset: int, value: int) -> None: ...

    def doorbell(self, offset: int, data: bytes) -> None: ...

    def fetched(self, address: int, size: int, place: Place, failed: bool) -> None: ...

    def landed(
        self, axi_id: int, address: int, data: bytes, place: Place, failed: bool
    ) -> None: ...


class Bus:
    """Reads keep their order. Writes keep it within an AXI ID, and are answered once they land."""

    nic: Nic

    def __init__(
        self,
        kernel: Kernel,
        settings: HostSettings,
        memory: Memory,
        monitor: Monitor,
        beat_bytes: int,
        rng: Random,
    ) -> None:
        self.one_way = round(settings.dma_latency_ns * NS / 2)
        self.jitter = round(settings.write_jitter_ns * NS)
        self.write_delay_ns: dict[int, float] = {}
        """Further delay of the writes of an AXI ID."""
        self.read_tags: int | None = None
        """Reads that may be outstanding, as on a card. A further one waits for the oldest."""
        self.write_watchers: list[Callable[[int, int, bytes], object]] = []
        """Each gets the AXI ID, bus address and data of a write that has just landed."""
        self.driver_memory_written: Callable[[int], None] = lambda address: None
        self.last_register = 0
        """When the latest register access reaches the NIC."""
        self.registers_answered = 0
        self._kernel = kernel
        self._write_answer_delay = 0
        self._beat = beat_bytes
        self._memory = memory
        self.monitor = monitor
        self._random = rng.random
        self._last_landing = [0] * _AXI_IDS
        self._tags_free: deque[int] = deque()
        self._asked: deque[tuple[int | None, RegisterAnswer]] = deque()

    def dma_read(self, time: int, address: int, size: int) -> None:
        if self.read_tags:
            if len(self._tags_free) >= self.read_tags:
                time = max(time, self._tags_free.popleft())
            self._tags_free.append(time + 2 * self.one_way)
        self._kernel.at(time + self.one_way, self._read, address & -self._beat, size)

    def dma_write(self, time: int, axi_id: int, address: int, data: bytes) -> None:
        time += self.one_way + int(self._random() * self.jitter)
        if self.write_delay_ns:
            time += round(self.write_delay_ns.get(axi_id, 0) * NS)
        if time > self._last_landing[axi_id]:
            self._last_landing[axi_id] = time
        self._kernel.at(self._last_landing[axi_id], self._land, axi_id, address, data)

    def hold_writes(self, axi_id: int, until: int) -> None:
        """No further write of this AXI ID lands, or is answered, before that time."""
        self._last_landing[axi_id] = max(until, self._last_landing[axi_id])

    def doorbell(self, arrival: int, offset: int, data: bytes) -> None:
        self._kernel.at(arrival, self._ring, offset, data)

    def register(self, time: int, offset: int, value: int | None, answer: RegisterAnswer) -> None:
        """Writes a register, or reads it if `value` is None, after all earlier accesses."""
        self.last_register = max(time + self.one_way, self.last_register)
        self._kernel.at(self.last_register, self._access, offset, value, answer)

    def register_done(self, time: int, value: int, error: bool) -> None:
        offset, answer = self._asked.popleft()
        self.registers_answered += 1
        if offset is not None:
            self._kernel.at(time + self.one_way, self.monitor.register_read, offset, value)
        answer(time + self.one_way, value, error)

    def _access(self, offset: int, value: int | None, answer: RegisterAnswer) -> None:
        self._asked.append((offset if value is None else None, answer))
        if value is None:
            self.nic.read_register(self._kernel.now, offset)
        else:
            self.monitor.register_written(offset, value)
            self.nic.write_register(self._kernel.now, offset, value)

    def _ring(self, offset: int, data: bytes) -> None:
        self.monitor.doorbell(offset, data)
        self.nic.doorbell(self._kernel.now, offset, data)

    def _read(self, address: int, size: int) -> None:
        place, back = self._memory.locate(address, size), self._kernel.now + self.one_way
        failed = place is None or self._memory.is_poisoned(place[0], place[1], size)
        self.monitor.fetched(address, size, place, failed)
        if place is None or failed:
            self.nic.read_done(back, bytes(size), True)
        else:
            buffer, at = place
            self.nic.read_done(back, buffer.backing[at : at + size].tobytes(), False)

    def _land(self, axi_id: int, address: int, data: bytes) -> None:
        if not (size := len(data)):
            self.nic.write_done(self._kernel.now + self._write_answer_delay, axi_id, False)
            return
        place = self._memory.locate(address, size)
        failed = place is None or self._memory.is_poisoned(place[0], place[1], size)
        self.monitor.landed(axi_id, address, data, place, failed)
        self.nic.write_done(self._kernel.now + self._write_answer_delay, axi_id, failed)
        if place is None or failed:
            return
        buffer, at = place
        buffer.backing[at : at + size] = data
        for watcher in self.write_watchers:
            watcher(axi_id, address, data)
        if buffer.for_driver:
            self.driver_memory_written(address)
        self._memory.written(address, size)
