"""Picks a port and an entropy value for every frame."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import HEALTH_WORD

from ..layouts import QP, SIZE, Route, Skip, counts
from ..lib.bits import Expr, assign, delayed, encode, fit, log2, low_mask, lowest, named, struct
from ..lib.pipeline import Pipeline
from ..lib.ram import Ram
from ..lib.stream import drain, fired, free, new_stream
from ..lib.table import host_table
from ..lib.table_bus import TABLE_BUS, depth

REQUEST = struct(qp=QP, size=SIZE, pinned=1, ev=8, raw=1, cancelled=1)
"""`pinned` frames keep their `ev`. Raw ones belong to no QP. Cancelled ones need no route."""

_LEAD_BEATS = 24
"""Enough to cover the cycles from here to the port, and few enough to see `port_full` in time."""
_DEBT_BITS = 9
_SLOT = log2(HEALTH_WORD)


class Sprayer(wiring.Component):
    """The live port that has been given the least, then that port's next usable EV not in SKIP.

    Throughput: a frame every 3 cycles, and 3 more for each 16 EVs with none to take.
    Latency: 8 cycles.
    """

    def __init__(self, config: NicConfig, item: data.StructLayout | None = None) -> None:
        self._config = config
        self._item = item or struct(tag=8)
        self._ev_bits = log2(config.evs_per_port)
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "port_up": In(config.ports),
                "port_full": In(config.ports),
                "i": In(stream.Signature(struct(request=REQUEST, item=self._item))),
                "skips": In(stream.Signature(Skip)),
                "o": Out(stream.Signature(struct(route=Route, item=self._item))),
                "counts": Out(counts("ev_skips")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        fields = ("profile", "ev_list", "last_ev_word", "port_mask")
        paths = host_table(m, config, self.tables, tables.QP_PATH, *fields)
        chosen = self._walk(m, self._pick_port(m, paths), self._find_skipped(m, paths))

        segments = ["segments"] if config.srv6 else []
        values = host_table(m, config, self.tables, tables.EV, "entropy", *segments)
        p = Pipeline(m, chosen, "value")
        p.chosen = chosen.p
        p.read("entry", values, Cat(p.chosen.ev, p.chosen.ev_list))
        p.step()
        ev = p.chosen.ev
        m.d.comb += self.o.p.item.eq(p.chosen.item)
        m.d.comb += assign(
            self.o.p.route, p.entry, ev=ev, port=ev[self._ev_bits :], no_port=p.chosen.no_port
        )
        p.finish(self.o)
        return m

    def _pick_port(self, m: Module, paths: Ram) -> Expr:
        config = self._config
        p = Pipeline(m, self.i, "port")
        p.request, p.item = self.i.p.request, self.i.p.item
        p.read("path", paths, p.request.qp)
        p.step()
        request = p.request
        own = (1 << request.ev[self._ev_bits :])[: config.ports] if config.ports > 1 else C(1)
        p.allowed = Mux(request.pinned | request.raw, own, p.path.port_mask)
        p.step()
        request, path = p.request, p.path
        live = named(m, "live", p.allowed & delayed(m, "up", self.port_up))
        open_ports = named(m, "open_ports", live & ~delayed(m, "full", self.port_full))
        waiting = new_stream(0, "waiting")
        layout = struct(path=path.shape(), ev=8, keep_ev=1, no_port=1, item=self._item)
        o = new_stream(layout, "ported")
        item = p.item
        p.finish(waiting)

        # Frames drain at a beat a cycle; choose each one's port as late as that allows.
        ahead = Signal(9)
        soon = delayed(m, "soon", ahead < _LEAD_BEATS)
        sends = live.any() & ~request.cancelled
        m.d.comb += waiting.ready.eq(~o.valid & (~sends | (open_ports.any() & soon)))
        beats = request.size[log2(config.beat_bytes) :]
        m.d.sync += ahead.eq(ahead - ahead.any() + Mux(fired(waiting) & sends, beats, 0))

        port = self._least_given(m, open_ports, fired(waiting) & sends, request.size)
        keep_ev = request.pinned | request.raw
        drain(m, o)
        with m.If(fired(waiting)):
            m.d.sync += o.valid.eq(1)
            m.d.sync += assign(
                o.p,
                path=path,
                ev=Mux(keep_ev, request.ev, port << self._ev_bits),
                keep_ev=keep_ev | ~sends,
                no_port=~live.any(),
                item=item,
            )
        return o

    def _least_given(self, m: Module, open_ports: Expr, take: Expr, size: Expr) -> Expr:
        ports = range(self._config.ports)
        if len(ports) == 1:
            return C(0, 1)
        debts = [Signal(_DEBT_BITS, name=f"debt{n}") for n in ports]
        no_more = {
            (a, b): delayed(m, f"debt{a}_le_{b}", debts[a] <= debts[b])
            for a in ports
            for b in ports
            if a < b
        }
        best = Cat(
            open_ports[a]
            & Cat(
                ~open_ports[b] | (no_more[a, b] if a < b else ~no_more[b, a])
                for b in ports
                if b != a
            ).all()
            for a in ports
        )
        given = delayed(m, "given", Mux(take, best, 0))
        cost = delayed(m, "cost", size[6:] + 2)
        # Forgive all alike before a debt can overflow; an unused port stays at zero.
        forgive = delayed(m, "forgive", Cat(debt[-2:].any() for debt in debts).any())
        for n, debt in enumerate(debts):
            with m.If(given[n]):
                m.d.sync += debt.eq(Mux(debt[-2:].all(), debt, debt + cost))
            with m.Elif(forgive & debt[1:].any()):
                m.d.sync += debt.eq(debt - 2)
        return encode(named(m, "best", best))

    def _find_skipped(self, m: Module, paths: Ram) -> Expr:
        indices = host_table(m, self._config, self.tables, tables.EV_INDEX, "index")
        p = Pipeline(m, self.skips, "skip")
        entropy = self.skips.p.entropy
        p.fold = entropy[:8] ^ entropy[8:16] ^ entropy[16:24] ^ entropy[24:]
        p.read("path", paths, self.skips.p.qp)
        p.step()
        p.profile = p.path.profile
        p.read("found", indices, Cat(p.fold, p.path.ev_list))
        p.step()
        o = new_stream(struct(ev=8, profile=len(p.profile)), "skipped")
        m.d.comb += assign(o.p, ev=p.found.index, profile=p.profile)
        p.finish(o)
        return o

    def _walk(self, m: Module, i: Expr, skips: Expr) -> Expr:
        """Each (profile, port) has a place in the list, from which the search starts."""
        config, bits = self._config, self._ev_bits
        o = new_stream(
            struct(ev=8, ev_list=len(i.p.path.ev_list), no_port=1, item=self._item), "chosen"
        )
        drain(m, o)
        ev = Signal(8)
        profile = Signal.like(i.p.path.profile)
        last_word = Signal(4)
        searches = Signal(6)
        found = Signal()
        candidates = Signal(HEALTH_WORD)
        passed = Signal(HEALTH_WORD)
        skipping = Signal(HEALTH_WORD)

        place_next = Signal(bits)
        move = Signal()
        new_skips = Signal(16)
        store_skips = Signal()
        word = Signal(8 - _SLOT + len(profile))
        places = Ram(m, "places", bits, config.profiles << 8 - bits)
        clearing = self.tables.clearing
        places.write(
            Mux(clearing, self.tables.index, Cat(ev[bits:], profile)),
            Mux(clearing, 0, place_next),
            move | clearing,
        )
        place = places.read(Cat(i.p.ev[bits:], i.p.path.profile), transparent=True)
        usable = host_table(m, config, self.tables, tables.HEALTH, "usable").read(word).usable
        skip_bits = Ram(m, "skip_bits", HEALTH_WORD, depth(config, tables.HEALTH))
        skip_bits.write(
            Mux(clearing, self.tables.index, Cat(ev[_SLOT:], profile)),
            Mux(clearing, 0, new_skips),
            store_skips | clearing,
        )
        skipped = skip_bits.read(word)

        settled = delayed(m, "settled", i.valid & ~i.ready)
        pick = named(m, "pick", lowest(candidates))
        this_word = ev[_SLOT:bits]
        next_word = fit(Mux(this_word >= last_word, 0, this_word + 1), bits - _SLOT)
        with m.FSM():
            with m.State("LOAD"):
                with m.If(skips.valid):
                    m.d.comb += [
                        skips.ready.eq(1),
                        word.eq(Cat(skips.p.ev[_SLOT:], skips.p.profile)),
                    ]
                    m.d.sync += [ev.eq(skips.p.ev), profile.eq(skips.p.profile)]
                    m.next = "SKIP"
                with m.Elif(settled & free(o)):
                    start = Cat(place, i.p.ev[bits:])
                    m.d.comb += [i.ready.eq(1), word.eq(Cat(start[_SLOT:], i.p.path.profile))]
                    m.d.sync += [ev.eq(start), profile.eq(i.p.path.profile), searches.eq(0)]
                    m.d.sync += [last_word.eq(i.p.path.last_ev_word), o.valid.eq(i.p.keep_ev)]
                    m.d.sync += assign(o.p, i.p, ev_list=i.p.path.ev_list)
                    with m.If(~i.p.keep_ev):
                        m.next = "SEARCH"
            with m.State("SKIP"):
                m.d.comb += [new_skips.eq(skipped | 1 << ev[:_SLOT]), store_skips.eq(1)]
                m.d.comb += self.counts.ev_skips.eq(1)
                m.next = "LOAD"
            with m.State("SEARCH"):
                onward = ~low_mask(ev[:_SLOT], HEALTH_WORD)
                m.d.sync += [candidates.eq(onward & usable & ~skipped), passed.eq(onward)]
                m.d.sync += found.eq((onward & usable & ~skipped).any())
                m.d.sync += [skipping.eq(skipped), searches.eq(searches + 1)]
                m.next = "PICK"
            with m.State("PICK"):
                behind = Cat(~candidates[: n + 1].any() for n in range(HEALTH_WORD))
                m.d.comb += [new_skips.eq(skipping & ~(passed & behind)), store_skips.eq(1)]
                after = encode(pick.rotate_left(1))
                m.d.comb += place_next.eq(Cat(after, Mux(pick[-1], next_word, this_word)))
                with m.If(found):
                    m.d.comb += move.eq(1)
                    m.d.sync += [o.valid.eq(1), o.p.ev.eq(Cat(encode(pick), ev[_SLOT:]))]
                    m.next = "LOAD"
                # Two laps: the first ends every SKIP, so after the second nothing is usable.
                with m.Elif(searches > 2 * (1 << bits - _SLOT) + 1):
                    m.d.sync += o.valid.eq(1)
                    m.next = "LOAD"
                with m.Else():
                    m.d.sync += ev[:bits].eq(next_word << _SLOT)
                    m.next = "NEXT_WORD"
            with m.State("NEXT_WORD"):
                m.d.comb += word.eq(Cat(ev[_SLOT:], profile))
                m.next = "SEARCH"
        return o
