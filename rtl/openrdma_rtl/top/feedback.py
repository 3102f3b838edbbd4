"""What the peer's ACKs, SACKs and NACKs, and software's commands, do to sending."""

from amaranth import Module

from openrdma.abi.config import NicConfig

from ..feedback.nscc.backlog import sample_queue
from ..layouts import BACKLOG
from ..lib.fifo import queue
from ..lib.stream import Stream, fired, link
from .part import Part, Section

_SKIPS = 16
"""A skip is only a hint, so one that finds this queue full is dropped."""


class Feedback(Part):
    """
    ```
    frames, commands ─► requester ─┬─► resends, skips
                          ▲   │    └─► nscc ─► cwnd
                          │   ▼
                        scoreboard ─► events
    ```
    """

    def __init__(self, m: Module, config: NicConfig, frames: Stream) -> None:
        super().__init__(m, config)
        requester, scoreboard, nscc = map(self._add, ("requester", "scoreboard", "nscc"))

        link(m, queue(m, "feedback", frames, BACKLOG), requester.i)
        link(m, requester.jobs, scoreboard.i)
        link(m, scoreboard.rulings, requester.rulings)
        link(m, sample_queue(m, "samples", requester.samples), nscc.i)

        self.commands, self.resends = requester.commands, requester.approved
        self.skips = queue(m, "skips", requester.skips, _SKIPS)
        self.opened = [requester.opened, nscc.opened]
        self.acked, self.cwnd = requester.acked, nscc.cwnd
        self.sent, self.tails = requester.sent, nscc.tails
        self.errors, self.faults = requester.errors, requester.faults
        self.events = scoreboard.events
        self.status_changed, self.progress_changed = requester.completed, requester.progressed
        self.sections = [Section("feedback", fired(frames), requester.done)]
