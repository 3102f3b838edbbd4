"""From the bridge's one wide port to the doorbell and the registers."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.card import (
    CARD_BEAT_BYTES,
    CARD_DATA_WIDTH,
    CONTROL_BAR_BYTES,
    DOORBELL_BRIDGE_ADDRESS,
)
from openrdma.abi.config import NicConfig

from ..lib import axi
from ..lib.bits import Expr, assign, choose, encode, log2, lowest, named, spread, struct
from ..lib.channels import offered
from ..lib.fifo import queue
from ..lib.stream import drain, fired, fork, free, link, new_stream, pulses, skid
from ..submit.doorbell import doorbell_bus

BRIDGE_ID_BITS = 4

ACCESS = struct(write=1, word=log2(CONTROL_BAR_BYTES // 4), value=32, whole=1)

_WORDS = CARD_BEAT_BYTES // 4
_BAR_BIT = log2(DOORBELL_BRIDGE_ADDRESS)
_ROW_BITS = _BAR_BIT - log2(CARD_BEAT_BYTES)
_BEAT = struct(
    read=1, doorbell=1, row=_ROW_BITS, words=_WORDS, data=CARD_DATA_WIDTH, strb=CARD_BEAT_BYTES
)
_WORD = struct(read=1, doorbell=1, word=_ROW_BITS + log2(_WORDS), data=64, strb=8)
_ACCESSES = 512


def bridge_bus() -> wiring.Signature:
    return axi.axi4(64, CARD_DATA_WIDTH, BRIDGE_ID_BITS)


class Inbound(wiring.Component):
    """Each strobed 8 bytes of the doorbell BAR are a token, and each 4 of the control BAR a write.

    The bridge holds DMA read data behind a write until that is answered, so writes are queued and
    answered at once. Register accesses have a second queue, in which a slow one delays no token.
    Every answer is OKAY: an error would reach the host as a PCIe fault. A read gives the one word
    that it addresses, and zeros around it.

    Throughput: a token or word a cycle. Latency: 3 cycles to the doorbell.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(
            {
                "s_axi": In(bridge_bus()),
                "m_axi_doorbell": Out(doorbell_bus(config)),
                "accesses": Out(stream.Signature(ACCESS)),
                "answers": In(pulses(32)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beats, reads = new_stream(_BEAT, "beat"), self._reads(m)
        writes = self._writes(m)
        m.d.comb += [
            beats.valid.eq(reads.valid | writes.valid),
            beats.p.eq(writes.p),
            reads.ready.eq(beats.ready),
            writes.ready.eq(beats.ready & ~reads.valid),
        ]
        with m.If(reads.valid):
            words = 1 << reads.p[: log2(_WORDS)]
            m.d.comb += assign(
                beats.p, read=1, doorbell=0, row=reads.p[log2(_WORDS) :], words=words
            )
        self._deliver(m, skid(m, "held", self._split(m, queue(m, "beats", beats, 32))))
        return m

    def _writes(self, m: Module) -> Expr:
        bus, o = self.s_axi, new_stream(_BEAT, "written")
        aw, w = (skid(m, f"{name}_held", offered(m, bus, name)) for name in ("aw", "w"))
        finished = new_stream(BRIDGE_ID_BITS, "finished")
        response = queue(m, "response", finished, 16)
        m.d.comb += [bus.bvalid.eq(response.valid), bus.bid.eq(response.p)]
        m.d.comb += response.ready.eq(bus.bready)

        # The address stays on offer until its last beat.
        in_burst, following = Signal(), Signal(12)
        offset = named(m, "offset", Mux(in_burst, following, aw.p.addr[:12]))
        m.d.comb += [
            o.valid.eq(aw.valid & w.valid & finished.ready),
            w.ready.eq(fired(o)),
            aw.ready.eq(fired(o) & w.p.last),
            finished.valid.eq(aw.ready),
            finished.p.eq(aw.p.id),
        ]
        with m.If(fired(o)):
            m.d.sync += [in_burst.eq(~w.p.last), following.eq(offset + (1 << aw.p.size))]
        m.d.comb += assign(
            o.p,
            w.p,
            doorbell=aw.p.addr[_BAR_BIT],
            row=Cat(offset[log2(CARD_BEAT_BYTES) :], aw.p.addr[12:]),
            words=Cat(w.p.strb.word_select(n, 4).any() for n in range(_WORDS)),
        )
        return o

    def _reads(self, m: Module) -> Expr:
        """One at a time. Returns the stream of the control words asked for."""
        bus, o = self.s_axi, new_stream(ACCESS["word"].width, "asked")
        busy, left, value = Signal(), Signal(8), Signal(32)
        lane = spread(named(m, "lane", (1 << o.p[: log2(_WORDS)])[:_WORDS]), 32)
        m.d.comb += [bus.arready.eq(~busy), bus.rlast.eq(left == 0)]
        m.d.comb += bus.rdata.eq(value.replicate(_WORDS) & lane)
        drain(m, o)
        with m.If(bus.arvalid & ~busy):
            doorbell = bus.araddr[_BAR_BIT]
            m.d.sync += [busy.eq(1), left.eq(bus.arlen), bus.rid.eq(bus.arid)]
            m.d.sync += [o.valid.eq(~doorbell), o.p.eq(bus.araddr[2:]), bus.rvalid.eq(doorbell)]
        with m.If(self.answers.valid):
            m.d.sync += [bus.rvalid.eq(1), value.eq(self.answers.payload)]
        with m.If(bus.rvalid & bus.rready):
            m.d.sync += [left.eq(left - 1), value.eq(0)]
            m.d.sync += [bus.rvalid.eq(~bus.rlast), busy.eq(~bus.rlast)]
        return o

    def _split(self, m: Module, beats: Expr) -> Expr:
        """A beat's words come out lowest first, in pairs if they are tokens."""
        o = new_stream(_WORD, "word")
        current = Signal(_BEAT, reset_less=True)
        pending = Signal(_WORDS)
        first = named(m, "first", lowest(pending))
        rest = named(m, "rest", pending & ~first)
        index = named(m, "index", encode(first))
        given = beats.p.words
        pairs = Cat(Cat(given[n : n + 2].any(), C(0, 1)) for n in range(0, _WORDS, 2))
        m.d.comb += beats.ready.eq(free(o) & ~rest.any())
        with m.If(free(o)):
            m.d.sync += [o.valid.eq(pending.any()), pending.eq(rest)]
            data = choose(index[1:], [current.data.word_select(n, 64) for n in range(_WORDS // 2)])
            strb = choose(index[1:], [current.strb.word_select(n, 8) for n in range(_WORDS // 2)])
            m.d.sync += assign(o.p, current, word=Cat(index, current.row), data=data, strb=strb)
        with m.If(fired(beats)):
            m.d.sync += current.eq(beats.p)
            m.d.sync += pending.eq(Mux(beats.p.doorbell, pairs, given))
        return o

    def _deliver(self, m: Module, words: Expr) -> None:
        bus, word = self.m_axi_doorbell, words.p
        aw, w, access = new_stream(0, "ring"), new_stream(0, "token"), new_stream(ACCESS, "access")
        fork(m, "deliver", words, (aw, word.doorbell), (w, word.doorbell), (access, ~word.doorbell))
        m.d.comb += [
            bus.awvalid.eq(aw.valid),
            bus.awaddr.eq(word.word << 2),
            bus.awsize.eq(3),
            bus.awburst.eq(axi.INCR),
            aw.ready.eq(bus.awready),
            bus.wvalid.eq(w.valid),
            bus.wdata.eq(word.data),
            bus.wstrb.eq(word.strb),
            bus.wlast.eq(1),
            w.ready.eq(bus.wready),
            bus.bready.eq(1),
        ]
        m.d.comb += assign(
            access.p,
            write=~word.read,
            word=word.word,
            value=word.data.word_select(word.word[0], 32),
            whole=word.strb.word_select(word.word[0], 4).all(),
        )
        link(m, queue(m, "accesses", access, _ACCESSES), self.accesses)
