"""The ring that holds each frame until its payload has been placed."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig

from ..layouts import BUFFER_ADDRESS
from ..lib import axi
from ..lib.bits import assign, delayed, log2
from ..lib.ram import updates
from ..lib.stream import pulses
from .parser import beat_layout

REQUESTS = 512
"""Frames that can wait for the responder."""


class RxBuffer(wiring.Component):
    """Every frame goes in, since its worth is not known until its end. Space comes back in order:
    up to the end of each request when that is `released`, or past everything `judged` so far when
    no request is held.

    Throughput: a beat a cycle, without stalls. Latency: 1 cycle.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "s_axis": In(axi.rx_stream(config.data_width)),
                "received": Out(updates(config.data_width)),
                "o": Out(pulses(beat_layout(config))),
                "judged": In(pulses(BUFFER_ADDRESS)),
                "held": In(1),
                "released": In(pulses(BUFFER_ADDRESS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, o = self.s_axis, self.o
        depth = self._config.rx_buffer_bytes // self._config.beat_bytes
        head = Signal(log2(depth))
        tail = Signal(log2(depth))
        full = delayed(m, "full", (head - tail)[: len(head)] >= depth - 4)

        m.d.sync += o.valid.eq(bus.tvalid)
        with m.If(bus.tvalid):
            m.d.sync += head.eq(head + ~full)
            m.d.sync += assign(
                o.payload,
                data=bus.tdata,
                keep=bus.tkeep,
                last=bus.tlast,
                port=bus.tid,
                bad=bus.tuser,
                lost=full,
                position=head,
            )
        m.d.comb += [
            self.received.valid.eq(o.valid & ~o.payload.lost),
            self.received.index.eq(o.payload.position),
            self.received.entry.eq(o.payload.data),
        ]

        holding = Signal(range(8 * REQUESTS))
        judged = Signal.like(head)
        m.d.sync += holding.eq(holding + self.held - self.released.valid)
        with m.If(self.judged.valid):
            m.d.sync += judged.eq(self.judged.payload)
        with m.If(self.released.valid):
            m.d.sync += tail.eq(self.released.payload)
        with m.Elif(holding == 0):
            m.d.sync += tail.eq(judged)
        return m
