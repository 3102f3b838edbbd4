"""The one place where a QP goes to ERROR."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.records import EventKind

from ..layouts import QP, Event, QpError, QpFault, counts
from ..lib.bits import any_of, assign, lowest, named
from ..lib.ram import Ram, updates
from ..lib.stream import drain, new_stream
from ..lib.table import host_table, publish, share_writes
from ..lib.table_bus import TABLE_BUS, selected, written


class Faults(wiring.Component):
    """Keeps a QP's first cause, and tells the other blocks, the driver and the GPU.

    A fault is taken only once every copy of `errors` has it, so whatever its source looks up next
    sees the QP stopped.

    Throughput: a fault every 4 cycles.
    """

    def __init__(self, config: NicConfig, sources: int) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(QpFault)).array(sources),
                "errors": Out(updates(QpError)),
                "events": Out(stream.Signature(Event)),
                "status_changed": Out(stream.Signature(QP)),
                "progress_changed": Out(stream.Signature(QP)),
                "counts": Out(counts("qp_errors")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus = self._config, self.tables
        stop = new_stream(QpFault, "stop")
        drain(m, stop)
        with m.If(selected(bus, tables.QP_STOP)):
            m.d.sync += stop.valid.eq(1)
        with m.If(stop.valid):
            m.d.comb += bus.busy.eq(1)
        m.d.comb += assign(stop.p, qp=bus.index, cause=written(bus, tables.QP_STOP).cause)
        sources = [*self.i, stop]

        fault = Signal(QpFault)
        grant = Signal(len(sources))
        errors = Ram(m, "errors", QpError, config.qps)
        before = errors.read(fault.qp)
        qp = host_table(m, config, bus, tables.QP, "state", "generation").read(fault.qp)
        first = named(m, "first", ~before.stopped & fault.cause.any())
        after = Signal(QpError)
        recording = Signal()
        m.d.comb += assign(
            after,
            cause=Mux(first, fault.cause, before.cause),
            stopped=before.stopped | first,
            write_failed=before.write_failed | (fault.cause == Cause.DMA_WRITE),
        )
        write = share_writes(m, bus, tables.QP_START, 0, fault.qp, after, recording)
        errors.write(*write)
        publish(m, self.errors, *write)

        notices = (self.events, self.status_changed, self.progress_changed)
        drain(m, *notices)
        with m.FSM():
            with m.State("CHOOSE"):
                chosen = named(m, "chosen", lowest(Cat(source.valid for source in sources)))
                payloads = [Mux(chosen[n], source.p, 0) for n, source in enumerate(sources)]
                m.d.sync += [grant.eq(chosen), fault.eq(any_of(payloads))]
                with m.If(chosen.any()):
                    m.next = "READ"
            with m.State("READ"), m.If(~Cat(notice.valid for notice in notices).any()):
                m.next = "RECORD"
            with m.State("RECORD"):
                with m.If(first & (qp.state != tables.QpState.RESET)):
                    m.d.sync += [notice.valid.eq(1) for notice in notices]
                    m.d.comb += self.counts.qp_errors.eq(1)
                m.d.comb += recording.eq(1)
                m.d.sync += [
                    self.status_changed.p.eq(fault.qp),
                    self.progress_changed.p.eq(fault.qp),
                ]
                m.d.sync += assign(
                    self.events.p, qp, kind=EventKind.ERROR, qp=fault.qp, code=fault.cause
                )
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += [source.ready.eq(grant[n]) for n, source in enumerate(sources)]
                m.next = "CHOOSE"
        return m
