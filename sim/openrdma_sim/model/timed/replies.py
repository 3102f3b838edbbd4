"""Replies that wait for a port. Each QP has one SACK and one ACK here at most."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ..framer import Body
from ..headers import Syndrome
from ..qp import Qp
from ..sack import Trigger
from ..work import Ack
from .timing import UNMERGED_REPLIES


@dataclass(slots=True, eq=False)
class _Reply:
    qp: Qp
    content: Trigger | Ack | Body


class Replies:
    """A later SACK or ACK takes the place of its QP's earlier one, and so keeps its turn."""

    def __init__(self) -> None:
        self.penalty: Callable[[], int] = lambda: 0
        self.on_room: Callable[[], None] = lambda: None
        self._queue: deque[_Reply] = deque()
        self._sacks: dict[Qp, _Reply] = {}
        self._acks: dict[Qp, _Reply] = {}
        self._unmerged = 0

    def __bool__(self) -> bool:
        return bool(self._queue)

    @property
    def full(self) -> bool:
        return self._unmerged >= UNMERGED_REPLIES

    @property
    def next_qp(self) -> Qp:
        return self._queue[0].qp

    def sack(self, qp: Qp, trigger: Trigger) -> None:
        replaced = self._replace(self._sacks, qp, trigger)
        if isinstance(replaced, Trigger):
            qp.responder.window.unsacked(replaced.psn)

    def ack(self, qp: Qp, ack: Ack) -> None:
        if ack.syndrome == Syndrome.ACK:
            self._replace(self._acks, qp, ack)
        else:
            # No later ACK may pass a NAK.
            self._acks.pop(qp, None)
            self._queue.append(_Reply(qp, ack))

    def unmerged(self, qp: Qp, body: Body) -> None:
        """A NACK, or a probe's reply."""
        self._unmerged += 1
        self._queue.append(_Reply(qp, body))

    def take(self) -> Body:
        """Builds the next one."""
        reply = self._queue.popleft()
        qp, content = reply.qp, reply.content
        if isinstance(content, Trigger):
            del self._sacks[qp]
            return qp.responder.sack(content, self.penalty())
        if isinstance(content, Ack):
            if self._acks.get(qp) is reply:
                del self._acks[qp]
            return content.body()
        self._unmerged -= 1
        self.on_room()
        return content

    def _replace(self, waiting: dict[Qp, _Reply], qp: Qp, content: Trigger | Ack) -> object:
        """Returns what it replaced, if anything."""
        if reply := waiting.get(qp):
            replaced, reply.content = reply.content, content
            return replaced
        waiting[qp] = _Reply(qp, content)
        self._queue.append(waiting[qp])
        return None
