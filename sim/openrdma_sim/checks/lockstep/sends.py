"""Requests: each shows as a log record and as a frame, in either order."""

from collections.abc import Callable

from openrdma.abi.records import PACKET, PacketKind

from ...model.context import Descriptor
from .life import Life, Send
from .mismatch import Mismatch, same, same_bytes, same_fields
from .shadow import Shadow

TookEv = Callable[[int], bool]
"""Whether what the NIC showed can have left on an EV index."""


def claim(shadow: Shadow, life: Life, psn: int, resent: int, side: str, took: TookEv) -> Send:
    """The write that the NIC has shown a "log" or a "frame" of."""
    for send in life.half_seen:
        same_packet = (send.descriptor.psn, send.descriptor.resent) == (psn, resent)
        if same_packet and getattr(send, side) is None and not _lost(shadow, life, send, side):
            return send
    return _claim_resend(life, psn, took) if resent else _claim_first_send(shadow, life, psn)


def logged_as(life: Life, psn: int, resent: int, timestamp: int, took: TookEv) -> Send | None:
    """The write whose log record has this frame's time and path. That frame did find a port."""
    for send in life.half_seen:
        log = send.log
        alike = log and (log.psn, log.resent, log.time & 0xFFFF) == (psn, resent, timestamp)
        if log and alike and took(log.ev):
            return send
    return None


def _lost(shadow: Shadow, life: Life, send: Send, side: str) -> bool:
    """Whether a frame is that of a later resend, as this one found no port."""
    if side != "frame" or not shadow.send_found_no_port(life, send):
        return False
    psn = send.descriptor.psn
    later = life.half_seen[life.half_seen.index(send) + 1 :] + life.commands
    return bool(send.descriptor.resent) and any(
        other.descriptor.psn == psn and other.descriptor.resent and other.frame is None
        for other in later
    )


def _claim_resend(life: Life, psn: int, took: TookEv) -> Send:
    asked = [s for s in life.commands if s.descriptor.resent and s.descriptor.psn == psn]
    if not asked:
        raise Mismatch(f"{life} resend", "no command that asks for it", f"PSN {psn}")
    # Some were cancelled, and the path tells which was not.
    pinned = [send for send in asked if send.descriptor.pinned and took(send.descriptor.ev)]
    send = (pinned or [send for send in asked if not send.descriptor.pinned] or asked)[0]
    at = life.commands.index(send)
    # Commands keep their order, so earlier ones that are needless by now were cancelled.
    life.commands[: at + 1] = [
        other for other in life.commands[:at] if other in asked or life.qp.wants(other.descriptor)
    ]
    life.half_seen.append(send)
    return send


def _claim_first_send(shadow: Shadow, life: Life, psn: int) -> Send:
    if not life.unsent:
        raise Mismatch(f"{life} next PSN", "nothing to send", psn)
    head = life.unsent[0]
    gap_allowed = life.possible or shadow.found_no_port(life, head.since)
    if not (gap_allowed and any(send.descriptor.psn == psn for send in life.unsent)):
        same(f"{life} next PSN", head.descriptor.psn, psn)
    while (send := _schedule(shadow, life)).descriptor.psn != psn:
        pass
    life.qp.requester.logged(send.descriptor)
    return send


def _schedule(shadow: Shadow, life: Life) -> Send:
    """Feedback only opens the gate, so a gate that is shut now was shut for the NIC."""
    send, requester = life.unsent.popleft(), life.qp.requester
    if not requester.may_send(send.descriptor):
        acked, inflight = requester.scoreboard.acked, requester.inflight
        state = f"it shut (acked {acked}, inflight {inflight}, cwnd {requester.cwnd})"
        raise Mismatch(f"{life} send gate", state, f"sent PSN {send.descriptor.psn}")
    mandatory = requester.schedule(send.descriptor, queue_empty=not life.unsent)
    if send.body:
        send.body.bth.ar = int(mandatory)
    life.waiting_tokens -= send.ends_token
    life.changed_at = send.since = shadow.now
    life.half_seen.append(send)
    return send


def claim_probe(shadow: Shadow, life: Life, probe_id: int) -> Send:
    probes = (send for send in life.commands if send.descriptor.kind == PacketKind.PROBE)
    asked = [send for send in probes if send.descriptor.value & 0xFFFF == probe_id]
    if not asked:
        raise Mismatch(f"{life} probe", "no command that asks for it", f"ID {probe_id}")
    # An earlier one with this ID may have found its port down.
    send = min(asked, key=lambda it: shadow.send_found_no_port(life, it))
    life.commands.remove(send)
    return send


def check_log(shadow: Shadow, address: int, data: bytes) -> None:
    record = Descriptor(**PACKET.decode(data))
    life = shadow.lives.get(record.qp)
    if life is None or len(data) != PACKET.size:
        raise Mismatch("record write", "none there", f"{len(data)} bytes at {address:#x}")
    same(f"{life} log address of PSN {record.psn}", life.qp.log_address(record.psn), address)
    send = claim(shadow, life, record.psn, record.resent, "log", lambda ev: ev == record.ev)
    expected = send.descriptor.log_record(record.ev, record.time)
    if expected != data:
        what = f"{life} PSN {record.psn} log"
        same_fields(what, PACKET.decode(expected), PACKET.decode(data))
        same_bytes(what, expected, data)
    send.log = record
    pair(life, send)


def pair(life: Life, send: Send) -> None:
    """Once both have shown, the log must tell the truth about the frame."""
    if send.log is None or send.frame is None:
        return
    life.half_seen.remove(send)
    (evs, timestamp), what = send.frame, f"{life} PSN {send.log.psn} log"
    if send.log.ev not in evs:
        raise Mismatch(f"{what}.ev", evs[0], send.log.ev)
    same(f"{what}.time, low half", timestamp, send.log.time & 0xFFFF)
