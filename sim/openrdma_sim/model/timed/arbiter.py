"""Which QP sends next: a round robin by bytes, with the QPs that wake from idle first."""

from openrdma.abi.config import CHARGE_LIMIT, CROWD, EXPRESS_IN_A_ROW, QUANTUM, SHORT_PUT
from openrdma.abi.records import PacketKind

from ..qp import Qp

REGULAR_TURNS, TURNS = 2, 7
"""Turns that are under way at once, and so cannot be passed: of busy QPs, and of any."""


class Arbiter:
    def __init__(self) -> None:
        self._express: dict[Qp, None] = {}
        self._regular: dict[Qp, None] = {}
        self._turns: dict[Qp, bool] = {}
        """Those under way, oldest first: whether each is only for short messages."""
        self._express_in_a_row = 0

    @property
    def busy(self) -> bool:
        return bool(self._turns or self._express or self._regular)

    def wake(self, qp: Qp, *, express: bool) -> None:
        """A QP with nothing to send takes a turn too, if that lowers its charge."""
        if qp.charge or qp.may_send():
            (self._express if express else self._regular)[qp] = None
            self._begin_turns()

    def choose(self) -> Qp | None:
        """A QP that may send a packet, which the caller must then `charge`."""
        self._end_turns()
        return self._oldest_turn()

    def charge(self, qp: Qp, nominal_bytes: int) -> None:
        alone = len(self._turns) == 1
        qp.charge = 0 if alone else qp.charge + nominal_bytes
        self._end_turns()

    def _oldest_turn(self) -> Qp | None:
        for qp in self._turns:
            return qp
        return None

    def _end_turns(self) -> None:
        while qp := self._oldest_turn():
            if qp.may_send():
                if qp.charge < CHARGE_LIMIT and (not self._turns[qp] or _is_short(qp)):
                    return
                self._regular[qp] = None
            del self._turns[qp]
            self._begin_turns()

    def _begin_turns(self) -> None:
        while (self._express or self._regular) and len(self._turns) < TURNS:
            waker, regular = self._next_of(self._express), self._next_of(self._regular)
            if waker and not (regular and self._express_in_a_row >= EXPRESS_IN_A_ROW):
                del self._express[waker]
                self._turns[waker] = max(len(self._express), len(self._turns)) >= CROWD
                self._express_in_a_row = self._express_in_a_row + 1 if regular else 0
            elif regular and len(self._turns) < REGULAR_TURNS:
                del self._regular[regular]
                self._turns[regular] = False
                regular.charge = max(0, regular.charge - QUANTUM)
                self._express_in_a_row = 0
            else:
                return

    def _next_of(self, waiting: dict[Qp, None]) -> Qp | None:
        for qp in waiting:
            if qp not in self._turns:
                return qp
        return None


def _is_short(qp: Qp) -> bool:
    head = qp.segmenter.tokens[0][0]
    return head.kind != PacketKind.PUT or head.value <= SHORT_PUT
