"""A SACK: what it echoes of the packet that drew it, and what it says of the window."""

from dataclasses import dataclass

from .framer import Body
from .headers import Bth, CcState, Opcode, Seth
from .serial import PSN_MASK, signed
from .window import ReorderWindow


@dataclass(slots=True)
class Trigger:
    """What a SACK echoes (MRC 7.5.2.3). It is all that must be kept while the SACK waits."""

    psn: int
    """Unwrapped, or a probe's ID."""
    probe: bool
    entropy: int
    timestamp: int
    rtx: int
    marked: bool
    mpr: int


def sack_body(
    trigger: Trigger, window: ReorderWindow, sack_offset: int, bitmap: int, penalty: int
) -> Body:
    cack = window.cack & PSN_MASK
    offset = signed(trigger.psn if trigger.probe else trigger.psn - window.cack, 16)
    seth = Seth(int(trigger.marked), int(trigger.probe), offset, trigger.entropy, cack_psn=cack)
    seth.mpr, seth.sack_offset, seth.sack_bitmap = trigger.mpr, sack_offset, bitmap
    cc_state = CcState(
        trigger.timestamp, window.ooo_count, rcv_cwnd_pen=penalty, rcvd_bytes=window.rcvd_bytes
    )
    return Body(Bth(Opcode.SACK, psn=cack, rtx=trigger.rtx), seth=seth, cc_state=cc_state)
