"""The reorder window: accepts each PSN once, and decides what that completes."""

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import registers
from openrdma.abi.config import NicConfig

from ... import layouts
from ...lib.bits import delayed
from ...lib.ram import updates
from ...lib.stream import drain
from ...lib.table_bus import TABLE_BUS
from ..sacks import ANSWER
from .accept import classify, decide, load, raw_trailer
from .acknowledge import acknowledge, fail
from .advance import advance, complete
from .turn import Turn

_SETTINGS = layouts.settings(
    registers.SACK_BYTES, registers.COMPLETION_RING, registers.COMPLETION_CONSUMED
)
_COUNTS = layouts.counts(
    "rx_packets", "rx_duplicates", "rx_out_of_window", "rx_marked", "rx_refused"
)


class ReorderWindow(wiring.Component):
    """Each arrival gives one action that releases its frame, and then any flags and ACK.

    Throughput: a packet every 3 cycles. One that fills a hole takes 3 more, and 5 for each further
    word of the window; an immediate takes 3, an ACK or SACK 2, and a SACK with a bitmap 6.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "tables": In(TABLE_BUS),
                "settings": In(_SETTINGS),
                "time": In(32),
                "errors": In(updates(layouts.QpError)),
                "i": In(stream.Signature(layouts.Arrival)),
                "actions": Out(stream.Signature(layouts.Action)),
                "answers": Out(stream.Signature(ANSWER)),
                "faults": Out(stream.Signature(layouts.QpFault)),
                "done": Out(1),
                "counts": Out(_COUNTS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        turn = Turn(m, self._config, self)
        drain(m, self.actions, self.answers)
        m.d.sync += self.counts.eq(0)
        m.d.comb += self.done.eq(turn.state.idle & delayed(m, "was_busy", ~turn.state.idle))
        steps = (load, classify, decide, raw_trailer, advance, complete, acknowledge, fail)
        with m.FSM():
            for step in steps:
                step(m, turn)
        return m
