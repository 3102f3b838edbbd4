"""Checks each request's form, and where it may write."""

from amaranth import Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers, tables
from openrdma.abi.config import NicConfig
from openrdma.abi.records import RAW_SLOT, RAW_TRAILER
from openrdma.abi.wire import Opcode

from ..layouts import FLAG_BYTES, SIZE, Arrival, ArrivalKind, Request, counts, settings
from ..lib.bits import Expr, assign, build, extend, named
from ..lib.pipeline import Pipeline
from ..lib.stream import drain, fired
from ..lib.table import host_table
from ..lib.table_bus import TABLE_BUS, extend_bus
from ..translation import RegionCheck
from .classifier import has_immediate, is_write
from .rings import PagedRing

_CHECKED = extend(Arrival, port=3)


class Protection(wiring.Component):
    """Gives verdicts only: whether they count depends on the PSN being new. A raw frame gets its
    slot of the raw ring here, and its trailer as `immediate`.

    Throughput: a request every 2 cycles. Latency: 5 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "settings": In(settings(registers.RAW_RING, registers.RAW_CONSUMED)),
                "i": In(stream.Signature(Request)),
                "o": Out(stream.Signature(Arrival)),
                "counts": Out(counts("rx_raw_dropped")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.regions = regions = RegionCheck(self._config, "remote_write", _CHECKED)
        extend_bus(m, self.tables, regions)
        self._check_form(m, regions.i)

        o, checked, item = self.o, regions.o, regions.o.p.item
        ring = PagedRing(m, "raw", self.settings.raw_ring, self.settings.raw_consumed, RAW_SLOT)
        raw = named(m, "raw", item.kind == ArrivalKind.RAW)
        m.d.comb += checked.ready.eq(~o.valid)
        drain(m, o)
        with m.If(fired(checked)):
            denied = item.denied | ((item.size.any() | item.flag) & ~checked.p.allowed)
            m.d.sync += o.valid.eq(1)
            m.d.sync += assign(o.p, item, location=checked.p.location, denied=denied)
            with m.If(raw):
                trailer = build(
                    RAW_TRAILER, length=item.size, port=item.port, sequence=ring.sequence
                )
                m.d.sync += assign(o.p, location=ring.location, immediate=trailer)
                m.d.comb += [ring.take.eq(ring.room), self.counts.rx_raw_dropped.eq(~ring.room)]
                with m.If(~ring.room):
                    m.d.sync += o.p.kind.eq(ArrivalKind.DISCARD)
        return m

    def _check_form(self, m: Module, o: Expr) -> None:
        qps = host_table(m, self._config, self.tables, tables.QP, "pd", "mtu", "flag_mode")
        p = Pipeline(m, self.i)
        p.request = self.i.p
        p.read("qp", qps, p.request.qp)
        p.step()

        request, opcode, size = p.request, p.request.opcode, p.request.size
        mtu = (256 << p.qp.mtu)[:SIZE]
        p.only = opcode.matches(Opcode.WRITE_ONLY, Opcode.WRITE_ONLY_IMM)
        p.last = p.only | opcode.matches(Opcode.WRITE_LAST, Opcode.WRITE_LAST_IMM)
        p.full, p.too_long = size == mtu, (size > mtu) | request.oversize
        p.several, p.whole = request.dmalen > mtu, request.dmalen == size
        p.flag = p.qp.flag_mode & (opcode == Opcode.WRITE_ONLY_IMM) & (size == 0)
        p.extent = (size - 1)[:SIZE]
        p.step()

        request = p.request
        right_size = Mux(p.only, p.whole, p.several & Mux(p.last, request.size.any(), p.full))
        m.d.comb += assign(
            o.p.access,
            key=request.rkey,
            pd=p.qp.pd,
            va=request.va,
            extent=Mux(p.flag, FLAG_BYTES - 1, p.extent),
        )
        m.d.comb += assign(
            o.p.item,
            request,
            last=p.last,
            has_immediate=has_immediate(request.opcode),
            flag=p.flag,
            invalid=~is_write(request.opcode) | p.too_long | ~right_size,
            denied=p.flag & request.va[:2].any(),
        )
        p.finish(o)
