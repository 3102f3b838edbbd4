"""Events, progress records and status lines."""

from dataclasses import asdict

from openrdma.abi.records import EVENT, PROGRESS, EventKind
from openrdma.abi.token import STATUS_LINE

from ...model.doorbell import Ring
from ...model.serial import unwrap
from .history import PIPELINE_PS, Owed
from .life import Life, Report
from .mismatch import Mismatch, same, same_fields, within
from .sends import check_log
from .shadow import Shadow

_DEFINED = {
    EventKind.HOLES: ("psn", "missing", "timestamp"),
    EventKind.NACK: ("psn", "code", "entropy", "timestamp"),
    EventKind.PROBE_REPLY: ("psn", "code", "entropy", "timestamp"),
    EventKind.BAD_PATH: ("entropy", "timestamp"),
}
STATUS_COUNTS = {"consumed": 32, "completed": 32}
PROGRESS_COUNTS = STATUS_COUNTS | {"sent": 24, "acked": 24, "cack": 24}
_EXACT = ("generation", "published")
"""A new field goes here once the model sets it, so that it cannot pass for 0."""
_NOT_EXACT = {*PROGRESS_COUNTS, "error", "cwnd", "time"}
"""Fields that depend on when a record was written. Any other must equal the model's."""


def check_record(shadow: Shadow, address: int, data: bytes) -> None:
    settings = shadow.settings
    index, within_record = divmod(address - settings.progress_base, PROGRESS.size)
    if life := shadow.by_status_line.get(address):
        same(f"{life} status line length", STATUS_LINE.size, len(data))
        _check_counts(shadow, life, "status", STATUS_LINE.decode(data), life.status)
    elif 0 <= address - settings.event_base < EVENT.size * shadow.node.rings.events.size:
        _check_event(shadow, address, EVENT.decode(data))
    elif index in shadow.lives and not within_record:
        _check_progress(shadow, shadow.lives[index], PROGRESS.decode(data))
    else:
        check_log(shadow, address, data)


def _check_counts(
    shadow: Shadow, life: Life, what: str, record: dict[str, int], last: dict[str, int]
) -> None:
    """Writes are coalesced, so each count lies between the last one written and the model's."""
    most, whole = life.counts(), PROGRESS.decode(life.qp.progress())
    model = {name: whole[name] for name in _EXACT}
    for name in record.keys() - _NOT_EXACT:
        same(f"{life} {what}.{name}", model.get(name, "no such field"), record[name])
    for name, bits in PROGRESS_COUNTS.items():
        if name in record:
            last[name] = within(f"{life} {what}.{name}", last[name], most[name], record[name], bits)
    if record["error"] or last["error"]:
        _show_error(shadow, life, f"{life} {what}.error", record["error"])
        last["error"] = record["error"]


def _check_progress(shadow: Shadow, life: Life, record: dict[str, int]) -> None:
    attrs, settings, what = life.qp.attrs, shadow.settings, f"{life} progress"
    _check_counts(shadow, life, "progress", record, life.progress)
    if not attrs.nscc:
        same(f"{what}.cwnd", life.start_cwnd, record["cwnd"])
    elif record["cwnd"] != life.start_cwnd:
        within(f"{what}.cwnd", settings.nscc_min_cwnd, life.qp.requester.cwnd, record["cwnd"], 32)
    for send in life.half_seen:
        first_psn = unwrap(send.descriptor.psn, life.progress["sent"])
        unlogged = send.log is None and send.frame and not send.descriptor.resent
        if unlogged and first_psn <= life.progress["sent"]:
            raise Mismatch(f"{what}.sent", f"no log record of PSN {first_psn} yet", record["sent"])


def _show_error(shadow: Shadow, life: Life, field: str, cause: int) -> None:
    if not life.shown:
        life.error_event = Owed(shadow.now, None, shadow.events_may_be_dropped())
    life.show(field, cause)


def _check_event(shadow: Shadow, address: int, event: dict[str, int]) -> None:
    rings = shadow.node.rings
    if rings.events.room <= 0:
        raise Mismatch("event", "a full ring", event)
    shadow.counts["events"] += 1
    same("event address", rings.event_address(), address)
    same("event.sequence", rings.events.produced, event["sequence"])
    if event["kind"] == EventKind.STRAY_TOKEN:
        shadow.events_written["stray"] += 1
        return _check_stray(shadow, event["psn"])
    if event["kind"] == EventKind.PORTS_DOWN:
        return _check_ports(shadow, event["code"])
    life = shadow.lives.get(event["qp"])
    if life is None:
        raise Mismatch("event.qp", "a QP that has left RESET", event["qp"])
    if event["kind"] == EventKind.LOST_REPLY:
        return _check_lost_reply(shadow, life, event)
    if life.qp.alive:
        same(f"{life} event.generation", life.qp.attrs.generation, event["generation"])
    if event["kind"] == EventKind.ERROR:
        _show_error(shadow, life, f"{life} error event", event["code"])
        life.error_event = None
        shadow.events_written["error"] += 1
    else:
        _check_report(life, event)


def _check_stray(shadow: Shadow, context: int) -> None:
    # A token may also have been on its way while its context or QP was cleared.
    cleared = context in shadow.rung and shadow.node.token_qp(Ring(context, 0)) is None
    if context not in shadow.stray and not cleared:
        raise Mismatch("STRAY_TOKEN event", "no stray token for it", f"context {context}")


def _check_ports(shadow: Shadow, down: int) -> None:
    """It may skip changes, but the ports must have been so since the last such event."""
    since, everything = shadow.ports_reported_at - PIPELINE_PS, (1 << shadow.config.ports) - 1
    masks = [everything ^ up for up in shadow.ports_up.since(since)]
    if down not in masks:
        raise Mismatch("PORTS_DOWN event", " or ".join(map(bin, set(masks))), bin(down))
    shadow.ports_reported_at = shadow.now


def _check_lost_reply(shadow: Shadow, life: Life, event: dict[str, int]) -> None:
    """Most repeats draw none. The model may have stopped the QP before the NIC did."""
    repeat = event["qp"], event["code"], event["psn"]
    if shadow.repeats[repeat]:
        shadow.repeats[repeat] -= 1
    elif life.qp.alive and not life.qp.error:
        raise Mismatch(f"{life} LOST_REPLY event", "no request that calls for it", event)


def _check_report(life: Life, event: dict[str, int]) -> None:
    """It must be the next report, but for those that a full ring may have dropped."""
    if not life.reports:
        raise Mismatch(f"{life} event", "none", event)
    only_later_sends = False
    for passed, owed in enumerate(life.reports):
        seen, expected = _without_later_sends(life, owed.item, event), asdict(owed.item.event)
        expected = {name: expected[name] for name in ("kind", *_DEFINED[expected["kind"]])}
        if expected.items() <= seen.items():
            for _ in range(passed + 1):
                life.reports.popleft()
            life.unwritten_reports -= 1
            return
        only_later_sends |= bool(event["missing"]) and not seen["missing"]
        if not owed.optional:
            break
    if not only_later_sends:
        same_fields(f"{life} event", expected, seen)


def _without_later_sends(life: Life, report: Report, event: dict[str, int]) -> dict[str, int]:
    """A tail probe's holes may take in packets that left while its answer was in the NIC."""
    if report.tail is None or event["kind"] != EventKind.HOLES:
        return event
    first = unwrap(event["psn"], report.tail)

    def up_to(psn: int) -> int:
        return (1 << max(0, min(64, psn + 1 - first))) - 1

    later = up_to(life.qp.requester.scoreboard.sent) & ~up_to(report.tail)
    return event | {"missing": event["missing"] & ~later}
