"""Exactly once, and flags after data: each write to memory is matched to a packet that arrived."""

from dataclasses import dataclass, field

from openrdma.abi.wire import Opcode

from ..world.frames import PSN_MASK, Headers, psn_distance
from ..world.memory import FRAME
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


@dataclass(slots=True, eq=False)
class Packet:
    window: Window
    psn: int
    va: int
    data: bytes
    is_flag: bool
    missing: int
    region: Entry | None = None
    pieces: list["Piece"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Piece:
    """Bytes of a packet that may still be written at a bus address."""

    packet: Packet
    address: int
    data: bytes


class Placement:
    def __init__(self, tables: Tables, report: Report) -> None:
        self.placed_bytes = 0
        self.placed_packets = 0
        self._tables = tables
        self._report = report
        self.windows: dict[int, Window] = {}
        self._pieces: dict[int, list[Piece]] = {}
        tables.on_start.append(self._start)

    def arrived(self, headers: Headers) -> None:
        """Notes what a write, whole and with a good FCS, entitles the NIC to store."""
        index = headers.dqp & self._tables.config.qps - 1
        qp, window = self._tables.qps.get(index), self.windows.get(index)
        if not qp or not window or qp["qpn"] != headers.dqp:
            return
        if (write := headers.write()) is None or not headers.icrc_is_good():
            return
        distance = psn_distance(headers.psn, window.placed)
        window.duplicates += distance <= 0 or headers.psn in window.packets
        if not 0 < distance < _HORIZON:
            return
        va, rkey, _, immediate, data = write
        is_flag = headers.opcode == Opcode.WRITE_ONLY_IMM and not data and qp["flag_mode"] == 1
        if is_flag and immediate is not None:
            data = immediate.to_bytes(4, "little")
        if earlier := window.packets.get(headers.psn):
            # The NIC may have dropped the first copy, and a resend can carry newer bytes.
            if not earlier.missing or (earlier.va, earlier.data) == (va, data):
                return
            packet = earlier
        else:
            packet = Packet(window, headers.psn, va, data, is_flag, len(data))
            window.packets[headers.psn] = packet
        if not data:
            self._complete(packet)
        elif region := self._tables.region(rkey, qp["pd"], va, len(data)):
            packet.region = region
            self._entitle(packet, region, va, data)

    def claim(self, address: int, data: bytes) -> Piece | None:
        """The piece that this write stores: of several alike, the earliest in its window."""
        best, nearest = None, _HORIZON
        for piece in self._pieces.get(address, ()):
            packet = piece.packet
            distance = psn_distance(packet.psn, packet.window.placed)
            if distance < nearest and piece.data.startswith(data):
                best, nearest = piece, distance
        return best

    def stored(self, piece: Piece, size: int) -> None:
        packet, window = piece.packet, piece.packet.window
        self._check_order(packet, window)
        region = packet.region
        if window.index not in self._tables.qps or not region or not self._is_registered(region):
            self._report(Promise.EXACTLY_ONCE, f"it wrote {piece.address:#x} after its release")
        self._withdraw(piece)
        if size < len(piece.data):
            self._offer(Piece(packet, piece.address + size, piece.data[size:]))
        packet.missing -= size
        if not packet.is_flag:
            self.placed_bytes += size
            window.payload += size
        if packet.missing <= 0:
            self._complete(packet)

    def acknowledged(self, index: int, psn: int) -> None:
        window = self.windows.get(index)
        if window and psn_distance(psn, window.placed) > 0:
            detail = f"QP {index} acknowledged PSN {psn} with only {window.placed} in memory"
            self._report(Promise.FLAG_AFTER_DATA, detail)

    def _check_order(self, packet: Packet, window: Window) -> None:
        if packet.is_flag:
            if packet.psn != (late := window.placed + 1 & PSN_MASK):
                detail = f"the flag with PSN {packet.psn} landed before PSN {late}"
                self._report(Promise.FLAG_AFTER_DATA, f"on QP {window.index}, {detail}")
        elif (qp := self._tables.qps.get(window.index)) and qp["ordered"]:
            if psn_distance(packet.psn, window.last_write) < 0:
                detail = f"ordered QP {window.index} wrote PSN {packet.psn} after a later one"
                self._report(Promise.EXACTLY_ONCE, detail)
            window.last_write = packet.psn

    def _is_registered(self, region: Entry) -> bool:
        return self._tables.regions.get(region["key"] & self._tables.config.regions - 1) == region

    def _entitle(self, packet: Packet, region: Entry, va: int, data: bytes) -> None:
        while data:
            size = FRAME - va % FRAME
            if (address := self._tables.translate(region, va)) is not None:
                self._offer(Piece(packet, address, data[:size]))
            va, data = va + size, data[size:]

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
        packet.missing, packet.data = 0, b""
        self.placed_packets += 1
        while packet.pieces:
            self._withdraw(packet.pieces[-1])
        window = packet.window
        while (first := window.packets.get(window.placed + 1 & PSN_MASK)) and not first.missing:
            window.placed = first.psn
            del window.packets[first.psn]

    def _start(self, index: int, start: Entry) -> None:
        if former := self.windows.get(index):
            for packet in former.packets.values():
                while packet.pieces:
                    self._withdraw(packet.pieces[-1])
        before = start["rq_psn"] - 1 & PSN_MASK
        self.windows[index] = Window(index, before, before)
