"""Joins headers, payload and iCRC into frames."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import wire
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import Envelope
from openrdma.abi.wire import Opcode, Syndrome

from .. import icrc
from ..layouts import counts
from ..lib import axi
from ..lib.bits import Expr, assign, choose, fit, log2, low_mask, named, spread, struct
from ..lib.fifo import slack_queue
from ..lib.mover import IN_FLIGHT, Mover
from ..lib.pipeline import Pipeline
from ..lib.ram import updates
from ..lib.stream import fired, new_pulses, new_stream, pulses
from ..lib.table import publish
from ..lib.table_bus import TABLE_BUS, extend_bus
from .headers import ROUTED, SETTINGS, Headers, header_bytes

_NOTE = struct(port=3, envelope=2, raw=1, length=13, reply=1, reserved_beats=8)
_SEALING = 11
"""Stages from the mover to the end, at the widest."""
_INNER_IP = icrc.word_of(wire.ETHERNET.size)
_OUTER_WORDS = wire.IPV6.size // 4


class Framer(wiring.Component):
    """A frame starts only when all its payload is in the buffer, so it never pauses.

    The shortest MRC frame is 62 bytes, so none needs padding.

    Throughput: a beat a cycle. Latency: 19 cycles at 512 bits.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        kinds = ("packets", "resent", "probes", "sacks", "acks", "naks", "nacks", "raw", "no_port")
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "settings": In(SETTINGS),
                "fetched": In(updates(config.data_width)),
                "i": In(stream.Signature(ROUTED)),
                "m_axis": Out(axi.tx_stream(config.data_width)),
                "freed": Out(pulses(8)),
                "done": Out(1),
                "counts": Out(counts(*(f"tx_{kind}" for kind in kinds))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.headers = headers = Headers(config)
        m.submodules.mover = mover = Mover(
            config.data_width, [config.fetch_bytes // config.beat_bytes], _NOTE
        )
        extend_bus(m, self.tables, headers)
        publish(m, mover.writes[0], self.fetched.index, self.fetched.entry, self.fetched.valid)
        m.d.comb += headers.settings.eq(self.settings)
        self._split(m, headers.i, mover.i)
        note = mover.done.payload
        m.d.comb += [
            self.done.eq(mover.done.valid),
            self.freed.valid.eq(mover.done.valid & ~note.reply),
            self.freed.payload.eq(note.reserved_beats),
        ]
        p = self._join(m, headers.o, mover.o)
        self._send(m, self._seal(m, p), mover.room)
        return m

    def _split(self, m: Module, headers: Expr, jobs: Expr) -> None:
        p = Pipeline(m, self.i, "job")
        p.routed = self.i.p
        frame = p.routed.frame
        p.lead = Mux(frame.raw, 0, header_bytes(self._config, p.routed.envelope, frame.body_words))
        p.trail = Mux(frame.raw, 0, Cat((-frame.size)[:2], C(1, 1)))
        p.dropped = frame.cancelled | p.routed.route.no_port | (frame.raw & (frame.size == 0))
        p.step()
        routed, frame = p.routed, p.routed.frame
        m.d.comb += headers.p.eq(routed)
        m.d.comb += assign(jobs.p, frame, lead=p.lead, trail=p.trail, empty=p.dropped)
        m.d.comb += assign(
            jobs.p.note,
            frame,
            port=routed.route.port,
            envelope=routed.envelope,
            length=p.lead + frame.size + p.trail,
            reserved_beats=frame.packet.reserved_beats,
        )
        job = new_stream(0, "job")
        # Both start together, so the header is at the end of its shorter pipeline first.
        m.d.comb += [job.ready.eq(headers.ready & jobs.ready), jobs.valid.eq(fired(job))]
        m.d.comb += headers.valid.eq(fired(job) & ~p.dropped & ~frame.raw)
        self._count(m, routed, fired(job) & ~frame.cancelled)
        p.finish(job)

    def _count(self, m: Module, routed: Expr, sent: Expr) -> None:
        frame = routed.frame
        probe, ack = frame.opcode == Opcode.PROBE, frame.opcode == Opcode.ACK
        write = ~frame.reply & ~frame.raw & ~probe
        kinds = {
            "tx_packets": write & ~frame.packet.resent,
            "tx_resent": write & frame.packet.resent,
            "tx_probes": probe,
            "tx_sacks": frame.opcode == Opcode.SACK,
            "tx_acks": ack & (frame.body[:8] == Syndrome.ACK),
            "tx_naks": ack & (frame.body[:8] != Syndrome.ACK),
            "tx_nacks": frame.opcode == Opcode.NACK,
            "tx_raw": frame.raw,
            "tx_no_port": routed.route.no_port,
        }
        m.d.sync += assign(self.counts, **{name: sent & kind for name, kind in kinds.items()})

    def _join(self, m: Module, headers: Expr, beats: Expr) -> Pipeline:
        """A header waits at the end of its pipeline until its frame's last beat."""
        width, words = self._config.data_width, self._config.beat_bytes // 4
        beat, note = beats.payload, beats.payload.note
        m.d.comb += headers.ready.eq(beats.valid & beat.last & ~note.raw)
        p = Pipeline(m, beats)
        parts = [fit(headers.p[at:][:width], width) for at in range(0, len(headers.p), width)]
        p.payload, p.header = beat.data, choose(beat.number, parts)
        p.has_header = ~note.raw & (beat.number < len(parts))
        p.first, p.last, p.note = beat.number == 0, beat.last, note
        p.ipv6 = note.envelope != Envelope.IPV4
        p.end_word = (note.length[2:] + 1 - wire.ICRC_BYTES // 4)[:11]
        p.number = beat.number
        p.step()

        p.data = p.payload | Mux(p.has_header, p.header, 0)
        ip_word = Mux(p.note.envelope == Envelope.SRV6, _INNER_IP + _OUTER_WORDS, _INNER_IP)
        p.to_ip = (ip_word - p.number * words)[:12].as_signed()
        p.to_end = (p.end_word - p.number * words)[:12].as_signed()
        p.step()
        return p

    def _seal(self, m: Module, p: Pipeline) -> Expr:
        lanes = self._config.beat_bytes
        words, lane = lanes // 4, log2(lanes)
        icrc.accumulate(m, p)
        icrc.rewind(p, words)

        # The trailer starts 2 bytes short of a word, so half of it may fall in the next beat.
        upper_half = Signal(16, reset_less=True)
        spills = Signal()
        at = named(m, "trailer_word", (1 << (p.end_word - 1)[: log2(words)])[:words])
        here = named(m, "trailer_here", Mux(p.closes & ~p.note.raw, at, 0))
        with m.If(p.moves):
            m.d.sync += [upper_half.eq(p.crc[16:]), spills.eq(here[-1])]
        trailer = Cat(upper_half, p.crc.replicate(words))[: 8 * lanes]
        p.data = p.data | (trailer & Cat(spills.replicate(16), spread(here, 32))[: 8 * lanes])
        p.step()
        o = new_pulses(struct(data=8 * lanes, bytes=lane, last=1, port=3), "sealed")
        rest = Mux(p.last, p.note.length[:lane], 0)
        m.d.comb += assign(o.payload, data=p.data, bytes=rest, last=p.last, port=p.note.port)
        p.finish(o)
        return o

    def _send(self, m: Module, sealed: Expr, room: Expr) -> None:
        """When a stall ends, the queue holds more beats than it takes to refill the pipeline."""
        out, has_room = slack_queue(m, "out", sealed, 64, IN_FLIGHT + _SEALING)
        bus, beat, lanes = self.m_axis, out.p, self._config.beat_bytes
        m.d.comb += [room.eq(has_room), out.ready.eq(bus.tready), bus.tvalid.eq(out.valid)]
        m.d.comb += [bus.tdata.eq(beat.data), bus.tlast.eq(beat.last), bus.tdest.eq(beat.port)]
        m.d.comb += bus.tkeep.eq(Mux(beat.bytes.any(), low_mask(beat.bytes, lanes), -1))
