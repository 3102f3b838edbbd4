"""A portable flag leaves only once all before it on its QP has a transport ACK.

On the wire it is a write like any other. Only its sender's tokens show that it is a flag, so the
sender's checker tells the receiver's, which holds it to the second promise in memory.
"""

from dataclasses import dataclass, field

from openrdma.abi.wire import PSN_MASK

from ...world.frames import Headers, psn_distance
from .promises import Promise, Report
from .tables import Entry, Tables

Announced = set[tuple[int, int, int, bytes]]
"""The QP number, PSN, address and value of each portable flag that has been sent lately."""

_NAK_BITS = 0x60
_REMEMBERED = 1 << 13
"""PSNs behind its QP's ACK at which a flag is forgotten: more than any window."""


@dataclass(slots=True)
class _Flag:
    value: bytes
    announced: tuple[int, int, int, bytes] | None = None


@dataclass(slots=True)
class _Sender:
    sent: int
    acked: int
    flags: dict[int, _Flag] = field(default_factory=dict)
    """By PSN, oldest first."""


class PortableFlags:
    def __init__(self, tables: Tables, announced: Announced, report: Report) -> None:
        self._tables = tables
        self._announced = announced
        self._report = report
        self._senders: dict[int, _Sender] = {}
        tables.on_start.append(self._start)

    def are_used_by(self, index: int) -> bool:
        options = self._tables.options.get(index)
        return bool(options and options["portable_flags"])

    def posted(self, index: int, psn: int, value: int) -> None:
        self._senders[index].flags[psn] = _Flag(value.to_bytes(4, "little"))

    def sent(self, index: int, headers: Headers) -> bool:
        """Takes any write, first send or resend. Returns whether it is a portable flag."""
        if not self.are_used_by(index) or (sender := self._senders.get(index)) is None:
            return False
        psn = headers.psn
        if psn_distance(psn, sender.sent) > 0:
            sender.sent = psn
        if (flag := sender.flags.get(psn)) is None:
            return False
        what, payload = f"the portable flag with PSN {psn} of QP {index}", headers.payload
        if payload != flag.value:
            self._report(Promise.ONE_STORE, f"{what} has {payload.hex()}, not {flag.value.hex()}")
        if psn_distance(psn, sender.acked) > 1:
            detail = f"{what} left with a transport ACK only for PSN {sender.acked}"
            self._report(Promise.FLAG_AFTER_DATA, detail)
        flag.announced = headers.dqp, psn, headers.target()[0], payload
        self._announced.add(flag.announced)
        return True

    def acknowledged(self, headers: Headers) -> None:
        """Takes an ACK or a NAK that has arrived."""
        index = headers.dqp & self._tables.config.qps - 1
        qp, sender = self._tables.qps.get(index), self._senders.get(index)
        if not (self.are_used_by(index) and qp and sender and qp["qpn"] == headers.dqp):
            return
        aeth, psn = headers.after_bth, headers.psn
        is_ack = aeth and not aeth[0] & _NAK_BITS and headers.icrc_is_good()
        if is_ack and psn_distance(psn, sender.acked) > 0 >= psn_distance(psn, sender.sent):
            sender.acked = psn
            while sender.flags and psn_distance(psn, next(iter(sender.flags))) > _REMEMBERED:
                self._forget(sender, next(iter(sender.flags)))

    def is_announced(self, headers: Headers) -> bool:
        """Whether some node has sent this write as a portable flag."""
        write = headers.write() if self._announced and headers.is_write else None
        return bool(write and (headers.dqp, headers.psn, write[0], write[4]) in self._announced)

    def _forget(self, sender: _Sender, psn: int) -> None:
        if announced := sender.flags.pop(psn).announced:
            self._announced.discard(announced)

    def _start(self, index: int, start: Entry) -> None:
        if former := self._senders.get(index):
            for psn in list(former.flags):
                self._forget(former, psn)
        before = start["sq_psn"] - 1 & PSN_MASK
        self._senders[index] = _Sender(sent=before, acked=before)
