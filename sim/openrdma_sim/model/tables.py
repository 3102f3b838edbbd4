"""The tables that software writes. Their fields are those of `openrdma.abi.tables`."""

from openrdma.abi import tables as abi
from openrdma.abi.config import NicConfig
from openrdma.abi.layout import Layout

from .fields import Entry


class Table:
    """Entries start as zeros and change in place, so a holder always sees the current one."""

    def __init__(self, layout: Layout, size: int) -> None:
        self.layout, self.size = layout, size
        self._entries: list[Entry | None] = []

    def __getitem__(self, index: int) -> Entry:
        if index >= len(self._entries):
            self._entries += [None] * (index + 1 - len(self._entries))
        if (entry := self._entries[index]) is None:
            entry = self._entries[index] = Entry(self.layout)
        return entry

    def write(self, index: int, word: int) -> None:
        self[index].update(self.layout.unpack(word))

    def set(self, at: int, /, **values: int) -> None:
        self.write(at, self.layout.pack(**values))


class Tables:
    """Slices of shared RAMs are not modelled: each QP has a queue and bitmaps of its own."""

    def __init__(self, config: NicConfig) -> None:
        sizes = abi.table_sizes(config)
        self.stored: dict[Layout, Table] = {}

        def table(layout: Layout) -> Table:
            return self.stored.setdefault(layout, Table(layout, sizes[layout]))

        self.qps = table(abi.QP)
        self.paths = table(abi.QP_PATH)
        self.options = table(abi.QP_OPTIONS)
        self.contexts = table(abi.CONTEXT)
        self.regions = table(abi.REGION)
        self.pages = table(abi.PAGE)
        self.evs = table(abi.EV)
        self.ev_index = table(abi.EV_INDEX)
        self.health = table(abi.HEALTH)
        self.peers = table(abi.PEER)
        self.next_hops = table(abi.NEXT_HOP)


def mtu_bytes(attrs: Entry) -> int:
    return 256 << attrs.mtu
