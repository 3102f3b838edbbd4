"""The time that a policy is given."""


class PolicyClock:
    """Device time, less the time that the QP's commands have waited behind others.

    A timer that ran meanwhile would repeat a command that has not left, and so lengthen the wait
    of every QP until their retries were spent.
    """

    def __init__(self) -> None:
        self._stopped_until = self._behind_ns = 0

    def read(self, now: int) -> int:
        return max(now, self._stopped_until) - self._behind_ns

    def stop(self, now: int, until: int) -> None:
        self._behind_ns += max(0, until - max(now, self._stopped_until))
        self._stopped_until = max(self._stopped_until, until)

    def device_time(self, reading: int) -> int:
        return reading + self._behind_ns
