"""Immediates that wait for the packets before them."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig
from openrdma.abi.tables import PAGE_BITS

from ...layouts import Location
from ...lib.bits import Expr, drive, fit, in_slice, log2, low_mask, make, struct
from ...lib.fifo import slack_queue
from ...lib.pipeline import Pipeline
from ...lib.stream import Stream, fired, link, new_pulses, pulses
from ...lib.table import Table
from ...lib.table_bus import TABLE_BUS
from .payloads import RUN, Immediate, StashJob

_OFFSET = Location.as_shape()["offset"].width
_QUEUE = 32


class Stash(wiring.Component):
    """A slot for each RQMSN in flight. Jobs run in order, so a slot is read before it is reused.

    A slot names its owner, so that a peer that skips an RQMSN cannot release what another QP left
    there. Reset clears every slot, since generations restart.

    Throughput: a cycle for each job, and one for each immediate that it gives back.
    Latency: 6 cycles.
    """

    def __init__(self, config: NicConfig, in_flight: int) -> None:
        """`in_flight` jobs may still come after `room` has fallen."""
        self._config, self._in_flight = config, in_flight
        life = log2(config.qps) + 8
        self._target = struct(page=log2(config.pages), word=_OFFSET - 2, tag=16)
        # A completion has no target, and keeps its length there. It sets the top bit, which no
        # length reaches, to differ from a cleared slot.
        self._slot = struct(life=life, lap=1, flag=1, value=32, target=self._target)
        self._cursor = struct(life=life, base=log2(config.flags), bits=4, rqmsn=16, due=RUN)
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(pulses(StashJob)),
                "room": Out(1),
                "o": Out(stream.Signature(Immediate)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        slots = Table(m, "slots", self._slot, self._config.flags)
        jobs = self._queue(m)
        slots.write(jobs.p.index, jobs.p.slot, fired(jobs) & jobs.p.stores, cleared_by=self.tables)

        room, reading = Signal(), Signal()
        cursor = Signal(self._cursor, reset_less=True)
        reads = new_pulses(self._cursor, "reads")
        m.d.comb += [jobs.ready.eq(~reading), reads.valid.eq(reading & room), reads.p.eq(cursor)]
        with m.If(~reading):
            m.d.sync += [reading.eq(jobs.valid & jobs.p.cursor.due.any()), cursor.eq(jobs.p.cursor)]
        with m.Elif(room):
            m.d.sync += [cursor.rqmsn.eq(cursor.rqmsn + 1), cursor.due.eq(cursor.due - 1)]
            m.d.sync += reading.eq(cursor.due != 1)
        m.d.comb += room.eq(self._read(m, slots, reads))
        return m

    def _queue(self, m: Module) -> Stream:
        job, arrival = self.i.p, self.i.p.arrival
        at, base = arrival.location, job.stash.base[: log2(self._config.flags)]
        life = Cat(arrival.qp[: log2(self._config.qps)], job.generation)
        # Cut to its page, the offset is right with any page size, so that need not be kept.
        in_page = low_mask(at.page_size, _OFFSET - PAGE_BITS) & at.offset[PAGE_BITS:]
        target = make(m, "target", self._target, at, word=Cat(at.offset[2:PAGE_BITS], in_page))
        length = Cat(fit(arrival.dmalen, self._target.size - 1), 1)
        slot = make(
            m,
            "slot",
            self._slot,
            life=life,
            lap=_lap(arrival.rqmsn, job.stash.bits),
            flag=arrival.flag,
            value=arrival.immediate,
            target=Mux(arrival.flag, target, length),
        )
        cursor = make(m, "first", self._cursor, job, job.stash, life=life, rqmsn=job.next_rqmsn)
        layout = struct(stores=1, index=len(base), slot=self._slot, cursor=self._cursor)
        packed = new_pulses(layout, "packed")
        index = in_slice(base, job.stash.bits, arrival.rqmsn)
        m.d.comb += packed.valid.eq(self.i.valid)
        m.d.comb += drive(packed.p, job, index=index, slot=slot, cursor=cursor)
        jobs, room = slack_queue(m, "jobs", packed, _QUEUE, self._in_flight)
        m.d.comb += self.room.eq(room)
        return jobs

    def _read(self, m: Module, slots: Table, reads: Stream) -> Value:
        """Returns whether a read may start."""
        p = Pipeline(m, reads, "read")
        cursor = reads.p
        p.life, p.lap = cursor.life, _lap(cursor.rqmsn, cursor.bits)
        p.index = in_slice(cursor.base, cursor.bits, cursor.rqmsn)
        # This stage also gives the job's own write the time to reach the RAM.
        p.step()
        p.read("slot", slots, p.index)
        p.wait_for("slot")

        slot, target = p.slot, p.slot.target
        filled = slot.flag | target.tag[-1]
        location = make(
            m, "location", Location, target, page_size=_OFFSET - PAGE_BITS, offset=target.word << 2
        )
        found = new_pulses(Immediate, "found")
        m.d.comb += drive(
            found.p,
            slot,
            missing=~(filled & (slot.life == p.life) & (slot.lap == p.lap)),
            location=location,
            length=target.as_value(),
        )
        p.finish(found)
        immediates, room = slack_queue(m, "immediates", found, _QUEUE, p.latency)
        link(m, immediates, self.o)
        return room


def _lap(rqmsn: Expr, stash_bits: Expr) -> Value:
    """Each lap of the ring fills every slot, so one bit tells this lap from the last."""
    return rqmsn.bit_select(stash_bits, 1)
