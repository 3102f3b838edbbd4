"""The responder's accept stage. Its answers depend only on the order in which requests arrive."""

from dataclasses import dataclass, field

from openrdma.abi.causes import Cause
from openrdma.abi.records import SURVEY_PROBE, TAIL_PROBE, EventKind
from openrdma.abi.tables import MPR_PACKETS
from openrdma.abi.token import MAX_MESSAGE

from .codec import NOMINAL_OVERHEAD, Packet
from .context import FLAG_BYTES
from .framer import Body
from .headers import WRITES, Bth, NackReason, Neth, Opcode, Reth
from .registers import Settings
from .requester import Event
from .sack import Trigger, sack_body
from .serial import MASK_16, signed
from .tables import Entry, Tables, mtu_bytes
from .translation import Span, writable
from .window import Arrival, ReorderWindow
from .work import Ack, Completion, Flag, Place, Work, nak_syndrome, place

NAK_INTERVAL = 32
"""Least ticks between two repeats of a NAK."""

_NOT_LAST = (Opcode.WRITE_FIRST, Opcode.WRITE_MIDDLE)
_LAST = (Opcode.WRITE_LAST, Opcode.WRITE_LAST_IMM)


@dataclass(slots=True)
class Response:
    counter: str = ""
    reply: Body | None = None
    """A NACK, or a SACK that has been built."""
    work: list[Work] = field(default_factory=list)
    cause: Cause = Cause.NONE
    trigger: Trigger | None = None
    """A SACK is due."""

    def count(self, packet: Packet, counters: dict[str, int]) -> None:
        if self.counter:
            counters[self.counter] += 1
        if self.counter == "rx_packets" and (packet.ce or self.cause):
            counters["rx_marked"] += packet.ce
            counters["rx_refused"] += bool(self.cause)


@dataclass(slots=True)
class _Held:
    """What an accepted packet does once all before it have arrived."""

    payload: list[Place]
    immediate: Flag | Completion | None
    ends_message: bool


class _Refused(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def length_is_valid(opcode: int, payload: int, dmalen: int, mtu: int) -> bool:
    """MRC Table 6-14: each packet against its own `dmalen`, in whatever order they arrive."""
    if dmalen > MAX_MESSAGE:
        return False
    if opcode == Opcode.WRITE_FIRST:
        return payload == mtu < dmalen
    if opcode == Opcode.WRITE_MIDDLE:
        return payload == mtu and dmalen > 2 * mtu
    if opcode in _LAST:
        return dmalen > mtu and payload == (dmalen - 1) % mtu + 1
    return payload == dmalen <= mtu


def lost_reply(packet: Packet, response: Response) -> Event | None:
    """The event for a request which suggests that the peer has missed a reply."""
    if not response.trigger:
        return None
    if packet.peth and packet.peth.probe_id & (TAIL_PROBE | SURVEY_PROBE):
        return Event(EventKind.LOST_REPLY, packet.peth.probe_id, code=1)
    if response.counter == "rx_duplicates" and packet.bth.rtx:
        return Event(EventKind.LOST_REPLY, packet.bth.psn)
    return None


def needs_buffer(packet: Packet) -> bool:
    """Any other packet is handled from its headers, whether or not it was stored."""
    return packet.bth.opcode in WRITES and not packet.trimmed


class Responder:
    def __init__(self, attrs: Entry, start: Entry, settings: Settings, tables: Tables) -> None:
        self.attrs, self.settings, self.tables = attrs, settings, tables
        self.window = ReorderWindow(start.rq_psn)
        self.msn = start.rq_messages
        self.rqmsn = start.first_rqmsn
        self.acked = self.window.cack
        """The PSN of the last ACK that was due."""
        self._held: dict[int, _Held] = {}
        self._stash: dict[int, Flag | Completion] = {}
        """By RQMSN, in which order they complete."""
        self._nak_tick: int | None = None
        self.nak_psn: int | None = None
        """That of the first NAK, if a request stopped the QP."""

    def request(self, packet: Packet) -> Response:
        """As `arrive`, with an idle port and memory: a SACK that is due is built at once."""
        response = self.arrive(packet)
        if response.trigger:
            response.reply = self.sack(response.trigger)
        return response

    def arrive(self, packet: Packet) -> Response:
        """Any packet but feedback, on a QP without an error."""
        if packet.peth and not packet.trimmed:
            return Response(trigger=self._trigger(packet, packet.peth.probe_id))
        arrival, psn = self.window.classify(packet.bth.psn, MPR_PACKETS * self.attrs.mpr_dest)
        if packet.trimmed:
            wanted = arrival is Arrival.NEW and self.attrs.trim_nack and packet.bth.opcode in WRITES
            return Response(reply=self._trim_nack(packet) if wanted else None)
        if arrival is Arrival.OUT_OF_WINDOW:
            return Response("rx_out_of_window")
        if arrival is Arrival.DUPLICATE:
            offset = psn - self.window.cack
            trigger = self._trigger(packet, psn) if offset == signed(offset, 16) else None
            return Response("rx_duplicates", work=[self._ack()], trigger=trigger)
        try:
            return self._accept(packet, psn, self._validate(packet))
        except _Refused as refusal:
            self.nak_psn = psn
            nak = Ack(psn, self.msn, nak_syndrome(refusal.cause))
            return Response("rx_refused", None, [nak], refusal.cause)

    def no_buffer(self, packet: Packet) -> Response:
        """A write for which there is no room is not accepted (MRC 7.5.3)."""
        arrival, _ = self.window.classify(packet.bth.psn, MPR_PACKETS * self.attrs.mpr_dest)
        new = arrival is Arrival.NEW
        return Response(reply=_nack(packet, NackReason.NO_PKT_BUFFER) if new else None)

    def sack(self, trigger: Trigger, penalty: int = 0) -> Body:
        """From the window as it is now. `penalty` is the NIC's, which a QP may keep to itself."""
        penalty = penalty if self.attrs.flow_control else 0
        return sack_body(trigger, self.window, *self.window.sack(), penalty)

    def request_in_error(self, cause: Cause, now: int, packet: Packet | None = None) -> Response:
        if self._nak_tick is not None and 0 <= now - self._nak_tick < NAK_INTERVAL:
            return Response("rx_refused")
        self._nak_tick = now
        nak = Ack(self.repeated_nak_psn(packet), self.msn, nak_syndrome(cause))
        return Response("rx_refused", work=[nak])

    def repeated_nak_psn(self, request: Packet | None) -> int:
        """One that the requester still waits for, since it ignores a NAK of any other."""
        if self.nak_psn is not None:
            return self.nak_psn
        first_missing = self.window.cack + 1
        if request is None or request.peth:
            return first_missing
        # A duplicate shows that the requester waits for an earlier ACK.
        return min(first_missing, self.window.classify(request.bth.psn, 0)[1])

    def _validate(self, packet: Packet) -> _Held:
        opcode, reth, size = packet.bth.opcode, packet.reth, len(packet.payload)
        if not (reth and length_is_valid(opcode, size, reth.dmalen, mtu_bytes(self.attrs))):
            raise _Refused(Cause.INVALID_REQUEST)
        immediate = self._immediate(packet, reth)
        payload = place(self._spans(reth, size), packet.payload) if size else []
        return _Held(payload, immediate, opcode not in _NOT_LAST)

    def _immediate(self, packet: Packet, reth: Reth) -> Flag | Completion | None:
        if not (packet.immdt and packet.meth):
            return None
        if packet.meth.rqmsn - self.rqmsn & MASK_16 >= self.attrs.max_wimm_dest:
            raise _Refused(Cause.INVALID_REQUEST)
        if packet.payload or not self.attrs.flag_mode:
            return Completion(packet.immdt.immediate, reth.dmalen)
        if reth.va % FLAG_BYTES:
            raise _Refused(Cause.ACCESS_VIOLATION)
        (span,) = self._spans(reth, FLAG_BYTES)
        return Flag(span, packet.immdt.immediate.to_bytes(FLAG_BYTES, "little"))

    def _spans(self, reth: Reth, size: int) -> list[Span]:
        spans = writable(self.tables, reth.r_key, self.attrs.pd, reth.va, size)
        if spans is None:
            raise _Refused(Cause.ACCESS_VIOLATION)
        return spans

    def _accept(self, packet: Packet, psn: int, held: _Held) -> Response:
        response, window, bth = Response("rx_packets"), self.window, packet.bth
        if not self.attrs.ordered:
            response.work += held.payload
            held.payload = []
        self._held[psn] = held
        if held.immediate and packet.meth:
            self._stash[packet.meth.rqmsn] = held.immediate
        cack, rqmsn, msn = window.cack, self.rqmsn, self.msn
        window.record(psn, packet.udp.length + NOMINAL_OVERHEAD)
        for in_order in range(cack + 1, window.cack + 1):
            self._release(self._held.pop(in_order), response)
        urgent, threshold = bool(bth.rtx) or packet.ce, self.settings.sack_bytes
        if window.draws_sack(psn, len(packet.payload), bool(bth.ar), urgent, threshold):
            response.trigger = self._trigger(packet, psn)
        if response.cause:
            # A SACK reports arrival only, so a packet may have both.
            self.msn, self.nak_psn = msn, psn
            response.work.append(Ack(psn, msn, nak_syndrome(response.cause)))
        elif self.rqmsn != rqmsn or (response.trigger and window.cack != self.acked):
            response.work.append(self._ack())
        return response

    def _release(self, held: _Held, response: Response) -> None:
        self.msn += held.ends_message
        response.work += held.payload
        if held.immediate is None:
            return
        immediate = self._stash.pop(self.rqmsn & MASK_16, None)
        self.rqmsn += 1
        if immediate is None:
            # The peer skipped or repeated an RQMSN.
            response.cause = Cause.INVALID_REQUEST
        elif not response.cause:
            response.work.append(immediate)

    def _ack(self) -> Ack:
        self.acked = self.window.cack
        return Ack(self.window.cack, self.msn)

    def _trigger(self, packet: Packet, psn: int) -> Trigger:
        self.window.trigger_cnt = 0
        probe, mpr = bool(packet.peth), self.attrs.mpr_dest if self.attrs.dynamic_mpr else 0
        return Trigger(psn, probe, packet.ev, packet.timestamp, packet.bth.rtx, packet.ce, mpr)

    def _trim_nack(self, trimmed: Packet) -> Body:
        last_hop = trimmed.dscp != self.settings.dscp_trimmed
        nack = _nack(trimmed, NackReason.TRIMMED_LASTHOP if last_hop else NackReason.TRIMMED)
        nack.udp_length = trimmed.udp.length
        return nack


def _nack(trigger: Packet, reason: NackReason) -> Body:
    psn = trigger.bth.psn
    neth = Neth(reason, entropy=trigger.ev, nack_psn=psn, tx_timestamp=trigger.timestamp)
    return Body(Bth(Opcode.NACK, psn=psn, rtx=trigger.bth.rtx), neth=neth)
