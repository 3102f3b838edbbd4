"""The DMA port: its read and write data buses, and who waits for each response."""

from collections import deque
from collections.abc import Callable

from openrdma.abi.records import AxiId

from ...agenda import Agenda
from ...ports import NicOutputs
from ..counters import Counters
from ..translation import beats
from .timing import RESPONSE_CYCLES, STORES_AHEAD, UNANSWERED_STORES, Bus

ReadDone = Callable[[bytes, bool], None]
WriteDone = Callable[[bool], None]
_Write = tuple[int, int, bytes, WriteDone, int | None]


class Dma:
    def __init__(
        self,
        agenda: Agenda,
        outputs: NicOutputs,
        beat_bytes: int,
        make_bus: Callable[[], Bus],
        counters: Counters,
    ) -> None:
        self.agenda, self.outputs = agenda, outputs
        self.beat_bytes, self.counters = beat_bytes, counters
        counters.keep("dma_errors")
        self._r, self._w = make_bus(), make_bus()
        self._reads: deque[tuple[int, int, int, ReadDone]] = deque()
        self._writes: list[deque[WriteDone]] = [deque() for _ in AxiId]
        self._held_back: list[deque[_Write]] = [deque() for _ in AxiId]
        """Each starts once a response has made room for it."""
        self._responded_at = 0
        self.stores = self.buffered = 0
        """Received writes that have yet to leave, and their bytes of the receive buffer."""
        self.on_room: Callable[[], None] = lambda: None

    @property
    def takes_stores(self) -> bool:
        return self.stores < STORES_AHEAD

    def read(self, address: int, size: int, done: ReadDone) -> None:
        count = beats(address, size, self.beat_bytes)
        self._reads.append((address % self.beat_bytes, size, count, done))
        self.outputs.dma_read(self.agenda.now, address, count * self.beat_bytes)

    def read_done(self, time: int, data: bytes, error: bool) -> None:
        lead, size, count, done = self._reads.popleft()
        end = self._r.occupy(time, count)
        self.agenda.at(end, self._answer_read, done, data[lead : lead + size], error)

    def _answer_read(self, done: ReadDone, data: bytes, error: bool) -> None:
        if error:
            self.counters["dma_errors"] += 1
        done(data, error)

    def write(
        self, axi_id: int, address: int, data: bytes, done: WriteDone, buffered: int | None = None
    ) -> None:
        """With `buffered`, it holds a frame and those bytes of the ingress until its last beat."""
        if buffered is not None:
            self.stores += 1
            self.buffered += buffered
        if len(self._writes[axi_id]) < UNANSWERED_STORES or axi_id == AxiId.RECORD:
            self._start_write(axi_id, address, data, done, buffered)
        else:
            self._held_back[axi_id].append((axi_id, address, data, done, buffered))

    def _start_write(
        self, axi_id: int, address: int, data: bytes, done: WriteDone, buffered: int | None
    ) -> None:
        end = self._w.occupy(self.agenda.now, beats(address, len(data), self.beat_bytes))
        self._writes[axi_id].append(done)
        self.agenda.at(end, self._written, axi_id, address, data, buffered)

    def _written(self, axi_id: int, address: int, data: bytes, buffered: int | None) -> None:
        self.outputs.dma_write(self.agenda.now, axi_id, address, data)
        if buffered is not None:
            self.stores -= 1
            self.buffered -= buffered
            self.on_room()

    def write_done(self, time: int, axi_id: int, error: bool) -> None:
        time += RESPONSE_CYCLES * self._w.cycle_ps
        if time > self._responded_at:
            self._responded_at = time
        done = self._writes[axi_id].popleft()
        self.agenda.at(self._responded_at, self._answer_write, done, error)
        if self._held_back[axi_id]:
            self._start_write(*self._held_back[axi_id].popleft())

    def _answer_write(self, done: WriteDone, error: bool) -> None:
        if error:
            self.counters["dma_errors"] += 1
        done(error)
