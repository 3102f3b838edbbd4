"""The XDMA in AXI-bridge mode, as the shell sees it."""

from collections import deque

from cocotbext.axi import AxiBurstType
from cocotbext.axi import axi_channels as axi

from openrdma.abi.card import CARD_BEAT_BYTES

from ..cocotb.dma import DmaReads, DmaWrites
from ..cocotb.link import Link, taken
from ..handshake import RuleBroken
from ..messages import Kind, Message

_IDS = 16
_ORDERING_PS = 100_000
"""From a write's last beat until nothing can pass it on the link."""
_PATIENCE_PS = 1_000_000_000


class Bars:
    """The host's accesses, in PCIe's order: a read waits for the answers to earlier writes.

    An access of 4 bytes is a narrow one, and lanes without a strobe hold junk.
    """

    def __init__(self, link: Link) -> None:
        self.accesses: deque[Message] = deque()
        """A write has `data`. The end of each register access is reported."""
        self._link = link
        self._aw = link.attach("bar_aw", "s_axi_bar", axi.AxiAWSource)
        self._w = link.attach("bar_w", "s_axi_bar", axi.AxiWSource)
        self._b = link.attach("bar_b", "s_axi_bar", axi.AxiBSink)
        self._ar = link.attach("bar_ar", "s_axi_bar", axi.AxiARSource)
        self._r = link.attach("bar_r", "s_axi_bar", axi.AxiRSink)
        self._issued: deque[tuple[int, Message]] = deque()

    @property
    def writing(self) -> bool:
        return any(access.data for _, access in self._issued)

    def drive(self) -> None:
        link = self._link
        while self.accesses and (access := self.accesses[0]).time <= link.now:
            if self._issued and not (access.data and self._issued[0][1].data):
                break
            axi_id = link.rng.randrange(_IDS)
            self._issued.append((axi_id, self.accesses.popleft()))
            (self._write if access.data else self._read)(axi_id, access)
        if self._issued and link.now - self._issued[0][1].time > _PATIENCE_PS:
            raise RuleBroken("bar: an access has had no answer for 1 ms")

    def sample(self) -> None:
        for b in taken(self._b):
            if self._answered(int(b.bid), int(b.bresp)).kind == Kind.WRITE_REGISTER:
                self._link.send(Kind.REGISTER_DONE)
        for r in taken(self._r):
            lane = self._answered(int(r.rid), int(r.rresp)).address % CARD_BEAT_BYTES
            self._link.send(Kind.REGISTER_DONE, value=int(r.rdata) >> 8 * lane & 0xFFFF_FFFF)

    def _answered(self, axi_id: int, response: int) -> Message:
        if not self._issued or self._issued[0][0] != axi_id:
            raise RuleBroken(f"bar: an answer with ID {axi_id}, which is not due")
        if response:
            raise RuleBroken("bar: an error response, which the host would take as a fault")
        return self._issued.popleft()[1]

    def _write(self, axi_id: int, access: Message) -> None:
        skip, size = access.address % CARD_BEAT_BYTES, len(access.data)
        junk = self._link.rng.randbytes
        data = junk(skip) + access.data + junk(-(skip + size) % CARD_BEAT_BYTES)
        strobes, beats = (1 << size) - 1 << skip, len(data) // CARD_BEAT_BYTES
        self._aw.send_nowait(
            axi.AxiAWTransaction(
                awid=axi_id,
                awaddr=access.address,
                awlen=beats - 1,
                awsize=2 if size + skip % 4 <= 4 else 6,
                awburst=AxiBurstType.INCR,
            )
        )
        for n in range(beats):
            word = int.from_bytes(data[n * CARD_BEAT_BYTES :][:CARD_BEAT_BYTES], "little")
            mask = strobes >> n * CARD_BEAT_BYTES & (1 << CARD_BEAT_BYTES) - 1
            self._w.send_nowait(axi.AxiWTransaction(wdata=word, wstrb=mask, wlast=n == beats - 1))

    def _read(self, axi_id: int, access: Message) -> None:
        self._ar.send_nowait(
            axi.AxiARTransaction(
                arid=axi_id, araddr=access.address, arsize=2, arburst=AxiBurstType.INCR
            )
        )


class BridgeReads(DmaReads):
    """Read data waits behind the host's writes."""

    def __init__(self, link: Link, bars: Bars) -> None:
        super().__init__(link)
        self._bars = bars

    def drive(self) -> None:
        if not (self._answers and self._bars.writing):
            super().drive()


class BridgeWrites(DmaWrites):
    """A write is answered once it is ordered, long before it lands, and never with an error."""

    def _write(self, axi_id: int, address: int) -> None:
        if not any(int(beat.wstrb) for beat in self._beats):
            raise RuleBroken(f"dma_w: the burst at {address:#x} has no strobe")
        super()._write(axi_id, address)
        self.answer(Message(Kind.WRITE_DONE, 0, self._link.now + _ORDERING_PS, value=axi_id))
