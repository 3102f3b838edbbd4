"""From the core's DMA port to the bridge."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.card import CARD_DATA_WIDTH

from ..lib import axi
from ..lib.bits import Expr, delayed, named
from ..lib.channels import offer, offered, sliced
from ..lib.stream import fired, new_stream
from .frames import inside_frame
from .inbound import bridge_bus

_COUNT_BITS = 12


class Outbound(wiring.Component):
    """A register slice on each channel. The core's bursts already keep the bridge's rules.

    During `stop` no burst begins, and `idle` rises once all that have begun are answered. The core
    can then be reset without leaving the bridge in the middle of one.

    Throughput: a beat a cycle on each channel. Latency: 1 cycle.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "s_axi": In(axi.axi4(64, CARD_DATA_WIDTH, 2)),
                "m_axi": Out(bridge_bus()),
                "stop": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        core, bridge = self.s_axi, self.m_axi
        given = {channel: offered(m, core, channel) for channel in ("aw", "w", "ar")}
        aw, w, ar = (new_stream(i.p.shape(), f"open_{channel}") for channel, i in given.items())
        in_burst = inside_frame(m, "burst", fired(w), w.p.last)
        # An address goes together with its first beat, so neither can be stopped alone.
        offers = given["aw"].valid & given["w"].valid
        starts = named(m, "starts", ~self.stop & ~in_burst & offers & aw.ready & w.ready)
        gates = {"aw": (aw, starts), "w": (w, starts | in_burst), "ar": (ar, ~self.stop)}
        for channel, (o, is_open) in gates.items():
            i = given[channel]
            m.d.comb += [o.valid.eq(i.valid & is_open), i.ready.eq(o.ready & is_open), o.p.eq(i.p)]
            offer(m, sliced(m, channel, o), bridge, channel)
        b, r = (sliced(m, channel, offered(m, bridge, channel)) for channel in "br")
        offer(m, b, core, "b")
        offer(m, r, core, "r")

        writes = _unanswered(m, "writes", starts, fired(b))
        reads = _unanswered(m, "reads", fired(ar), fired(r) & r.p.last)
        m.d.sync += self.idle.eq(self.stop & delayed(m, "stopped", self.stop) & ~writes & ~reads)
        return m


def _unanswered(m: Module, name: str, asked: Expr, answered: Expr) -> Expr:
    count = Signal(_COUNT_BITS, name=name)
    m.d.sync += count.eq(count + delayed(m, f"{name}_asked", asked) - answered)
    return count.any()
