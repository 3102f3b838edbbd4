"""The context table, which turns a token back into a work request."""

from amaranth import Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.records import PacketKind
from openrdma.abi.wire import Opcode

from ..layouts import FLAG_BYTES, SIZE, Access, Packet, Work
from ..lib.bits import assign, log2, struct
from ..lib.pipeline import Pipeline
from ..lib.ram import Ram
from ..lib.table import host_table, share_writes
from ..lib.table_bus import TABLE_BUS, written

_FIELDS = (
    "valid", "qp", "lkey", "rkey", "src_base", "dst_base", "src_stride", "dst_stride",
    "flag_base", "flag_rkey", "own_flag", "flag_by_destination",
)  # fmt: skip


class ContextTable(wiring.Component):
    """Rebuilds the work request for each packet, first send or resend, and cuts out its segment.

    `access` is the rest of the message in local memory, so the first packet checks all of it.

    Throughput: a packet every 2 cycles. Latency: 4 cycles.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "i": In(stream.Signature(Packet)),
                "o": Out(stream.Signature(struct(access=Access, item=Work))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, bus = self._config, self.tables
        p = Pipeline(m, self.i)
        p.packet = self.i.p
        p.remaining = (p.packet.value - (p.packet.offset << 8))[:32]
        counts = Ram(m, "counts", 32, config.contexts)
        p.read("context", host_table(m, config, bus, tables.CONTEXT, *_FIELDS), p.packet.context)
        p.read("count", counts, p.packet.context)
        p.read("qp", host_table(m, config, bus, tables.QP, "pd", "mtu"), p.packet.qp)
        p.step()

        packet, context = p.packet, p.context
        p.value = Mux(packet.counted, p.count + 1, packet.value)[:32]
        initial = written(bus, tables.CONTEXT).count
        counted = p.moves & packet.counted
        counts.write(
            *share_writes(m, bus, tables.CONTEXT, initial, packet.context, p.count + 1, counted)
        )
        own = packet.counted & ~context.flag_by_destination
        p.destination = Mux(own, context.own_flag, packet.destination)
        self._segment(p)
        self._addresses(p)

        work = self.o.p.item
        m.d.comb += assign(
            self.o.p.access,
            key=p.lkey,
            pd=p.qp.pd,
            any_pd=p.packet.kind == PacketKind.RAW,
            va=p.local_va,
            extent=p.extent,
        )
        m.d.comb += assign(work.packet, p.packet, value=p.value, destination=p.destination)
        m.d.comb += assign(
            work,
            opcode=p.opcode,
            size=p.size,
            remote_va=p.remote_va,
            rkey=p.rkey,
            unbound=p.unbound,
        )
        p.finish(self.o)
        return m

    def _segment(self, p: Pipeline) -> None:
        packet, context = p.packet, p.context
        raw, probe = packet.kind == PacketKind.RAW, packet.kind == PacketKind.PROBE
        p.signal = packet.kind == PacketKind.SIGNAL
        p.mtu = Mux(raw, self._config.mtu, 256 << p.qp.mtu)[:SIZE]
        p.last = p.remaining <= p.mtu
        p.first = packet.offset == 0
        p.extent = (p.remaining - 1)[:32]
        owner = context.qp == packet.qp[: log2(self._config.qps)]
        p.unbound = ~probe & ~(context.valid & (raw | owner))

    def _addresses(self, p: Pipeline) -> None:
        packet, context = p.packet, p.context
        stride = Mux(p.signal, FLAG_BYTES, context.dst_stride)
        # Halves of a stride, so that each product fits one DSP block.
        p.src_low = packet.source * context.src_stride[:16]
        p.src_high = packet.source * context.src_stride[16:]
        p.dst_low, p.dst_high = p.destination * stride[:16], p.destination * stride[16:]
        p.src_base, p.lkey = context.src_base, context.lkey
        p.dst_base = Mux(p.signal, context.flag_base, context.dst_base)
        p.rkey = Mux(p.signal, context.flag_rkey, context.rkey)
        p.step()

        offset = p.packet.offset << 8
        p.src_start, p.dst_start = (p.src_base + offset)[:64], (p.dst_base + offset)[:64]
        p.src_index, p.dst_index = p.src_low + (p.src_high << 16), p.dst_low + (p.dst_high << 16)
        probe = p.packet.kind == PacketKind.PROBE
        p.size = Mux(p.signal | probe, 0, Mux(p.last, p.remaining[:SIZE], p.mtu))
        put = Mux(
            p.last,
            Mux(p.first, Opcode.WRITE_ONLY, Opcode.WRITE_LAST),
            Mux(p.first, Opcode.WRITE_FIRST, Opcode.WRITE_MIDDLE),
        )
        p.opcode = Mux(probe, Opcode.PROBE, Mux(p.signal, Opcode.WRITE_ONLY_IMM, put))
        p.step()

        p.local_va = (p.src_start + p.src_index)[:64]
        p.remote_va = (p.dst_start + p.dst_index)[:64]
        p.step()
