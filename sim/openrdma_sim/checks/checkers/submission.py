"""One store starts a transfer: packets follow from tokens alone, and only payload is fetched."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from openrdma.abi.tables import CONTEXT, QpState
from openrdma.abi.token import (
    DOORBELL_WINDOW,
    IMMEDIATE_TOKEN,
    MAX_MESSAGE,
    PUT_TOKEN,
    SIGNAL_TOKEN,
    Op,
)
from openrdma.abi.wire import PSN_MASK

from ...world.frames import Headers, psn_distance
from .portable import PortableFlags
from .promises import Promise, Report
from .sources import Sources
from .tables import Entry, Tables

_ADDRESS = (1 << 64) - 1


@dataclass(slots=True)
class Message:
    va: int
    rkey: int
    length: int
    immediate: int | None = None
    portable_flag: int | None = None

    def packets(self, mtu: int) -> int:
        return -(-self.length // mtu) or 1


@dataclass
class Posted:
    """A QP's messages from the one that starts at `psn`."""

    psn: int
    end: int
    """The PSN after their last packet."""
    messages: deque[Message] = field(default_factory=deque)
    refused: bool = False
    sent: int = 0
    """Packets of the first message that have left."""


def _messages(context: Entry, token: int, portable: bool) -> list[Message] | None:
    """None for a token that must be refused."""
    op = token >> 62
    fields = (SIGNAL_TOKEN if op == Op.SIGNAL else PUT_TOKEN).unpack(token)
    if op == Op.INVALID or fields["zero"]:
        return None
    messages = []
    if op != Op.SIGNAL:
        destination, length = fields["destination"], fields["length"] * context["unit"]
        immediate = None
        if op == Op.PUT and context["with_immediate"]:
            immediate = IMMEDIATE_TOKEN.unpack(token)["immediate"]
            length = (context["unit"] << 20) + fields["length"]
        if fields["source"] >= context["src_limit"] or destination >= context["dst_limit"]:
            return None
        if length > MAX_MESSAGE:
            return None
        va = context["dst_base"] + destination * context["dst_stride"]
        messages.append(Message(va & _ADDRESS, context["rkey"], length, immediate))
        if op == Op.PUT:
            return messages
        context["count"] = fields["value"] = (context["count"] + 1) % (1 << 32)
        fields["flag"] = destination if context["flag_by_destination"] else context["own_flag"]
    if fields["flag"] >= context["flag_limit"]:
        return None
    va, rkey = context["flag_base"] + 4 * fields["flag"] & _ADDRESS, context["flag_rkey"]
    if portable:
        return [*messages, Message(va, rkey, 4, portable_flag=fields["value"])]
    return [*messages, Message(va, rkey, 0, immediate=fields["value"])]


class Submission:
    def __init__(
        self,
        tables: Tables,
        sources: Sources,
        portable: PortableFlags,
        report: Report,
        must_stop: Callable[[int, str], None],
    ) -> None:
        self._tables = tables
        self._sources = sources
        self._portable = portable
        self._report = report
        self._must_stop = must_stop
        self._posted: dict[int, Posted] = {}
        tables.on_start.append(self._start)

    def doorbell(self, offset: int, data: bytes) -> None:
        for word in range(offset & ~7, offset + len(data), 8):
            context = self._tables.entries[CONTEXT].get(word // DOORBELL_WINDOW)
            if context and context["valid"] and not self._tables.is_ending(context["qp"]):
                self._token(context, data[max(word - offset, 0) : word - offset + 8])

    def sent(self, index: int, headers: Headers) -> None:
        """Holds the first send of a write against the tokens."""
        if self._tables.is_ending(index) or index not in self._posted:
            return
        posted, mtu = self._posted[index], 256 << self._tables.qps[index]["mtu"]
        while posted.messages:
            message = posted.messages[0]
            packets, nth = message.packets(mtu), psn_distance(headers.psn, posted.psn)
            if nth < packets:
                posted.sent = nth + 1
                immediate = message.immediate if posted.sent == packets else None
                va, rkey, length = message.va + nth * mtu & _ADDRESS, message.rkey, message.length
                if (write := headers.target()) != (expected := (va, rkey, length, immediate)):
                    detail = f"has (va, rkey, dmalen, flag) {write}; its token asks for {expected}"
                    self._report(Promise.ONE_STORE, f"PSN {headers.psn} of QP {index} {detail}")
                return
            posted.messages.popleft()
            posted.psn = posted.psn + packets & PSN_MASK
        self._report(Promise.ONE_STORE, f"no token asked for PSN {headers.psn} of QP {index}")

    def fetched(self, address: int, size: int) -> None:
        if not self._sources.keys(address, size):
            self._report(Promise.ONE_STORE, f"it read {address:#x}, in no readable region")

    def unsent(self) -> Iterator[str]:
        for index, posted in self._posted.items():
            if not self._tables.is_ending(index):
                mtu = 256 << self._tables.qps[index]["mtu"]
                if sum(it.packets(mtu) for it in posted.messages) > posted.sent:
                    psn = posted.psn + posted.sent & PSN_MASK
                    yield f"the scheduler has not sent PSN {psn} of QP {index}"

    def _start(self, index: int, start: Entry) -> None:
        self._posted[index] = Posted(start["sq_psn"], end=start["sq_psn"])

    def _token(self, context: Entry, raw: bytes) -> None:
        index = context["qp"]
        posted = self._posted.get(index)
        if posted is None or posted.refused:
            return
        usable = len(raw) == 8 and self._tables.qps[index]["state"] == QpState.RTS
        token, portable = int.from_bytes(raw, "little"), self._portable.are_used_by(index)
        if usable and (messages := _messages(context, token, portable)):
            posted.messages.extend(messages)
            for message in messages:
                if message.portable_flag is not None:
                    self._portable.posted(index, posted.end, message.portable_flag)
                packets = message.packets(256 << self._tables.qps[index]["mtu"])
                posted.end = posted.end + packets & PSN_MASK
        else:
            posted.refused = True
            self._must_stop(index, f"was given the bad token 0x{raw[::-1].hex()}")
