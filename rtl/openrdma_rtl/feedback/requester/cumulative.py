"""Each QP's cumulative state: how far the peer has acknowledged packets, messages and bytes."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.wire import NackReason, Opcode

from ...layouts import Acked, QpError, Sent
from ...lib.bits import drive, extend, make, minus
from ...lib.pipeline import Pipeline
from ...lib.psn import Psn
from ...lib.ram import updates
from ...lib.table import HostWrite, Table
from ...lib.table_bus import TABLE_BUS, written
from .commands import Item

HORIZON = 13
"""No window holds 1 << HORIZON packets or messages, so feedback that far off is stale."""

_State = extend(Acked, stopped=1)
"""`stopped` covers the cycles between fatal feedback and its news on `errors`."""

Applied = extend(
    Item,
    ack=1,
    sack=1,
    nack=1,
    # Feedback that is not stale, and whether that stops the QP.
    taken=1,
    fatal=1,
    # A command for this life of a sending QP, and where its PSN is.
    live=1,
    unacked=1,
    above_cack=1,
    # What the item has changed.
    cack_moved=1,
    opened=1,
    completed=1,
    old_cack=Psn,
    cack=Psn,
    sent=Psn,
    scoreboard_base=20,
    scoreboard_bits=3,
)
"""An item, with the QP's state after it. `generation` is the QP's, and not the command's."""


class CumulativeState(wiring.Component):
    """Drops nothing: stale feedback goes on without `taken`, to be counted.

    One stage compares an item with the QP's state and the next writes that back, so the following
    item finds it through the table's bypass.

    Throughput: an item every 2 cycles, on one QP or many. Latency: 3 cycles.
    """

    tables: In(TABLE_BUS)
    errors: In(updates(QpError))
    sent: In(updates(Sent))
    acked: Out(updates(Acked))
    i: In(stream.Signature(Item))
    o: Out(stream.Signature(Applied))

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        states = Table(m, "states", _State, self._config.qps)
        states.share(self.acked)
        p = Pipeline(m, self.i)
        self._look_up(m, p, states)
        self._compare(p)
        p.step()
        self._update(m, p, states)
        p.finish(self.o)
        return m

    def _look_up(self, m: Module, p: Pipeline, states: Table) -> None:
        config = self._config
        p.item = item = self.i.p
        fields = ("state", "generation", "mpr", "dynamic_mpr", "scoreboard_base", "scoreboard_bits")
        p.read("attributes", Table.of_host(m, config, self.tables, tables.QP, *fields), item.qp)
        p.read("log", Table.mirror(m, "sent", self.sent, config.qps), item.qp)
        p.read("error", Table.mirror(m, "errors", self.errors, config.qps, "stopped"), item.qp)
        p.read("state", states, item.qp, bypass=True)

        p.ack = ~item.command & (item.opcode == Opcode.ACK)
        p.sack = ~item.command & (item.opcode == Opcode.SACK)
        p.nack = ~item.command & ~p.ack & ~p.sack
        # Bits 6 and 5 of an AETH's syndrome are 0 in an ACK, and give the kind of a NAK.
        p.fatal = p.ack & item.code[5:7].any() | p.nack & (item.code == NackReason.UNEXP_EVENT)
        p.wait_for("state")

    def _compare(self, p: Pipeline) -> None:
        item, state, attributes = p.item, p.state, p.attributes
        p.sending = (attributes.state == tables.QpState.RTS) & ~p.error.stopped & ~state.stopped
        p.same_life = item.generation == attributes.generation
        # The PSN has been sent, and not long ago.
        p.recent = p.log.sent.since(item.psn)[HORIZON:] == 0
        p.below_acked, p.at_acked = item.psn.before(state.acked), item.psn == state.acked
        p.above_cack = state.cack.before(item.psn)
        # MRC counts rcvd_bytes only when it moves forward, modulo 2^24.
        p.more_bytes = minus(state.rcvd_bytes, item.rcvd_bytes)[-1]
        p.new_messages = minus(item.msn, state.completed)
        # The MSN is the low 24 bits of `completed`. A step within the horizon carries out of them
        # only as the top one falls.
        carry = state.completed[len(item.msn) - 1] & ~item.msn[-1]
        p.completed = Cat(item.msn, state.completed[len(item.msn) :] + carry)
        p.has_mpr = attributes.dynamic_mpr & item.mpr.any()
        p.peer_mpr = Mux(item.mpr < attributes.mpr, item.mpr[: len(state.peer_mpr)], 0)

    def _update(self, m: Module, p: Pipeline, states: Table) -> None:
        item, state = p.item, p.state
        # An ACK may repeat the last one. A SACK behind cack may still have news in its bitmap.
        fresh = p.ack & ~p.below_acked | p.sack | p.nack & p.above_cack
        p.taken = p.sending & p.recent & fresh

        # A NAK acknowledges nothing. An ACK implies that its packets have arrived.
        acknowledges = p.ack & ~p.fatal
        p.moves_cack = (acknowledges | p.sack) & p.above_cack
        p.takes_msn = acknowledges & (p.new_messages[HORIZON:] == 0)
        p.takes_bytes = p.sack & p.more_bytes
        # MRC takes a dynamic MPR only from a SACK that advances cack.
        p.takes_mpr = p.sack & p.above_cack & p.has_mpr
        new = make(
            m,
            "new",
            _State,
            acked=Mux(acknowledges, item.psn, state.acked),
            cack=Mux(p.moves_cack, item.psn, state.cack),
            completed=Mux(p.takes_msn, p.completed, state.completed),
            rcvd_bytes=Mux(p.takes_bytes, item.rcvd_bytes, state.rcvd_bytes),
            peer_mpr=Mux(p.takes_mpr, p.peer_mpr, state.peer_mpr),
            stopped=p.fatal,
        )
        host = HostWrite(self.tables, tables.QP_START, self._initial(m))
        states.write(item.qp, new, p.moves & p.taken, host=host)

        new_mpr = p.takes_mpr & (p.peer_mpr != state.peer_mpr)
        m.d.comb += drive(
            self.o.p,
            p.attributes,
            item,
            mpr=item.mpr,
            ack=p.ack,
            sack=p.sack,
            nack=p.nack,
            taken=p.taken,
            fatal=p.fatal,
            live=p.sending & p.same_life,
            unacked=p.recent & ~p.below_acked & ~p.at_acked,
            above_cack=p.above_cack,
            cack_moved=p.moves_cack,
            opened=acknowledges | p.takes_bytes | new_mpr,
            completed=p.takes_msn & p.new_messages[:HORIZON].any(),
            old_cack=state.cack,
            cack=new.cack,
            sent=p.log.sent,
        )

    def _initial(self, m: Module) -> Value:
        start = written(self.tables, tables.QP_START)
        last = Psn(start.sq_psn) - 1
        zero = {"rcvd_bytes": 0, "peer_mpr": 0, "stopped": 0}
        state = make(m, "initial", _State, acked=last, cack=last, completed=start.messages, **zero)
        return Value.cast(state)
