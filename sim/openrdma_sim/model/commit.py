"""The commit stage: flags wait for payload to reach memory, and ACKs for both."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Protocol

from openrdma.abi.causes import Cause

from .headers import Syndrome
from .qp import Qp
from .work import Ack, Completion, Flag, Place, Store, Work


class CommitPorts(Protocol):
    def store(self, qp: Qp | None, store: Store) -> Cause:
        """Issues the write, or says why it cannot."""

    def acknowledge(self, qp: Qp, ack: Ack) -> None: ...

    def stop(self, qp: Qp, cause: Cause) -> None: ...


@dataclass(frozen=True)
class _Outcome:
    """Stands in for a store that waits for no response: done, cancelled or failed."""

    cause: Cause


_DONE = _Outcome(Cause.NONE)
_Queue = deque[tuple[Qp | None, Work | _Outcome]]


class Commit:
    """Two in-order queues, one for each AXI ID. Work without a QP is the raw frame ring's."""

    def __init__(self, ports: CommitPorts) -> None:
        self.ports = ports
        self.added = 0
        self._raw_failed = False
        """The last raw frame was not written, so it gets no trailer."""
        self._behind_payload: _Queue = deque()
        self._behind_flags: _Queue = deque()

    @property
    def finished(self) -> int:
        return self.added - len(self._behind_payload) - len(self._behind_flags)

    def add(self, qp: Qp | None, work: Work) -> None:
        self.added += 1
        self._behind_payload.append(
            (qp, self._issue(qp, work) if isinstance(work, Place) else work)
        )
        self._advance()

    def payload_done(self, error: bool) -> None:
        qp, _ = self._behind_payload[0]
        self._behind_payload[0] = qp, _Outcome(Cause.DMA_WRITE) if error else _DONE
        self._advance()

    def flag_done(self, error: bool) -> None:
        qp, _ = self._behind_flags.popleft()
        if error and qp:
            self._cancel_stores(qp, Cause.DMA_WRITE)
            self._cancel_acks(qp)
        self._advance()

    def _issue(self, qp: Qp | None, store: Store) -> Work | _Outcome:
        if qp and qp.stores_cancelled:
            return _DONE
        cause = self.ports.store(qp, store)
        return _Outcome(cause) if cause else store

    def _advance(self) -> None:
        while self._behind_payload and not isinstance(self._behind_payload[0][1], Place):
            qp, work = self._behind_payload.popleft()
            if isinstance(work, (Flag, Completion)):
                lost = qp is None and self._raw_failed
                work = _DONE if lost else self._issue(qp, work)
            elif qp is None and isinstance(work, _Outcome):
                self._raw_failed = bool(work.cause)
            if isinstance(work, _Outcome) and work.cause and qp:
                self._cancel_stores(qp, work.cause)
            self._behind_flags.append((qp, work))
        while self._behind_flags and isinstance(self._behind_flags[0][1], (Ack, _Outcome)):
            qp, work = self._behind_flags.popleft()
            if qp and isinstance(work, Ack):
                self._acknowledge(qp, work)
            elif qp and isinstance(work, _Outcome) and work.cause:
                self._cancel_acks(qp)

    def _cancel_stores(self, qp: Qp, cause: Cause) -> None:
        qp.stores_cancelled = True
        self.ports.stop(qp, cause)

    def _cancel_acks(self, qp: Qp) -> None:
        if not qp.acks_cancelled:
            qp.acks_cancelled = True
            self._acknowledge(qp, Ack(0, 0, Syndrome.REMOTE_OPERATION))

    def _acknowledge(self, qp: Qp, ack: Ack) -> None:
        if not qp.acks_cancelled:
            qp.committed_msn = ack.msn
            if ack.syndrome == Syndrome.ACK:
                qp.committed_psn = ack.psn
            self.ports.acknowledge(qp, ack)
        elif ack.syndrome != Syndrome.ACK:
            # In RC a NAK acknowledges all before it, so it may go no further than the last ACK.
            self.ports.acknowledge(qp, replace(ack, psn=qp.committed_psn + 1, msn=qp.committed_msn))
