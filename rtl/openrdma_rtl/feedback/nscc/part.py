"""What the parts of NSCC have in common."""

from amaranth import Module, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers, tables
from openrdma.abi.config import NicConfig

from ... import layouts
from ...lib.bits import log2
from ...lib.pipeline import Pipeline
from ...lib.table import HostWrite, Table
from ...lib.table_bus import TABLE_BUS

UNIT = 8
"""Like rcvd_bytes, byte counts are in units of 1 << UNIT, except for cwnd and changes to it."""

SETTINGS = layouts.settings(*(r for r in registers.REGISTERS if r.name.startswith("NSCC_")))


class Part(wiring.Component):
    """A pipeline whose items each have a `qp`, and which reads and writes that QP's state."""

    def __init__(self, config: NicConfig, i: ShapeLike, o: ShapeLike, **ports: wiring.Member):
        self._config = config
        streams = {"i": In(stream.Signature(i)), "o": Out(stream.Signature(o))}
        super().__init__({"tables": In(TABLE_BUS), "settings": In(SETTINGS)} | streams | ports)

    @property
    def _zero_at_start(self) -> HostWrite:
        return HostWrite(self.tables, tables.QP_START)

    def _enabled(self, m: Module) -> Table:
        return Table.of_host(m, self._config, self.tables, tables.QP, "nscc")


class Interlock:
    """Keeps a sample at the read of its QP's state, until an earlier one has written that back.

    A pipeline at half rate needs none if it writes in the stage after the read. Make it in the
    stage of the read, give `hold` to that stage's `step`, and call `cover` in the second stage
    after it and in each further one up to the write.
    """

    def __init__(self, m: Module, config: NicConfig, p: Pipeline) -> None:
        self._m, self._pipeline, self._bits = m, p, log2(config.qps)
        self._reader = p.sample.qp[: self._bits]
        self.hold = Signal(name="same_qp")

    def cover(self) -> None:
        p = self._pipeline
        with self._m.If(p.valid & (p.sample.qp[: self._bits] == self._reader)):
            self._m.d.comb += self.hold.eq(1)
