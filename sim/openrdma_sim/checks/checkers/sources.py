"""The memory that the NIC may read, and the QPs that may read it, by bus address."""

from dataclasses import dataclass

from openrdma.abi.tables import CONTEXT, PAGE_BITS, QpState

from .tables import Tables


@dataclass(slots=True)
class _Part:
    """What one region has of a page."""

    key: int
    start: int
    end: int


class Sources:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._parts: dict[int, list[_Part]] = {}
        """By the start of each aligned run of their page's size that they touch."""
        self._page_sizes: list[int] = []
        self._mapping_version = -1

    def keys(self, address: int, size: int) -> list[int]:
        """Of the readable regions that a burst touches."""
        if self._mapping_version != self._tables.mapping_version:
            self._map()
        return [
            part.key
            for page in self._page_sizes
            for part in self._parts.get(address - address % page, [])
            if part.start < address + size and address < part.end
        ]

    def readers(self, address: int, size: int) -> set[int]:
        keys, contexts = self.keys(address, size), self._tables.entries[CONTEXT].values()
        sending = {n for n, qp in self._tables.qps.items() if qp["state"] == QpState.RTS}
        return sending & {it["qp"] for it in contexts if it["valid"] and it["lkey"] in keys}

    def _map(self) -> None:
        self._mapping_version, self._parts = self._tables.mapping_version, {}
        for region in self._tables.regions.values():
            va, end = region["first"], region["last"] + 1
            page = 1 << PAGE_BITS + region["page_size"]
            if page not in self._page_sizes:
                self._page_sizes.append(page)
            while region["local_read"] and va < end:
                size = min(end - va, page - va % page)
                if (bus := self._tables.translate(region, va)) is None:
                    break
                part = _Part(region["key"], bus, bus + size)
                for start in range(bus - bus % page, part.end, page):
                    self._parts.setdefault(start, []).append(part)
                va += size
