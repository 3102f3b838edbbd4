"""How long a QP that may send can wait for the scheduler, judged from who has sent."""


class RoundClock:
    """The scheduler is round robin, so when one QP has sent twice, all that could have sent.

    Until then a QP's silence says nothing: its last packet need not have asked for a SACK.
    """

    def __init__(self, quiet_ns: int) -> None:
        self._quiet_ns = quiet_ns
        self._senders = 0
        self._began_at = self._last_round_ns = 0
        self.quiet_at = 0
        """If no QP sends until then, none is waiting for its turn."""

    def observe(self, now: int, senders: int) -> None:
        """`senders` has a bit for each QP that has sent since the last call."""
        if not senders:
            if now >= self.quiet_at:
                self._senders = 0
            return
        if not self._senders or senders & self._senders:
            self._last_round_ns = now - self._began_at if self._senders else 0
            self._began_at, self._senders = now, 0
        self._senders |= senders
        self.quiet_at = now + self._quiet_ns

    @property
    def sending(self) -> bool:
        return self._senders != 0

    def turn_ns(self, now: int) -> int:
        return 2 * max(self._last_round_ns, now - self._began_at) if self._senders else 0
