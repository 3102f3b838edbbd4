"""Exactly once, and flags after data: each write to memory is matched to a packet that arrived."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from openrdma.abi.wire import PSN_MASK, Opcode

from ...world.frames import Headers, psn_distance
from ...world.memory import FRAME
from .promises import Promise, Report
from .tables import Entry, Tables

_HORIZON = 1 << 16
"""No NIC takes a packet this far past what is in memory."""


@dataclass(slots=True, eq=False)
class Window:
    """One life of a responder. Everything up to `placed` is in memory."""

    index: int
    placed: int
    last_write: int
    payload: int = 0
    duplicates: int = 0
    packets: dict[int, "Packet"] = field(default_factory=dict)


@dataclass(slots=True)
class Store:
    """What one copy of a packet asks for."""

    va: int
    data: bytes
    is_flag: bool
    region: Entry


@dataclass(slots=True, eq=False)
class Packet:
    """The NIC may drop a copy and take a later one with newer bytes, so each copy is kept."""

    window: Window
    psn: int
    stored: int = 0
    complete: bool = False
    pieces: list["Piece"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Piece:
    """Bytes of a packet that may still be written at a bus address."""

    packet: Packet
    store: Store
    address: int
    start: int
    """In the store's data."""
    size: int

    def begins_with(self, data: bytes) -> bool:
        return len(data) <= self.size and self.store.data.startswith(data, self.start)

    def after(self, size: int) -> "Piece":
        return Piece(
            self.packet, self.store, self.address + size, self.start + size, self.size - size
        )


class Placement:
    def __init__(self, tables: Tables, report: Report) -> None:
        self.placed_bytes = 0
        self.placed_packets = 0
        self._tables = tables
        self._report = report
        self.windows: dict[int, Window] = {}
        self._pieces: dict[int, list[Piece]] = {}
        tables.on_start.append(self._start)

    def arrived(self, headers: Headers, is_portable_flag: bool = False) -> None:
        """Notes what a write, whole and with a good FCS, entitles the NIC to store."""
        index = headers.dqp & self._tables.config.qps - 1
        qp, window = self._tables.qps.get(index), self.windows.get(index)
        if not qp or not window or qp["qpn"] != headers.dqp or not headers.matches(qp["p_key"]):
            return
        if not self._tables.is_peer(index, headers.source):
            return
        if headers.payload_size < 0 or not headers.icrc_is_good():
            return
        distance = psn_distance(headers.psn, window.placed)
        window.duplicates += distance <= 0 or headers.psn in window.packets
        if not 0 < distance < _HORIZON:
            return
        va, rkey, _, immediate = headers.target()
        data = headers.payload
        is_flag = not data and headers.opcode == Opcode.WRITE_ONLY_IMM and qp["flag_mode"] == 1
        if is_flag and immediate is not None:
            data = immediate.to_bytes(4, "little")
        if (packet := window.packets.get(headers.psn)) is None:
            packet = window.packets[headers.psn] = Packet(window, headers.psn)
        if packet.complete:
            return
        if not data:
            self._complete(packet)
        elif region := self._tables.region(rkey, qp["pd"], va, len(data)):
            store = Store(va, data, is_flag or is_portable_flag, region)
            if not packet.pieces or store not in [piece.store for piece in packet.pieces]:
                self._entitle(packet, store)

    def claim(self, address: int, data: bytes) -> Piece | None:
        """The piece that this write stores: of several alike, the earliest in its window."""
        best, nearest = None, _HORIZON
        for piece in self._pieces.get(address, []):
            packet = piece.packet
            distance = psn_distance(packet.psn, packet.window.placed)
            if distance < nearest and piece.begins_with(data):
                best, nearest = piece, distance
        return best

    def stored(self, piece: Piece, size: int) -> None:
        packet, store, window = piece.packet, piece.store, piece.packet.window
        self._check_order(packet, store.is_flag)
        if window.index not in self._tables.qps or not self._is_registered(store.region):
            self._report(Promise.EXACTLY_ONCE, f"it wrote {piece.address:#x} after its release")
        self._withdraw(piece)
        if size < piece.size:
            self._offer(piece.after(size))
        if not store.is_flag:
            self.placed_bytes += size
            window.payload += size
        packet.stored += size
        if packet.stored >= len(store.data):
            self._complete(packet)

    def refused(self, piece: Piece, size: int) -> None:
        """PCIe may have cut the write into several, of which the others still come."""
        if size < piece.size:
            self._offer(piece.after(size))

    def acknowledged(self, index: int, psn: int) -> None:
        window = self.windows.get(index)
        if window and psn_distance(psn, window.placed) > 0:
            detail = f"QP {index} acknowledged PSN {psn} with only {window.placed} in memory"
            self._report(Promise.FLAG_AFTER_DATA, detail)

    def unplaced(self) -> Iterator[str]:
        for index, window in self.windows.items():
            if window.packets and not self._tables.is_ending(index):
                psn = window.placed + 1 & PSN_MASK
                fate = "arrived and is not in memory" if psn in window.packets else "never arrived"
                yield f"PSN {psn} of QP {index} {fate}"

    def _check_order(self, packet: Packet, is_flag: bool) -> None:
        window = packet.window
        if is_flag:
            if packet.psn != (late := window.placed + 1 & PSN_MASK):
                detail = f"the flag with PSN {packet.psn} landed before PSN {late}"
                self._report(Promise.FLAG_AFTER_DATA, f"on QP {window.index}, {detail}")
        elif (qp := self._tables.qps.get(window.index)) and qp["ordered"]:
            if psn_distance(packet.psn, window.last_write) < 0:
                detail = f"ordered QP {window.index} wrote PSN {packet.psn} after a later one"
                self._report(Promise.EXACTLY_ONCE, detail)
            window.last_write = packet.psn

    def _is_registered(self, region: Entry) -> bool:
        entry = self._tables.regions.get(region["key"] & self._tables.config.regions - 1)
        return entry is region or entry == region

    def _entitle(self, packet: Packet, store: Store) -> None:
        start = 0
        while start < len(store.data):
            va = store.va + start
            size = min(FRAME - va % FRAME, len(store.data) - start)
            if (address := self._tables.translate(store.region, va)) is not None:
                self._offer(Piece(packet, store, address, start, size))
            start += size

    def _offer(self, piece: Piece) -> None:
        piece.packet.pieces.append(piece)
        self._pieces.setdefault(piece.address, []).append(piece)

    def _withdraw(self, piece: Piece) -> None:
        piece.packet.pieces.remove(piece)
        others = self._pieces[piece.address]
        others.remove(piece)
        if not others:
            del self._pieces[piece.address]

    def _complete(self, packet: Packet) -> None:
        packet.complete = True
        self.placed_packets += 1
        while packet.pieces:
            self._withdraw(packet.pieces[-1])
        window = packet.window
        while (first := window.packets.get(window.placed + 1 & PSN_MASK)) and first.complete:
            window.placed = first.psn
            del window.packets[first.psn]

    def _start(self, index: int, start: Entry) -> None:
        if former := self.windows.get(index):
            for packet in former.packets.values():
                while packet.pieces:
                    self._withdraw(packet.pieces[-1])
        before = start["rq_psn"] - 1 & PSN_MASK
        self.windows[index] = Window(index, before, before)
