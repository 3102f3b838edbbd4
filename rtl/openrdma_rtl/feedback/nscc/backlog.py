"""The queue in which samples wait while NSCC divides."""

from amaranth import Module, Signal

from ...layouts import Sample
from ...lib.bits import delayed
from ...lib.fifo import queue
from ...lib.stream import Stream, fired, new_stream

_DEPTH = 32
_SACKS = 16


def sample_queue(m: Module, name: str, samples: Stream) -> Stream:
    """Drops samples rather than stall the requester, and those of SACKs first.

    The bytes of a dropped SACK count with the QP's next, but nothing makes up for a dropped trim or
    resend. So half of the queue is kept for those. It is short since a wait counts as delay.
    """
    admitted, level = new_stream(Sample, f"{name}_admitted"), Signal(range(_DEPTH + 1))
    o = queue(m, name, admitted, _DEPTH)
    m.d.sync += level.eq(level + fired(admitted) - delayed(m, f"{name}_taken", fired(o)))
    loss = samples.p.trimmed | samples.p.resent
    m.d.comb += [admitted.valid.eq(samples.valid & (loss | (level < _SACKS)))]
    m.d.comb += admitted.p.eq(samples.p)
    return o
