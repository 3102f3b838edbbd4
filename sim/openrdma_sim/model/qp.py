"""One life of a queue pair: both its ends, and the error that they share."""

from openrdma.abi.causes import Cause
from openrdma.abi.records import PACKET, PROGRESS, PacketKind
from openrdma.abi.tables import PAGE_BITS, QP_STOP, QpState
from openrdma.abi.token import STATUS_LINE

from .context import Descriptor, messages
from .doorbell import Ring, check_token
from .registers import Settings
from .requester import Requester
from .responder import Responder
from .segmenter import Segmenter
from .serial import MASK_32, PSN_MASK
from .tables import Entry, Tables

_RESET, _RTS = int(QpState.RESET), int(QpState.RTS)


def stop_cause(word: int) -> Cause:
    """A number that names no cause stops the QP all the same."""
    cause = Entry(QP_STOP, word).cause
    return Cause(cause) if cause <= max(Cause) else Cause.STOPPED


class Qp:
    def __init__(self, index: int, start: Entry, settings: Settings, tables: Tables) -> None:
        self.index = index
        self.attrs, self.path = tables.qps[index], tables.paths[index]
        self.options = tables.options[index]
        self.segmenter = Segmenter(index, self.attrs, start)
        self.requester = Requester(self.attrs, start, settings, self.options)
        self.responder = Responder(self.attrs, start, settings, tables)
        self.error = Cause.NONE
        self.refusal = Cause.NONE
        """Why a token was refused, which shuts the queue. No other error does."""
        self.replaced = False
        """A later life has the table entry."""
        self.stores_cancelled = self.acks_cancelled = False
        self.committed_msn, self.committed_psn = start.rq_messages, start.rq_psn - 1
        self.charge = 0
        """Nominal bytes that the scheduler's round robin holds against it."""

    @property
    def alive(self) -> bool:
        return self.attrs.state != _RESET and not self.replaced

    @property
    def sending(self) -> bool:
        return self.attrs.state == _RTS and not self.error and not self.replaced

    def refuses(self, ring: Ring, context: Entry) -> Cause:
        if cause := check_token(ring, context):
            return cause
        if self.attrs.state != QpState.RTS:
            return Cause.NOT_READY
        return Cause.QUEUE_OVERFLOW if self.segmenter.full else Cause.NONE

    def enqueue(self, ring: Ring, context: Entry) -> None:
        """Takes a token that it does not refuse."""
        token = messages(ring, context)
        if token[-1].kind == PacketKind.SIGNAL:
            token[-1].plain = self.options.portable_flags
        self.segmenter.tokens.append(token)

    def may_send(self) -> bool:
        head = self.segmenter.head
        return head is not None and self.sending and self.requester.may_send(head)

    def takes(self, command: Descriptor) -> bool:
        """Whether a command is for this life, and this life can send."""
        return self.sending and command.generation == self.attrs.generation

    def wants(self, command: Descriptor) -> bool:
        """Whether a probe or a resend is still to be sent."""
        if not self.takes(command):
            return False
        board = self.requester.scoreboard
        return command.kind == PacketKind.PROBE or board.needs(command.psn, bool(command.force))

    @property
    def status_address(self) -> int:
        return self.attrs.status_line * STATUS_LINE.size

    def log_address(self, psn: int) -> int:
        return (self.attrs.log_base << PAGE_BITS) + psn % (1 << self.attrs.log_bits) * PACKET.size

    def status(self) -> bytes:
        consumed, completed = self.segmenter.consumed & MASK_32, self.requester.completed & MASK_32
        return STATUS_LINE.encode(consumed=consumed, completed=completed, error=self.error)

    def progress(self, time: int = 0) -> bytes:
        board = self.requester.scoreboard
        return PROGRESS.encode(
            sent=board.sent & PSN_MASK,
            acked=board.acked & PSN_MASK,
            cack=board.cack & PSN_MASK,
            cwnd=self.requester.cwnd,
            consumed=self.segmenter.consumed & MASK_32,
            completed=self.requester.completed & MASK_32,
            error=self.error,
            generation=self.attrs.generation,
            published=1,
            time=time & MASK_32,
        )

    def progress_address(self, settings: Settings) -> int:
        return settings.progress_base + PROGRESS.size * self.index
