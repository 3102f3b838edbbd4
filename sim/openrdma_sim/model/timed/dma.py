"""The DMA port: its read and write data buses, and who waits for each response."""

from collections import deque
from collections.abc import Callable
from functools import partial

from openrdma.abi.records import AxiId

from ...ports import NicOutputs
from ..counters import Counters
from ..translation import beats
from .timing import RESPONSE_CYCLES, STORES_AHEAD, UNANSWERED_STORES, Agenda, Bus

ReadDone = Callable[[bytes, bool], None]
WriteDone = Callable[[bool], None]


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
        self._reads: deque[tuple[int, int, ReadDone]] = deque()
        self._writes: dict[int, deque[WriteDone]] = {axi_id: deque() for axi_id in AxiId}
        self._held_back: dict[int, deque[Callable[[], None]]] = {it: deque() for it in AxiId}
        """Each starts a write, once a response has made room for it."""
        self._responded_at = 0
        self.stores = self.buffered = 0
        """Received writes that have yet to leave, and their bytes of the receive buffer."""
        self.on_room: Callable[[], None] = lambda: None

    @property
    def takes_stores(self) -> bool:
        return self.stores < STORES_AHEAD

    def read(self, address: int, size: int, done: ReadDone) -> None:
        self._reads.append((address % self.beat_bytes, size, done))
        whole = self.beat_bytes * beats(address, size, self.beat_bytes)
        self.outputs.dma_read(self.agenda.now, address, whole)

    def read_done(self, time: int, data: bytes, error: bool) -> None:
        lead, size, done = self._reads.popleft()
        end = self._r.occupy(time, beats(lead, size, self.beat_bytes))
        self.agenda.at(end, self._respond, done, data[lead : lead + size], error)

    def write(
        self, axi_id: AxiId, address: int, data: bytes, done: WriteDone, buffered: int | None = None
    ) -> None:
        """With `buffered`, it holds a frame and those bytes of the ingress until its last beat."""
        if buffered is not None:
            self.stores += 1
            self.buffered += buffered
        start = partial(self._start_write, axi_id, address, data, done, buffered)
        if axi_id == AxiId.RECORD or len(self._writes[axi_id]) < UNANSWERED_STORES:
            start()
        else:
            self._held_back[axi_id].append(start)

    def _start_write(
        self, axi_id: AxiId, address: int, data: bytes, done: WriteDone, buffered: int | None
    ) -> None:
        end = self._w.occupy(self.agenda.now, beats(address, len(data), self.beat_bytes))
        self._writes[axi_id].append(done)
        self.agenda.at(end, self._written, axi_id, address, data, buffered)

    def _written(self, axi_id: AxiId, address: int, data: bytes, buffered: int | None) -> None:
        self.outputs.dma_write(self.agenda.now, axi_id, address, data)
        if buffered is not None:
            self.stores -= 1
            self.buffered -= buffered
            self.on_room()

    def write_done(self, time: int, axi_id: int, error: bool) -> None:
        self._responded_at = max(time + RESPONSE_CYCLES * self._w.cycle_ps, self._responded_at)
        self.agenda.at(self._responded_at, self._respond, self._writes[axi_id].popleft(), error)
        if self._held_back[axi_id]:
            self._held_back[axi_id].popleft()()

    def _respond(self, done: Callable[..., None], *answer: bytes | bool) -> None:
        self.counters["dma_errors"] += bool(answer[-1])
        done(*answer)
