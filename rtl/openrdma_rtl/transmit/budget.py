"""Holds packets back until there is room for them, here and at the responder."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.records import PacketKind

from ..layouts import Packet, settings
from ..lib.bits import Expr, delayed, log2
from ..lib.stream import fired, pulses

# In half cycles of the reorder window. A packet's cost includes its share of the unasked SACKs.
_PACKET_COST = 7
_ANSWERED_COST = 12
_FLAG_COST = 20
_BURST = 64


class FetchBudget(wiring.Component):
    """Lets a packet leave the scheduler only when the buffer has room for its payload.

    So read data is never stalled, and no more than FETCH_LIMIT waits ahead of a resend.

    It also keeps small packets to the rate at which a responder takes them. No window can: those of
    a few hundred QPs add up to far more than a responder's queue, even at their smallest.

    Throughput: after a short burst, a packet every 3.5 cycles, one with AckReq every 6 and a flag
    every 10. Latency: none.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(settings(registers.FETCH_LIMIT)),
                "i": In(stream.Signature(Packet)),
                "o": Out(stream.Signature(Packet)),
                "freed": In(pulses(8)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        capacity = config.fetch_bytes // config.beat_bytes
        # `room` lags by two cycles, so three more packets may pass after the limit is reached.
        ceiling = capacity - 3 * (config.mtu // config.beat_bytes + 2)
        wanted = self.settings.fetch_limit[log2(config.beat_bytes) :]
        limit = delayed(m, "limit", Mux(wanted < ceiling, wanted, ceiling))
        beats = Signal(range(capacity + 1))
        packets = Signal(range(config.reads + 4))
        fits = (beats <= limit) & (packets < config.reads - 2)
        room = delayed(m, "room", fits & self._pace(m))
        m.d.comb += [
            self.o.valid.eq(self.i.valid & room),
            self.o.p.eq(self.i.p),
            self.i.ready.eq(self.o.ready & room),
        ]
        passed = delayed(m, "passed", fired(self.i))
        taken = delayed(m, "taken", Mux(fired(self.i), self.i.p.reserved_beats, 0))
        freed = self.freed
        m.d.sync += beats.eq(beats + taken - Mux(freed.valid, freed.payload, 0))
        m.d.sync += packets.eq(packets + passed - freed.valid)
        return m

    def _pace(self, m: Module) -> Expr:
        """Whether the responder would have caught up, but for a short burst."""
        packet = self.i.p
        flag = packet.kind == PacketKind.SIGNAL
        cost = Mux(flag, _FLAG_COST, Mux(packet.ar, _ANSWERED_COST, _PACKET_COST))
        charged = delayed(m, "charged", Mux(fired(self.i), cost, 0))
        debt = Signal(range(_BURST + 4 * _FLAG_COST))
        m.d.sync += debt.eq(debt + charged - Mux(debt[1:].any(), 2, 0))
        return debt < _BURST
