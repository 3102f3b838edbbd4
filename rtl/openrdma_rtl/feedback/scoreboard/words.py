"""The scoreboard's RAM: sets, clears and searches the bits of one word in each cycle."""

from amaranth import C, Cat, Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.records import EventKind
from openrdma.abi.tables import WINDOW_WORD

from ...layouts import Event
from ...lib.bits import delayed, drive, in_slice, log2, low_mask
from ...lib.fifo import slack_queue
from ...lib.pipeline import Pipeline
from ...lib.stream import fired, link, new_pulses, pulses
from ...lib.table import HostWrite, Table
from ...lib.table_bus import TABLE_BUS, depth
from .planner import BIT, Operation
from .walker import Access

_EVENTS = 32


class Words(wiring.Component):
    """The pipeline never stalls: it takes an access only if an event from it would find room.

    Throughput: an access a cycle, to one word or many. Latency: 5 cycles to a ruling.
    """

    tables: In(TABLE_BUS)
    i: In(stream.Signature(Access))
    rulings: Out(pulses(1))
    events: Out(stream.Signature(Event))

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        accesses = new_pulses(Access, "accesses")
        m.d.comb += [accesses.valid.eq(fired(self.i)), accesses.p.eq(self.i.p)]
        p = Pipeline(m, accesses)
        p.access = accesses.p
        self._update(m, p)
        p.step()

        access, job = p.access, p.access.job
        p.any_missing = p.missing.any()
        m.d.sync += self.rulings.valid.eq(p.valid & (access.operation == Operation.RULE))
        m.d.sync += self.rulings.p.eq(job.approve | job.approve_if_missing & p.any_missing)
        p.holes = access.operation == Operation.REPORT
        p.step(keep=(access.operation == Operation.EVENT) | p.holes & p.any_missing)

        room = self._report(m, p)
        # A write by software needs a cycle without an access.
        m.d.comb += self.i.ready.eq(room & ~delayed(m, "host_waits", self.tables.busy))
        p.finish()
        return m

    def _update(self, m: Module, p: Pipeline) -> None:
        size = depth(self._config, tables.SCOREBOARD)
        words, job = Table(m, "bitmaps", WINDOW_WORD, size), p.access.job
        base = job.scoreboard_base[: log2(size)]
        p.index = in_slice(base, job.scoreboard_bits, p.access.first[BIT:])
        p.step()

        access = p.access
        p.read("arrived", words, p.index, bypass=True)
        from_first = ~low_mask(access.first[:BIT], WINDOW_WORD)
        to_last = Cat(C(1, 1), low_mask(access.last_bit, WINDOW_WORD - 1))
        p.in_range = from_first & to_last
        p.whole_range = access.operation != Operation.SET_BITMAP
        p.clears = access.operation == Operation.CLEAR
        p.writes = p.clears | ~p.whole_range | (access.operation == Operation.SET_PSN)
        p.step()
        p.mask = Mux(p.whole_range, p.in_range, p.in_range & p.access.job.bitmap)
        p.wait_for("arrived")

        # A clear bit in a SACK undoes nothing, since SACKs may come out of order.
        word = Mux(p.clears, p.arrived & ~p.mask, p.arrived | p.mask)
        host = HostWrite(self.tables, tables.SCOREBOARD)
        words.write(p.index, word, p.valid & p.writes, host=host)
        p.missing = p.mask & ~p.arrived

    def _report(self, m: Module, p: Pipeline) -> Value:
        """Returns whether the queue has room for the events of all accesses under way."""
        events, first, job = new_pulses(Event, "event"), p.access.first, p.access.job
        m.d.comb += events.valid.eq(p.valid)
        m.d.comb += drive(
            events.p,
            job,
            kind=Mux(p.holes, EventKind.HOLES, job.event),
            psn=Mux(p.holes, first[BIT:] << BIT, first),
            code=Mux(p.holes, 0, job.code),
            entropy=Mux(p.holes, 0, job.entropy),
            missing=Mux(p.holes, p.missing, 0),
        )
        queued, room = slack_queue(m, "queued", events, _EVENTS, p.latency)
        link(m, queued, self.events)
        return room
