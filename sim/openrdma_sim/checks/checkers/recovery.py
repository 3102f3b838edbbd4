"""The CPU pays per loss: the NIC resends only on command, from memory, and reports only trouble."""

from collections import Counter

from openrdma.abi import wire
from openrdma.abi.records import EventKind, PacketKind
from openrdma.abi.tables import MPR_PACKETS, WINDOW_WORD
from openrdma.abi.wire import Opcode

from ...world.frames import Headers
from .promises import Promise, Report
from .tables import Entry, Tables

_EVENTS_PER_SIGN = 32 * MPR_PACKETS // WINDOW_WORD + 2
"""One SACK can draw a report for every word of the largest window, and one for itself."""
_REMEMBERED_COMMANDS = 1 << 16
_ABOUT_FEEDBACK = (EventKind.HOLES, EventKind.NACK, EventKind.PROBE_REPLY, EventKind.BAD_PATH)


def _shows_trouble(headers: Headers) -> bool:
    """True of a NACK, and of a SACK with a mark, a probe's answer or a packet beyond a hole."""
    if headers.opcode != Opcode.SACK:
        return headers.opcode == Opcode.NACK
    seth = headers.after_bth
    held = seth[wire.SETH.size + 2 : wire.SETH.size + 4]
    return len(seth) > 3 and (seth[1] != 0 or any(held) or (any(seth[2:4]) and seth[2] < 0x80))


class Recovery:
    def __init__(self, tables: Tables, report: Report) -> None:
        self._report = report
        self._commands: Counter[tuple[int, int]] = Counter()
        self._fetched = 0
        self._allowed_events = 0
        tables.on_command.append(self._command)

    def fetched(self, size: int) -> None:
        self._fetched += size

    def sent(self, index: int, headers: Headers, payload: int) -> None:
        self._fetched -= payload
        if self._fetched < 0:
            self._report(Promise.PAY_PER_LOSS, "it sent payload that it had not just fetched")
        if headers.resent:
            key = (index, headers.psn)
            self._commands[key] -= 1
            if self._commands[key] < 0:
                detail = f"QP {index} resent PSN {headers.psn} without a command"
                self._report(Promise.PAY_PER_LOSS, detail)
            if self._commands[key] <= 0:
                del self._commands[key]

    def feedback(self, headers: Headers) -> None:
        if _shows_trouble(headers):
            self._allowed_events += _EVENTS_PER_SIGN

    def event(self, event: Entry) -> None:
        if event["kind"] in _ABOUT_FEEDBACK:
            self._allowed_events -= 1
            if self._allowed_events < 0:
                detail = f"it reported {EventKind(event['kind']).name} with no sign of a loss"
                self._report(Promise.PAY_PER_LOSS, detail)

    def _command(self, command: Entry) -> None:
        if command["kind"] in (PacketKind.PUT, PacketKind.SIGNAL):
            self._commands[command["qp"], command["psn"]] += 1
            # Cancelled commands are never used up.
            if len(self._commands) > _REMEMBERED_COMMANDS:
                del self._commands[next(iter(self._commands))]
