"""Gives each SACK the two words of the window that hold its bitmap."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi.config import NicConfig
from openrdma.abi.tables import WINDOW_WORD

from ...lib.bits import drive, low_mask
from ...lib.fifo import queue
from ...lib.pipeline import Pipeline
from ...lib.ram import updates
from ...lib.stream import Stream, await_response, fork, new_pulses, new_stream, pulses
from ...lib.table import WRITE_LATENCY, Table
from ..sacks import ANSWER
from .accept import MOST_LATENCY, REFUSED
from .payloads import BIT, Pending, WordRequest, WordResponse

_WAITING = 8
"""SACKs whose words are being read: enough for the window's latency."""


class _Words(data.Struct):
    low_word: WINDOW_WORD
    high_word: WINDOW_WORD
    refused: 1


class Bitmaps(wiring.Component):
    """A word is read later than its SACK's other fields, so the PSNs that cack has passed since
    are filled in. The two reads are at most one arrival apart, so they agree.

    A SACK is dropped if its QP has refused a request meanwhile, which the window may show as
    accepted. `done` pulses for each reply that is given or dropped.

    Throughput: a reply every 2 cycles, or every 4 if it has a bitmap. Latency: 3 cycles, or 15.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(Pending)),
                "reads": Out(stream.Signature(WordRequest)),
                "words": In(pulses(WordResponse)),
                "refusals": In(updates(REFUSED)),
                "o": Out(stream.Signature(ANSWER)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        waiting = queue(m, "waiting", self._request(m), _WAITING)
        # One more SACK than can wait may have asked for its words.
        pairs = queue(m, "pairs", self._collect(m), 2 * _WAITING)
        has_bitmap = waiting.p.has_bitmap
        p = Pipeline(m, await_response(m, "whole", waiting, has_bitmap, pairs), "answer")
        p.reply, p.words = waiting.p, _Words(Mux(has_bitmap, pairs.p, 0))
        p.base = (waiting.p.echo.cack + waiting.p.sack_offset)[: ANSWER["base"].width]
        m.d.sync += self.done.eq(p.moves)
        p.step(keep=~p.words.refused)

        reply = p.reply
        fields = {"base": p.base, "probe_id": reply.psn, "rx_bytes": reply.echo.rcvd_bytes << 8}
        m.d.comb += drive(self.o.p, reply, reply.echo, p.words, **fields)
        p.finish(self.o)
        return m

    def _request(self, m: Module) -> Stream:
        p = Pipeline(m, self.i, "request")
        p.reply = self.i.p
        p.word = (self.i.p.echo.cack + self.i.p.sack_offset)[BIT:]
        p.step()
        both, asks, o = new_stream(0, "both"), new_stream(0, "asks"), new_stream(Pending, "asked")
        fork(m, "both", both, (asks, p.reply.has_bitmap), (o, 1))
        m.d.comb += o.p.eq(p.reply)

        reads, second = self.reads, Signal()
        m.d.comb += asks.ready.eq(~reads.valid)
        with m.If(~reads.valid):
            m.d.sync += [reads.valid.eq(asks.valid), *drive(reads.p, p.reply, word=p.word)]
        with m.Elif(reads.ready):
            m.d.sync += [reads.valid.eq(~second), second.eq(~second)]
            m.d.sync += reads.p.word.eq(reads.p.word + 1)
        p.finish(both)
        return o

    def _collect(self, m: Module) -> Stream:
        refusals = Table.mirror(m, "refusals", self.refusals, self._config.qps)
        p = Pipeline(m, self.words, "word")
        p.response = self.words.p
        p.step()
        # `ahead` is negative once cack has reached the word, and below -64 once it has left it.
        ahead = p.response.ahead
        p.reached, p.left = ahead[-1], ahead[-1] & ~ahead[BIT:].all()
        p.last_passed = ~ahead[:BIT]
        p.step()
        passed = Cat(1, low_mask(p.last_passed, WINDOW_WORD - 1))
        p.arrived = p.response.held | Mux(p.left, -1, Mux(p.reached, passed, 0))[:WINDOW_WORD]
        # The last verdict that this word shows left the window 2 cycles before it.
        while p.latency + 2 < MOST_LATENCY + WRITE_LATENCY:
            p.step()
        p.read("qp", refusals, p.response.qp)
        p.wait_for("qp")

        pair, second = new_pulses(_Words, "pair"), Signal()
        low_word = Signal(WINDOW_WORD, reset_less=True)
        with m.If(p.valid):
            m.d.sync += [second.eq(~second), low_word.eq(p.arrived)]
        m.d.comb += pair.valid.eq(p.valid & second)
        m.d.comb += drive(pair.p, p.qp, low_word=low_word, high_word=p.arrived)
        p.finish()
        return pair
