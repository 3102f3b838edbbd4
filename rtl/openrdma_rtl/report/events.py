"""The event ring. When it is full, events are dropped, so it never holds up the datapath."""

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import records, registers

from ..layouts import Event, Store, counts, settings
from ..lib.bits import build, delayed, drive, fields_of, log2
from ..lib.ring import RingProducer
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
                "i": In(stream.Signature(Event)).array(sources),
                "records": Out(stream.Signature(Store)),
                "counts": Out(counts("events", "events_dropped")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        given, o = self.settings, self.records
        events = merge(m, "event", self.i)
        ring = RingProducer(m, "ring", given.event_bits, given.event_consumed)
        # `room` is a cycle old, so leave a cycle after each event.
        settled = ~delayed(m, "just_written", fired(o))

        fields = {name: events.p[name] for name in fields_of(Event)}
        entry = build(records.EVENT, time=self.time, sequence=ring.sequence, **fields)
        address = given.event_base | ring.slot << _ENTRY
        m.d.comb += drive(o.p, address=address, data=entry, size_bits=_ENTRY)
        m.d.comb += o.valid.eq(events.valid & settled & ring.room)
        m.d.comb += events.ready.eq(settled & (o.ready | ~ring.room))
        m.d.comb += ring.take.eq(fired(o))
        m.d.sync += drive(self.counts, events=fired(o), events_dropped=fired(events) & ~ring.room)
        return m
