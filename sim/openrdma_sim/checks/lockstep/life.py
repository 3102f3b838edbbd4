"""One life of a QP in the shadow model: what it owes, and which errors may explain a silence.

A QP can stop between any two packets, so each of its streams of output must be a prefix of the
model's, and the whole of it unless the QP has stopped.
"""

from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from itertools import chain

from openrdma.abi.causes import Cause
from openrdma.abi.records import PacketKind
from openrdma.abi.tables import QpState

from ...model.commit import Commit
from ...model.context import Descriptor
from ...model.framer import Body
from ...model.headers import Syndrome
from ...model.qp import Qp
from ...model.requester import Event
from ...model.responder import Response
from ...model.scoreboard import Scoreboard
from ...model.tables import Tables
from ...model.translation import locate
from ...model.work import Ack, Completion, Flag, Place, Store, Work
from .history import PIPELINE_PS, History, Owed
from .mismatch import Mismatch
from .replies import Sacks
from .work import Landed, Located


@dataclass(frozen=True, slots=True)
class Write:
    address: int
    data: bytes
    done: Callable[[bool], None] | None = None


@dataclass(slots=True, eq=False)
class Send:
    """A request that the model would send, and what the NIC has shown of it."""

    since: int
    descriptor: Descriptor
    body: Body | None
    reads: list[tuple[int, int]] | None
    """None if its source may not be read."""
    consumed: int = 0
    """Messages consumed before it."""
    ends_token: bool = False
    log: Descriptor | None = None
    frame: tuple[list[int], int] | None = None
    """The EV indices that its frame may have used, and its timestamp."""


@dataclass(frozen=True, slots=True)
class Report:
    event: Event
    tail: int | None = None
    """For the answer to a tail probe, `sent` when it arrived; the NIC's may be later."""


class Life:
    """Also the ports of its own commit stage, since QPs may pass each other."""

    def __init__(self, qp: Qp, tables: Tables, now: Callable[[], int]) -> None:
        self.qp, self.tables, self.now = qp, tables, now
        self.paths = History(copy(qp.path))
        self.commit = Commit(self)
        self.sacks, self.probe_replies = Sacks(), Sacks()
        self.nacks: deque[Owed[Body]] = deque()
        self.acks: deque[Owed[Ack]] = deque()
        self.payload: deque[Owed[Write]] = deque()
        self.flags: deque[Owed[Write | Completion]] = deque()
        self.reports: deque[Owed[Report]] = deque()
        self.unwritten_reports = 0
        """Those in `reports`, and those that a full ring has dropped."""
        self.unsent: deque[Send] = deque()
        self.commands: list[Send] = []
        self.half_seen: list[Send] = []
        """Sends whose frame or log record is still to come."""
        self.waiting_tokens = 0
        self.token_refused = False
        self.lacks_immediate = False
        """Until its error shows, it may still accept packets. It may place none of them."""
        self.start_cwnd = qp.requester.cwnd
        self.changed_at = now()
        self._scoreboards: deque[tuple[int, Scoreboard]] = deque()
        self.possible: set[Cause] = set()
        self.doomed_at: int | None = None
        self.refusal = self.shown = Cause.NONE
        self.error_event: Owed[None] | None = None
        self.acked_psn = qp.responder.window.cack
        self.naks_allowed = 1
        self.psns_in_error: set[int] = set()
        """Those of the requests that may have found it stopped. A NAK may name a duplicate."""
        self.nak_at: int | None = None
        self.nak_owed_at: int | None = None
        self.status, self.progress = self.counts(), self.counts()

    def __str__(self) -> str:
        return f"QP {self.qp.attrs.qpn:#x}"

    def counts(self) -> dict[str, int]:
        """The most that a status line or a progress record may say."""
        requester, board = self.qp.requester, self.qp.requester.scoreboard
        return {
            "consumed": self.qp.segmenter.consumed,
            "completed": requester.completed,
            "sent": board.sent,
            "acked": board.acked,
            "cack": board.cack,
            "error": self.shown,
        }

    def end(self) -> None:
        """Keeps the attributes that work in flight needs, as the table entry is cleared."""
        self.qp.attrs = self.qp.requester.attrs = copy(self.qp.attrs)
        self.qp.options = self.qp.requester.options = copy(self.qp.options)
        self.qp.replaced = True

    @property
    def only_refused(self) -> bool:
        """The one error that it can have is the request that the model refused."""
        return self.possible == {self.refusal}

    @property
    def may_not_know(self) -> bool:
        """The model has refused a request that the NIC may not have come to yet."""
        return bool(self.qp.error) and not self.shown

    @property
    def cut_short(self) -> bool:
        """It stopped at a point in its arrivals that the ports do not show."""
        return not self.qp.alive or (bool(self.shown) and not self.only_refused)

    def doom(self, cause: Cause) -> None:
        """The QP must stop, for this cause if for no earlier one."""
        self.possible.add(cause)
        if self.doomed_at is None:
            self.doomed_at = self.now()

    def stop_for(self, response: Response) -> None:
        """A refusal stops the QP at once. A missing immediate is found some arrivals later."""
        self.doom(response.cause)
        if response.counter == "rx_packets":
            self.lacks_immediate = True
        else:
            self.qp.error = self.refusal = response.cause
            self.sacks.may_cancel()
            self.probe_replies.may_cancel()

    def show(self, field: str, cause: int) -> None:
        """The NIC has named the QP's error."""
        allowed = {self.shown} if self.shown else self.possible
        if cause not in allowed:
            named = Cause(cause).name if cause <= max(Cause) else cause
            raise Mismatch(field, " or ".join(sorted(c.name for c in allowed)) or "no error", named)
        if not self.shown:
            self.shown = self.qp.error = Cause(cause)
            self.changed_at = self.now()

    def remember_scoreboard(self) -> None:
        """Call before feedback, which the NIC may take later than the shadow."""
        self._scoreboards.append((self.now(), copy(self.qp.requester.scoreboard)))
        while self._scoreboards[0][0] < self.now() - PIPELINE_PS:
            self._scoreboards.popleft()

    def may_obey(self, command: Descriptor) -> bool:
        attrs = self.qp.attrs
        if self.shown or (attrs.state, attrs.generation) != (QpState.RTS, command.generation):
            return False
        recent = (board for until, board in self._scoreboards if until >= self.now() - PIPELINE_PS)
        boards = chain([self.qp.requester.scoreboard], recent)
        is_probe = command.kind == PacketKind.PROBE
        return is_probe or any(board.needs(command.psn, bool(command.force)) for board in boards)

    def widen_gate(self) -> None:
        """The NIC may act on older feedback, so only the widest windows bind it."""
        requester = self.qp.requester
        requester.peer_mpr = None
        if self.qp.attrs.nscc:
            requester.nscc.cwnd = max(self.start_cwnd, requester.settings.nscc_max_cwnd)

    def add_work(self, works: list[Work], ended_messages: bool) -> None:
        for work in works:
            if isinstance(work, Place) and self.qp.stores_cancelled:
                # Payload goes on until the failure reaches the accept stage.
                self._expect(work, None)
            elif isinstance(work, Flag):
                self.commit.add(self.qp, Located(work, self._locate(work)))
            else:
                self.commit.add(self.qp, work)
        if ended_messages:
            self.commit.add(self.qp, Landed(self.qp.responder.acked, self.qp.responder.msn))

    def store(self, qp: Qp | None, store: Store) -> Cause:
        if isinstance(store, Completion):
            self.flags.append(Owed(self.now(), store))
            return Cause.NONE
        payload = isinstance(store, Place)
        return self._expect(store, self.commit.payload_done if payload else self.commit.flag_done)

    def _locate(self, store: Place | Flag) -> int | None:
        return store.address if isinstance(store, Located) else locate(self.tables, store.span)

    def _expect(self, store: Place | Flag, done: Callable[[bool], None] | None) -> Cause:
        address = self._locate(store)
        if address is None:
            return Cause.DMA_WRITE
        if isinstance(store, Place):
            self.payload.append(Owed(self.now(), Write(address, store.data, done)))
        else:
            self.flags.append(Owed(self.now(), Write(address, store.data, done)))
        return Cause.NONE

    def acknowledge(self, qp: Qp, ack: Ack) -> None:
        # What a 0x63 NAK carries depends on when the failure takes effect.
        if ack.syndrome == Syndrome.REMOTE_OPERATION:
            self.nak_owed_at = self.now()
        elif not isinstance(ack, Landed):
            self.acks.append(Owed(self.now(), ack))

    def stop(self, qp: Qp, cause: Cause) -> None:
        self.doom(cause)
