"""The reorder window: accepts each PSN once, and decides what that completes."""

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import records as records
from openrdma.abi import registers
from openrdma.abi import tables as tables
from openrdma.abi import wire as wire
from openrdma.abi.causes import Cause as Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import WINDOW_WORD as WINDOW_WORD
from openrdma.abi.wire import Syndrome as Syndrome

from ... import layouts
from ...layouts import ActionKind as ActionKind
from ...layouts import ArrivalKind as ArrivalKind
from ...lib.bits import Expr as Expr
from ...lib.bits import assign as assign
from ...lib.bits import below as below
from ...lib.bits import delayed
from ...lib.bits import fit as fit
from ...lib.bits import minus as minus
from ...lib.bits import named as named
from ...lib.bits import struct as struct
from ...lib.ram import mirror as mirror
from ...lib.ram import updates
from ...lib.stream import drain
from ...lib.table import TABLE_BUS
from ...lib.table import QpState as QpState
from ...lib.table import host_table as host_table
from ...lib.table import written as written
from ..rings import PagedRing as PagedRing
from ..sacks import ANSWER
from .accept import classify, decide, load, raw_trailer
from .acknowledge import acknowledge, fail
from .advance import advance, complete
from .stash import Stash as Stash
from .stash import flag_location as flag_location
from .turn import NEAR as NEAR
from .turn import Turn
from .window import BIT as BIT
from .window import Window as Window
from .window import arrived as arrived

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
                "errors": In(updates(layouts.QP_ERROR)),
                "i": In(stream.Signature(layouts.ARRIVAL)),
                "actions": Out(stream.Signature(layouts.ACTION)),
                "answers": Out(stream.Signature(ANSWER)),
                "faults": Out(stream.Signature(layouts.FAULT)),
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
