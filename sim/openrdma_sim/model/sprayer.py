"""The choice of a port and an entropy value (EV) for each frame."""

from collections import defaultdict

from openrdma.abi.config import NicConfig
from openrdma.abi.tables import EV_LIST, HEALTH_WORD, fold

from .tables import Entry, Tables


class Sprayer:
    def __init__(self, config: NicConfig, tables: Tables) -> None:
        self.config, self.tables = config, tables
        self._ports, self._evs_per_port = config.ports, config.evs_per_port
        self.given = [0] * config.ports
        """Bytes that each port has had beyond the least loaded one."""
        self.places: dict[tuple[int, int], int] = {}
        """For each profile and port, where the walk goes on."""
        self.skipped: dict[int, set[int]] = defaultdict(set)
        """For each profile, the EV indices in SKIP."""
        self.empty_words = 0
        """Whole health words that the last walk passed without finding an EV."""

    def pick_port(self, candidates: int) -> int:
        """The least loaded of a mask of ports, which must not be empty."""
        best = -1
        for port in range(self._ports):
            if candidates >> port & 1 and (best < 0 or self.given[port] < self.given[best]):
                best = port
        return best

    def charge(self, port: int, size: int) -> None:
        # A port that was away comes back level with the others, with nothing to catch up.
        level = self.given[port]
        self.given = [given - level if given > level else 0 for given in self.given]
        self.given[port] = size

    def evs(self, path: Entry, port: int) -> range:
        """The indices that the walk covers."""
        first = port * self._evs_per_port
        return range(first, first + self._walked(path))

    def _walked(self, path: Entry) -> int:
        return min(HEALTH_WORD * (path.last_ev_word + 1), self._evs_per_port)

    def pick_ev(self, path: Entry, port: int) -> int:
        first, count = port * self._evs_per_port, self._walked(path)
        skipped, start = self.skipped[path.profile], self.places.get((path.profile, port), 0)
        # If every usable EV is in SKIP, the first lap ends that and the second finds one.
        for place in range(start, start + 2 * count):
            ev = first + place % count
            if ev in skipped:
                skipped.remove(ev)
            elif self.tables.health[health_index(path, ev)].usable >> ev % HEALTH_WORD & 1:
                self.places[path.profile, port] = (place + 1) % count
                self.empty_words = max(0, place // HEALTH_WORD + -start // HEALTH_WORD)
                return ev
        self.empty_words = 2 * count // HEALTH_WORD
        return first

    def skip(self, path: Entry, entropy: int) -> None:
        self.skipped[path.profile].add(skipped_ev(self.tables, path, entropy))


def skipped_ev(tables: Tables, path: Entry, entropy: int) -> int:
    return tables.ev_index[EV_LIST * path.ev_list + fold(entropy)].index


def health_index(path: Entry, ev: int) -> int:
    return (EV_LIST * path.profile + ev) // HEALTH_WORD


def ev_entry(tables: Tables, path: Entry, ev: int) -> Entry:
    return tables.evs[EV_LIST * path.ev_list + ev]
