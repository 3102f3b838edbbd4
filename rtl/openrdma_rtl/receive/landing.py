"""Holds records in order until memory has answered their writes."""

from amaranth import Module, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig

from ..layouts import QP, QpError, QpFault
from ..lib.bits import delayed, drive, extend, named, struct
from ..lib.fifo import queue, slack_queue
from ..lib.pipeline import Pipeline
from ..lib.ram import updates
from ..lib.stream import await_response, drain, fired, new_pulses, pulses
from ..lib.table import Table

IN_FLIGHT = 2
"""The stages between `room` and `o`."""


class Landing(wiring.Component):
    """A record that has `issued` a write waits for the next response, and all behind it wait too.

    It is `broken` if that response is an error, or if its page had gone. A QP's first broken record
    `stops_qp`: it leaves only once `faults` has taken its fault, and the next is not looked at
    before. So each later record of that QP finds `qp_failed`.

    It holds `depth` records. While `has_room`, `i` is sure to take IN_FLIGHT more.

    Throughput: a record a cycle while there is `room`. Latency: its queue's, and IN_FLIGHT.
    """

    def __init__(self, config: NicConfig, item: ShapeLike, depth: int) -> None:
        self._config, self._depth = config, depth
        record = struct(item=item, qp=QP, raw=1, issued=1, page_gone=1)
        super().__init__(
            {
                "errors": In(updates(QpError)),
                "i": In(stream.Signature(record)),
                "has_room": Out(1),
                "responses": In(pulses(1)),
                "room": In(1),
                "o": Out(pulses(extend(record, broken=1, qp_failed=1, stops_qp=1))),
                "faults": Out(stream.Signature(QpFault)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        waiting, has_room = slack_queue(m, "waiting", self.i, self._depth, IN_FLIGHT)
        m.d.comb += self.has_room.eq(has_room)
        # A write may start, and be answered, while its record still waits to be taken.
        errors = queue(m, "answers", self.responses, 2 * self._depth)
        answered = await_response(m, "answered", waiting, waiting.p.issued, errors)
        paused = Signal()
        taken = new_pulses(0, "taken")
        m.d.comb += [answered.ready.eq(self.room & ~paused), taken.valid.eq(fired(answered))]

        p = Pipeline(m, taken)
        p.record = answered.p
        p.broken = (p.record.issued & errors.p) | p.record.page_gone
        # A raw frame has no QP to stop.
        p.faulty = p.broken & ~p.record.raw
        with m.If(p.valid & p.faulty):
            m.d.sync += paused.eq(1)
        qps = self._config.qps
        failures = Table.mirror(m, "errors", self.errors, qps, "write_failed", latency=IN_FLIGHT)
        p.read("qp", failures, p.record.qp)
        p.wait_for("qp")

        # While it is paused nothing follows, so the last stage keeps the record of the fault.
        o, faults = self.o, self.faults
        stops_qp = named(m, "stops_qp", p.faulty & ~p.qp.write_failed)
        drain(m, faults)
        with m.If(p.valid & stops_qp):
            m.d.sync += faults.valid.eq(1)
        m.d.comb += drive(faults.p, qp=p.record.qp, cause=Cause.DMA_WRITE)
        m.d.comb += o.valid.eq((p.valid & ~stops_qp) | delayed(m, "reported", fired(faults)))
        m.d.comb += drive(
            o.p, p.record, broken=p.broken, qp_failed=p.qp.write_failed, stops_qp=stops_qp
        )
        with m.If(o.valid & p.faulty):
            m.d.sync += paused.eq(0)
        p.finish()
        return m
