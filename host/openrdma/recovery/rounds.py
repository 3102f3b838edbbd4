"""How long a QP that may send can wait for the scheduler, judged from who has sent."""


class RoundClock:
    """Times the scheduler's rounds. One is over once only QPs that have sent in it go on sending.

    Until then a QP's silence says nothing: its last packet need not have asked for a SACK. That
    one QP has sent twice does not end a round, because a QP that wakes from idle goes first.
    """

    def __init__(self, quiet_ns: int) -> None:
        self._quiet_ns = quiet_ns
        self._senders = 0
        self._began_at = self._last_round_ns = 0
        self._only_repeats_since: int | None = None
        self.quiet_at = 0
        """If no QP sends until then, none is waiting for its turn."""

    def observe(self, now: int, senders: int) -> None:
        """`senders` has a bit for each QP that has sent since the last call."""
        if not senders:
            if now >= self.quiet_at:
                self._senders = 0
            return
        if not self._senders:
            self._begin_round(now, last_round_ns=0)
        elif senders & ~self._senders:
            self._only_repeats_since = None
        elif self._only_repeats_since is None:
            self._only_repeats_since = now
        elif now - self._only_repeats_since >= self._quiet_ns:
            self._begin_round(now, last_round_ns=self._round_ns(now))
        self._senders |= senders
        self.quiet_at = now + self._quiet_ns

    @property
    def sending(self) -> bool:
        return self._senders != 0

    def turn_ns(self, now: int) -> int:
        return 2 * max(self._last_round_ns, self._round_ns(now)) if self._senders else 0

    def _begin_round(self, now: int, last_round_ns: int) -> None:
        self._began_at, self._last_round_ns = now, last_round_ns
        self._senders, self._only_repeats_since = 0, None

    def _round_ns(self, now: int) -> int:
        return (self._only_repeats_since or now) - self._began_at
