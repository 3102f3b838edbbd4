"""Ages holes without a timer, by the timestamps that SACKs echo.

A QP's checkpoint is the PSN and the timestamp of an earlier SACK's trigger. Every packet below it
was first sent before that time. So once a packet sent HOLE_AGE later has arrived, whatever is still
missing below the checkpoint is overdue.
"""

from amaranth import Module, Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers, tables
from openrdma.abi.config import NicConfig

from ...lib.bits import drive, extend, make, minus
from ...lib.pipeline import Pipeline
from ...lib.psn import Psn
from ...lib.table import HostWrite, Table
from ...lib.table_bus import TABLE_BUS
from .cumulative import HORIZON, Applied


class _Checkpoint(data.Struct):
    valid: 1
    psn: HORIZON + 1  # the low bits, enough to tell on which side of cack it is
    timestamp: 16


Aged = extend(Applied, trigger=Psn, overdue=1, limit=Psn)
"""With `overdue`, the holes up to `limit` are to be reported."""


class Checkpoints(wiring.Component):
    """Throughput: an item every 2 cycles, on one QP or many. Latency: 3 cycles."""

    tables: In(TABLE_BUS)
    hole_age: In(registers.HOLE_AGE.bits)
    i: In(stream.Signature(Applied))
    o: Out(stream.Signature(Aged))

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        checkpoints = Table(m, "latest", _Checkpoint, self._config.qps)
        p = Pipeline(m, self.i)
        p.item = item = self.i.p
        p.read("checkpoint", checkpoints, item.qp, bypass=True)
        # The packet that drew the SACK is given as a signed offset from its cack (MRC §7.5.2).
        p.trigger = item.psn + item.ack_psn_offset.as_signed()
        p.wait_for("checkpoint")

        # Only a first send dates the PSNs below it.
        item, checkpoint = p.item, p.checkpoint
        outstanding = item.cack.before(p.trigger) & ~item.sent.before(p.trigger)
        p.candidate = item.sack & ~item.rtx & ~item.pr & outstanding
        # psn - cack - 1: the packets between the two, or negative once cack has reached it.
        p.between = (checkpoint.psn + ~item.cack)[: len(checkpoint.psn)]
        p.age = minus(item.timestamp, checkpoint.timestamp)
        p.step()

        # An ACK also drops a checkpoint that cack has reached, before its short PSN can wrap.
        item, checkpoint = p.item, p.checkpoint
        pending = checkpoint.valid & ~p.between[-1]
        p.overdue = item.sack & pending & (p.age >= self.hole_age)
        p.renews = p.overdue | ~pending
        new = make(
            m,
            "new",
            _Checkpoint,
            valid=pending | p.candidate,
            psn=Mux(p.candidate, p.trigger, checkpoint.psn),
            timestamp=item.timestamp,
        )
        host = HostWrite(self.tables, tables.QP_START)
        checkpoints.write(item.qp, new, p.moves & item.taken & p.renews, host=host)
        limit = item.cack + p.between[:-1]
        m.d.comb += drive(self.o.p, item, trigger=p.trigger, overdue=p.overdue, limit=limit)
        p.finish(self.o)
        return m
