"""Copies an ordered QP's packets from the RX buffer into the pages of the reorder pool."""

from amaranth import C, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig

from ..layouts import POOL_PAGE, SIZE, Action, ActionKind, Location
from ..lib.bits import Expr, drive, log2, low_mask, named, struct
from ..lib.fifo import queue
from ..lib.pipeline import Pipeline
from ..lib.ram import updates
from ..lib.repeat import repeat
from ..lib.stream import Stream, await_response, fired, link, new_pulses, pulses
from ..lib.table import Table
from ..lib.table_bus import TABLE_BUS, extend_bus
from .claims import Claim, PageClaims

_WAITING = 32


def parks(action: Expr) -> Value:
    return action.then.kind == ActionKind.PARK


def pages_to_write(action: Expr) -> Value:
    """A PARK that is next in order has pages to write, just as an UNPARK has."""
    return Mux(parks(action) | (action.then.kind == ActionKind.UNPARK), action.pages, 0)


def descriptor(config: NicConfig) -> data.StructLayout:
    """Of a parked packet: where it goes, and the byte of its page at which it starts."""
    return struct(location=Location, size=SIZE, lane=log2(config.beat_bytes))


class Parking(wiring.Component):
    """Passes actions on in order, and each PARK as it reads the last beat of its payload.

    A packet keeps the lanes in which it arrived, so it may span a beat more than a page has. A page
    is therefore a ring: that beat's bytes take the unused lanes of the first.

    Throughput: a beat a cycle, or an action without payload. Latency: 5 cycles, and at most
    `COPY_LATENCY` more until the last beat is on `parked`.
    """

    COPY_LATENCY = 5
    """With the RX buffer in UltraRAM. In block RAM it is a cycle less."""

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "received": In(updates(config.data_width)),
                "i": In(stream.Signature(Action)),
                "o": Out(stream.Signature(Action)),
                "parked": Out(updates(config.data_width)),
                "descriptors": Out(updates(descriptor(config))),
                "emptied": In(pulses(POOL_PAGE)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lane, claimed = log2(self._config.beat_bytes), self._claim(m)
        action, descriptors = claimed.p, self.descriptors
        m.d.sync += descriptors.valid.eq(fired(claimed) & parks(action))
        m.d.sync += descriptors.index.eq(action.page)
        m.d.sync += drive(descriptors.entry, action, lane=action.start[:lane])

        # A payload that ends with a beat copies the next one too: its frame's iCRC was in that.
        final = (action.start[:lane] + action.size)[lane : log2(self._config.mtu) + 1]
        steps = repeat(m, "step", claimed, Mux(parks(action), final, 0))
        m.d.comb += [self.o.valid.eq(steps.valid & steps.p.last), self.o.p.eq(steps.p.item)]
        m.d.comb += steps.ready.eq(self.o.ready)
        self._copy(m, steps)
        return m

    def _claim(self, m: Module) -> Stream:
        """Each action waits in a queue until its page is free."""
        m.submodules.claims = claims = PageClaims(self._config.reorder_pages)
        extend_bus(m, self.tables, claims)
        link(m, self.emptied, claims.emptied)
        # A claim leaves before its action does, so its queue is never the fuller one.
        action, claim = self.i.p, new_pulses(Claim, "claim")
        m.d.comb += claim.valid.eq(fired(self.i))
        m.d.comb += drive(claim.p, action, fills=parks(action), frees=pages_to_write(action))
        link(m, queue(m, "unclaimed", claim, _WAITING), claims.i)
        return await_response(m, "claimed", queue(m, "waiting", self.i, _WAITING), C(1), claims.o)

    def _copy(self, m: Module, steps: Stream) -> None:
        """The first beat goes last, so that it can be joined with the end of the packet."""
        config, step, action = self._config, steps.p, steps.p.item
        lanes, lane = config.beat_bytes, log2(config.beat_bytes)
        received = Table.mirror(m, "received", self.received, config.rx_buffer_bytes // lanes)
        beats = new_pulses(0, "beats")
        m.d.comb += beats.valid.eq(fired(steps) & parks(action))

        p = Pipeline(m, beats, "copy")
        beat = Mux(step.last, 0, step.number + 1)
        page_beats = config.mtu // lanes
        p.source = action.start[lane:] + beat
        p.target = action.page * page_beats | beat % page_beats
        p.kept_lanes = Mux(step.last, action.start[:lane], 0)
        p.step()
        p.read("data", received, p.source)
        p.wait_for("data")

        assert p.latency + 1 <= self.COPY_LATENCY
        parked, kept = self.parked, named(m, "kept", low_mask(p.kept_lanes, lanes))
        m.d.sync += [parked.valid.eq(p.valid), parked.index.eq(p.target)]
        joined = Signal(config.data_width, reset_less=True)
        for n in range(lanes):
            with m.If(p.valid & ~kept[n]):
                m.d.sync += joined.word_select(n, 8).eq(p.data.word_select(n, 8))
        m.d.comb += parked.entry.eq(joined)
        p.finish()
