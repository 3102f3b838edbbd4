"""The two ports on which the host is the master."""

from collections import deque

from cocotbext.axi import AxiBurstType
from cocotbext.axi import axi_channels as axi
from cocotbext.axi import axil_channels as axil

from ..handshake import RuleBroken
from ..messages import DOORBELL_RESPONSES, Kind, Message
from .link import Link, taken


class Doorbell:
    def __init__(self, link: Link) -> None:
        self.bursts: deque[Message] = deque()
        self._link = link
        self._aw = link.attach("doorbell_aw", "s_axi_doorbell", axi.AxiAWSource)
        self._w = link.attach("doorbell_w", "s_axi_doorbell", axi.AxiWSource)
        self._b = link.attach("doorbell_b", "s_axi_doorbell", axi.AxiBSink)
        self._sent = self._answered = 0
        link.pins.s_axi_doorbell_rready.value = 1

    def drive(self) -> None:
        self._aw.pause, self._w.pause = self._link.pause(), self._link.pause()
        self._b.pause = self._sent - self._answered < DOORBELL_RESPONSES and self._link.pause()
        for burst in self._link.due(self.bursts):
            skip = burst.address % 8
            data = int.from_bytes(burst.data, "little") << 8 * skip
            strobes = (1 << len(burst.data)) - 1 << skip
            last = max(0, skip + len(burst.data) - 1) // 8
            self._aw.send_nowait(
                axi.AxiAWTransaction(
                    awid=self._sent % 256,
                    awaddr=burst.address,
                    awlen=last,
                    awsize=3,
                    awburst=AxiBurstType.INCR,
                )
            )
            for n in range(last + 1):
                word, mask = data >> 64 * n & (1 << 64) - 1, strobes >> 8 * n & 0xFF
                self._w.send_nowait(axi.AxiWTransaction(wdata=word, wstrb=mask, wlast=n == last))
            self._sent += 1

    def sample(self) -> None:
        address, data = (self._link.handshakes[name] for name in ("doorbell_aw", "doorbell_w"))
        # Under stalls, one channel may rightly wait for the other.
        offered = (all if self._link.board.stall else any)((address.offered, data.offered))
        if offered and not (address.moved or data.moved):
            raise RuleBroken("doorbell: the port made a write wait")
        for b in taken(self._b):
            if self._answered == self._sent or int(b.bid) != self._answered % 256:
                raise RuleBroken(f"doorbell_b: a response with ID {int(b.bid)}, which is not due")
            if int(b.bresp):
                raise RuleBroken("doorbell_b: an error response")
            self._answered += 1

    def reset(self) -> None:
        self._answered = self._sent = 0


class Control:
    """AXI keeps no order between reads and writes, so each kind waits for the other's answers."""

    def __init__(self, link: Link) -> None:
        self.accesses: deque[Message] = deque()
        self._link = link
        self._aw = link.attach("ctrl_aw", "s_axil_ctrl", axil.AxiLiteAWSource)
        self._w = link.attach("ctrl_w", "s_axil_ctrl", axil.AxiLiteWSource)
        self._b = link.attach("ctrl_b", "s_axil_ctrl", axil.AxiLiteBSink)
        self._ar = link.attach("ctrl_ar", "s_axil_ctrl", axil.AxiLiteARSource)
        self._r = link.attach("ctrl_r", "s_axil_ctrl", axil.AxiLiteRSink)
        self._issued: deque[int] = deque()

    def drive(self) -> None:
        if self._link.board.stall:
            for channel in self._aw, self._w, self._b, self._ar, self._r:
                channel.pause = self._link.pause()
        if not self.accesses or self._aw.count() or self._w.count() or self._ar.count():
            return
        access = self.accesses[0]
        if access.time > self._link.now or (self._issued and self._issued[0] != access.kind):
            return
        self._issued.append(self.accesses.popleft().kind)
        if access.kind == Kind.WRITE_REGISTER:
            self._aw.send_nowait(axil.AxiLiteAWTransaction(awaddr=access.address))
            self._w.send_nowait(axil.AxiLiteWTransaction(wdata=access.value, wstrb=0xF))
        else:
            self._ar.send_nowait(axil.AxiLiteARTransaction(araddr=access.address))

    def sample(self) -> None:
        for b in taken(self._b):
            self._answer(Kind.WRITE_REGISTER, 0, bool(int(b.bresp)))
        for r in taken(self._r):
            self._answer(Kind.READ_REGISTER, int(r.rdata), bool(int(r.rresp)))

    def reset(self) -> None:
        while self._issued:
            self._answer(self._issued[0], 0, True)

    def _answer(self, kind: int, value: int, error: bool) -> None:
        if not self._issued or self._issued.popleft() != kind:
            raise RuleBroken("ctrl: a response to no request")
        self._link.send(Kind.REGISTER_DONE, value=value, error=error)
