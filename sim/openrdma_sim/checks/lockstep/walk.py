"""The sprayer's order: it may pass over only those EVs that are not usable or are in SKIP."""

from openrdma.abi.tables import HEALTH_WORD

from ...model.sprayer import health_index
from ...model.tables import Entry
from .mismatch import Mismatch
from .shadow import Shadow


class Walk:
    def __init__(self, shadow: Shadow, lag_ps: int) -> None:
        self._shadow, self._lag_ps = shadow, lag_ps
        self._last: dict[tuple[int, range], tuple[int, int, int]] = {}
        """For each profile's EVs of a port: the last one taken, when, and from which tables."""

    def took(self, what: str, path: Entry, evs: range, candidates: list[int]) -> None:
        """`candidates` are the EV indices that give the frame; only one of them pins the walk."""
        shadow, key, ev = self._shadow, (path.profile, evs), candidates[0]
        last = self._last.pop(key, None)
        if len(candidates) > 1:
            return
        self._last[key] = ev, shadow.now, shadow.ev_version
        if last is None or ev == last[0] + 1 or last[2] != shadow.ev_version:
            return
        since = last[1] - self._lag_ps
        # A frame of a QP that has ended takes an EV, but is not sent.
        if shadow.ended_at is None or shadow.ended_at < since:
            self._check_passed(what, path, evs, last[0], ev, since)

    def _check_passed(
        self, what: str, path: Entry, evs: range, last: int, ev: int, since: int
    ) -> None:
        usable = 0
        for first in evs[::HEALTH_WORD]:
            always = -1
            for word in self._shadow.health[health_index(path, first)].since(since):
                always &= word
            usable |= always << first
        after, before = usable & -2 << last, usable & (1 << ev) - 1
        passed = after & before if ev > last else after | before
        skips = self._shadow.skips
        while passed:
            other = passed.bit_length() - 1
            passed ^= 1 << other
            if not skips[path.profile, other]:
                raise Mismatch(f"{what} EV index after {last}", f"{other} before it", ev)
            skips[path.profile, other] -= 1
