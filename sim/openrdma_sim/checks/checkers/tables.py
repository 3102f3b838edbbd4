"""The NIC's tables, as learnt from the writes on its control port."""

from collections import defaultdict
from collections.abc import Callable

from openrdma.abi import registers, tables
from openrdma.abi.config import NicConfig
from openrdma.abi.layout import Layout
from openrdma.abi.records import PACKET
from openrdma.abi.registers import COMMAND, FENCE, TABLE_DATA, TABLE_MORE, TABLE_WRITE, Register
from openrdma.abi.tables import (
    CONTEXT,
    HEALTH,
    PAGE,
    PEER,
    QP,
    QP_OPTIONS,
    QP_PATH,
    QP_START,
    REGION,
    table_sizes,
)

Entry = dict[str, int]

_KEPT = (QP, QP_OPTIONS, QP_PATH, QP_START, CONTEXT, REGION, PAGE, HEALTH, PEER)
_LIVE_IF = {QP: ("state",), REGION: ("local_read", "remote_write"), PAGE: ("tag",)}
_TABLE_DATA = range(TABLE_DATA.offset, TABLE_DATA.offset + 4 * TABLE_DATA.words)
_LAST_COMMAND_WORD = COMMAND.offset + 4 * (COMMAND.words - 1)


def _peer(path: Entry) -> tuple[bytes, int]:
    size = 4 if path["envelope"] == tables.Envelope.IPV4 else 16
    return path["peer_ip"].to_bytes(16)[-size:], path["peer_qpn"]


class Tables:
    """An entry that is cleared stays here until a FENCE has ended: so long the NIC may use it."""

    def __init__(self, config: NicConfig) -> None:
        self.config = config
        self.entries: dict[Layout, dict[int, Entry]] = defaultdict(dict)
        self.qps = self.entries[QP]
        self.options = self.entries[QP_OPTIONS]
        self.regions = self.entries[REGION]
        self._paths = self.entries[QP_PATH]
        self._peers = self.entries[PEER]
        self._pages = self.entries[PAGE]
        self.mapping_version = 0
        self.on_start: list[Callable[[int, Entry], None]] = []
        self.on_command: list[Callable[[Entry], None]] = []
        self._sizes = table_sizes(config)
        self._words: dict[int, int] = {}
        self._senders: dict[tuple[bytes, int], set[int]] = defaultdict(set)
        self._data = bytearray(4 * TABLE_DATA.words)
        self._cleared: set[tuple[Layout, int]] = set()
        self._fencing: set[tuple[Layout, int]] = set()

    def register(self, register: Register) -> int:
        words = (self._words.get(register.offset + 4 * n, 0) for n in range(register.words))
        return sum(word << 32 * n for n, word in enumerate(words))

    def written(self, offset: int, value: int) -> None:
        self._words[offset] = value
        if offset in _TABLE_DATA:
            at = offset - TABLE_DATA.offset
            self._data[at : at + 4] = value.to_bytes(4, "little")
        elif offset == TABLE_WRITE.offset:
            self._write_table(**registers.TABLE_SELECT.unpack(value))
        elif offset == _LAST_COMMAND_WORD:
            command = PACKET.unpack(self.register(COMMAND))
            for listener in self.on_command:
                listener(command)
        elif offset == FENCE.offset:
            self._fencing = set(self._cleared)

    def read(self, offset: int, value: int) -> None:
        if offset == FENCE.offset and not value:
            for table, index in self._fencing & self._cleared:
                self.entries[table].pop(index, None)
                self.mapping_version += 1
            self._cleared -= self._fencing

    def sender(self, peer_ip: bytes, peer_qpn: int) -> int | None:
        """The QP that sends to this peer, if just one does."""
        live = [index for index in self._senders.get((peer_ip, peer_qpn), ()) if index in self.qps]
        return live[0] if len(live) == 1 else None

    def is_peer(self, index: int, source: bytes) -> bool:
        """Whether a QP may take packets from this IP address."""
        path = self._paths.get(index)
        peer = self._peers.get(path["profile"] if path else 0)
        if not peer or not (peer["has_ipv4"] or peer["has_ipv6"]):
            return True
        has, name = ("has_ipv4", "ipv4") if len(source) == 4 else ("has_ipv6", "ipv6")
        return bool(peer[has]) and peer[name] == int.from_bytes(source)

    def is_ending(self, index: int) -> bool:
        return index not in self.qps or (QP, index) in self._cleared

    def region(self, key: int, pd: int, va: int, size: int) -> Entry | None:
        """The region that lets a peer write these bytes."""
        region = self.regions.get(key & self.config.regions - 1)
        if not region or (region["key"], region["pd"], region["remote_write"]) != (key, pd, 1):
            return None
        return region if region["first"] <= va and va + size - 1 <= region["last"] else None

    def translate(self, region: Entry, va: int) -> int | None:
        bits = tables.PAGE_BITS + region["page_size"]
        page = self._pages.get((va >> bits) + region["page_bias"] & self.config.pages - 1)
        if page is None or page["tag"] != region["tag"]:
            return None
        return (page["frame"] << tables.PAGE_BITS) + (va & (1 << bits) - 1)

    def _write_table(self, table: int, index: int) -> None:
        data = int.from_bytes(bytes(self._data), "little")
        more = self._words.pop(TABLE_MORE.offset, 0)
        self._data = bytearray(len(self._data))
        layout = tables.TABLES[table - 1] if 0 < table <= len(tables.TABLES) else None
        if layout in _KEPT and index + more < self._sizes[layout]:
            for at in range(index, index + more + 1):
                self._store(layout, at, layout.unpack(data))

    def _store(self, table: Layout, index: int, entry: Entry) -> None:
        if table in _LIVE_IF and not any(entry[field] for field in _LIVE_IF[table]):
            self._cleared.add((table, index))
            return
        self._cleared.discard((table, index))
        former, self.entries[table][index] = self.entries[table].get(index), entry
        if table is QP_PATH:
            self._senders[_peer(former or entry)].discard(index)
            self._senders[_peer(entry)].add(index)
        elif table is QP_START:
            for listener in self.on_start:
                listener(index, entry)
        elif table in (REGION, PAGE):
            self.mapping_version += 1
