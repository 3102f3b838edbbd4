"""The event ring. When it is full, events are dropped, so it never holds up the datapath."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import records, registers

from ..layouts import EVENT, STORE, counts, settings
from ..lib.bits import assign, below, build, delayed, log2
from ..lib.stream import fired, merge

_ENTRY = log2(records.EVENT.size)


class EventRing(wiring.Component):
    """Throughput: an event every 2 cycles. Latency: 1 cycle."""

    def __init__(self, sources: int) -> None:
        ring = settings(registers.EVENT_BASE, registers.EVENT_BITS, registers.EVENT_CONSUMED)
        super().__init__(
            {
                "settings": In(ring),
                "time": In(32),
                "i": In(stream.Signature(EVENT)).array(sources),
                "records": Out(stream.Signature(STORE)),
                "counts": Out(counts("events", "events_dropped")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        ring, o = self.settings, self.records
        events = merge(m, "event", self.i)
        produced = Signal(32)
        mask = delayed(m, "mask", below(ring.event_bits, 17))
        used = (produced - ring.event_consumed)[:17]
        room = delayed(m, "room", mask[0] & ((used & ~mask) == 0))
        # `room` is a cycle old, so leave a cycle after each event.
        settled = ~delayed(m, "just_written", fired(o))

        fields = {name: events.p[name] for name, _ in EVENT}
        entry = build(records.EVENT, time=self.time, sequence=produced + 1, **fields)
        address = ring.event_base | Cat(produced[:16] & mask[:16]) << _ENTRY
        m.d.comb += assign(o.p, address=address, data=entry, size_bits=_ENTRY)
        m.d.comb += o.valid.eq(events.valid & settled & room)
        m.d.comb += events.ready.eq(settled & (o.ready | ~room))
        with m.If(ring.event_bits == 0):
            m.d.sync += produced.eq(ring.event_consumed)
        with m.Elif(fired(o)):
            m.d.sync += produced.eq(produced + 1)
        m.d.sync += assign(self.counts, events=fired(o), events_dropped=fired(events) & ~room)
        return m
