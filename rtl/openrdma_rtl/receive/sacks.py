"""Turns the reorder window's answers into SACK and NACK headers."""

from amaranth import Cat, Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import wire
from openrdma.abi.tables import WINDOW_WORD
from openrdma.abi.wire import Mark, NackReason, Opcode

from ..layouts import QP, Reply
from ..lib.bits import assign, log2, low_mask, on_wire, struct
from ..lib.pipeline import Pipeline

ANSWER = struct(
    qp=QP,
    nack=1,
    probe=1,
    psn=24,
    rtx=1,
    ce=1,
    last_hop=1,
    entropy=32,
    timestamp=16,
    udp_length=16,
    probe_id=16,
    cack=24,
    base=14,
    low_word=WINDOW_WORD,
    high_word=WINDOW_WORD,
    ooo_count=13,
    rx_bytes=32,
    mpr=6,
)
"""The trigger, and the responder's state. The two words of the window hold `base` and onwards."""

_NSCC_NACK = 2


class SackBuilder(wiring.Component):
    """Throughput: one every 2 cycles. Latency: 4 cycles."""

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(ANSWER)), "o": Out(stream.Signature(Reply))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        p = Pipeline(m, self.i)
        p.answer = self.i.p
        answer = p.answer
        p.shift = answer.base[: log2(WINDOW_WORD)]
        earlier = low_mask(p.shift, WINDOW_WORD)
        p.bitmap = answer.low_word & ~earlier | answer.high_word & earlier
        p.sack_offset = (answer.base - answer.cack)[: len(answer.base)]
        p.trigger = Mux(answer.probe, answer.probe_id, answer.psn - answer.cack)[:16]
        p.rcvd_bytes = answer.rx_bytes[8:] + answer.rx_bytes[:8].any()
        p.step()
        p.rotate("bitmap", "shift", 1)

        answer = p.answer
        sack = Cat(
            on_wire(
                wire.SETH,
                m=Mux(answer.ce, Mark.SKIP_ONCE, Mark.NONE),
                pr=answer.probe,
                ack_psn_offset=p.trigger,
                entropy=answer.entropy,
                cack_psn=answer.cack,
                mpr=answer.mpr,
                sack_offset=p.sack_offset,
                sack_bitmap=p.bitmap | (p.sack_offset == 0),
            ),
            on_wire(
                wire.CC_STATE,
                tx_timestamp=answer.timestamp,
                ooo_count=answer.ooo_count,
                rcvd_bytes=p.rcvd_bytes,
            ),
        )
        nack = on_wire(
            wire.NETH,
            nack_reason=Mux(answer.last_hop, NackReason.TRIMMED_LASTHOP, NackReason.TRIMMED),
            entropy=answer.entropy,
            nack_psn=answer.psn,
            cc_type=_NSCC_NACK,
            tx_timestamp=answer.timestamp,
        )
        m.d.comb += assign(
            self.o.p,
            answer,
            opcode=Mux(answer.nack, Opcode.NACK, Opcode.SACK),
            psn=Mux(answer.nack, answer.psn, answer.cack),
            body=Mux(answer.nack, nack, sack),
        )
        p.finish(self.o)
        return m
