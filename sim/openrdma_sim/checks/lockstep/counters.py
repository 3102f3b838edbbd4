"""The counters of an idle NIC, against what the shadow has seen and done.

Every counter of the ABI must equal the shadow's, unless `INEXACT` names it. The function there
gives its bounds, and says why the ports do not show more.
"""

from collections.abc import Callable, Iterable

from openrdma.abi.registers import COMMAND_QUEUE, COUNTERS

from .life import Life
from .mismatch import same, within
from .shadow import Shadow

Bounds = tuple[int, int]
"""The least and the most."""

_TOKENS = ("tokens", "tokens_refused", "tokens_stray")
_REQUESTS = ("rx_packets", "rx_duplicates", "rx_out_of_window", "rx_marked", "rx_refused")
_FEEDBACK = ("rx_sacks", "rx_acks", "rx_nacks", "rx_stale_feedback")
_COMMANDED = ("tx_resent", "tx_probes", "tx_raw")
_SENT = (*_COMMANDED, "tx_packets", "tx_sacks", "tx_acks", "tx_naks", "tx_nacks")


def _total(counts: dict[str, int], names: Iterable[str]) -> int:
    return sum(counts[name] for name in names)


class _Run:
    """One node's counts at the end of a run, and the bounds that follow from them."""

    def __init__(self, shadow: Shadow, nic: dict[str, int]) -> None:
        self.shadow, self.model, self.nic = shadow, shadow.counts, nic
        self.lives = shadow.all_lives
        self.ended = [life for life in self.lives if not life.qp.alive or life.qp.error]
        # A refused request stops its QP at a known place among the arrivals. No other end does.
        self.in_doubt = shadow.raced or any(life.cut_short for life in self.lives)

    def _to_ended_qps(self, kind: str) -> int:
        return sum(self.shadow.inputs[kind, index] for index in {it.qp.index for it in self.ended})

    def _near(self, name: str, *kinds: str, or_more: int = 0) -> Bounds:
        slack = max(or_more, sum(map(self._to_ended_qps, kinds)) if self.in_doubt else 0)
        return max(0, self.model[name] - slack), self.model[name] + slack

    def tokens(self, name: str) -> Bounds:
        """Each token for a QP that has ended may have fallen on either side of its end."""
        return self._near(name, "token")

    def requests(self, name: str) -> Bounds:
        """So may each request."""
        return self._near(name, "request")

    def no_buffer(self, name: str) -> Bounds:
        """A write without room may have found no QP, if that has ended, or the reverse."""
        least, most = self.requests(name)
        return least, min(most, self.shadow.unstored)

    def feedback(self, name: str) -> Bounds:
        """So may feedback. It does not wait for requests, so it may also pass a refused one."""
        return self._near(name, "feedback", or_more=self.shadow.feedback_after_stop)

    def bad_qp(self, name: str) -> Bounds:
        """A packet that falls after its QP's end finds no QP."""
        return self._near(name, "request", "feedback")

    def ev_skips(self, name: str) -> Bounds:
        """A busy sprayer drops skips, but not the first."""
        least, most = self.feedback(name)
        return min(least, 1), most

    def qp_errors(self, name: str) -> Bounds:
        """A QP that was destroyed as it stopped may not have shown its error."""
        shown = sum(bool(life.shown) for life in self.lives)
        unseen = sum(bool(it.possible) and not it.shown and not it.qp.alive for it in self.lives)
        return shown, shown + unseen

    def sent(self, name: str) -> Bounds:
        """A frame that found no port counts too, and the ports do not show its kind."""
        return self.model[name], self.model[name] + self.nic["tx_no_port"]

    def no_port(self, name: str) -> Bounds:
        """Such frames show only in the other counters. There are none while all ports are up."""
        ports = range(self.shadow.config.ports)
        was_down = any(self.shadow.was_down(1 << port, 0) for port in ports)
        if not (was_down or self.in_doubt or any(map(self._had_no_port, self.lives))):
            return 0, 0
        unseen = _total(self.nic, _SENT) - _total(self.model, _SENT)
        return unseen, unseen

    def _had_no_port(self, life: Life) -> bool:
        # A life may begin before its path is written.
        paths = [life.paths.now, *(path for path in life.paths.since(0) if path.peer_qpn)]
        return any(self.shadow.was_down(path.port_mask, 0) for path in paths)

    def commands_dropped(self, name: str) -> Bounds:
        """The ports do not show how full the queue is. None is dropped before it could be full."""
        return 0, max(0, self.shadow.commands - COMMAND_QUEUE)

    def commands_cancelled(self, name: str) -> Bounds:
        """A command races feedback, so this is whatever no other counter has.

        A command whose QP ends while its payload is fetched is in no counter at all.
        """
        rest = self.shadow.commands - _total(self.nic, (*_COMMANDED, "commands_dropped"))
        return rest - self._to_ended_qps("command"), rest

    def events_dropped(self, name: str) -> Bounds:
        """Every event that was due and not written, and at most those that need not have been.

        A QP that has ended may leave out its last reports. Stray tokens may share one event. The
        answer to a tail probe may find holes in packets that left after it arrived.
        """
        shadow, written = self.shadow, self.shadow.events_written
        errors = self.nic["qp_errors"] - written["error"]
        due = sum(life.unwritten_reports for life in self.lives if life not in self.ended)
        optional = sum(life.unwritten_reports for life in self.ended) + shadow.late_tail_holes
        optional += self.nic["tokens_stray"] - written["stray"]
        return errors + due, errors + due + optional


INEXACT: dict[str, Callable[[_Run, str], Bounds]] = {
    **dict.fromkeys(_TOKENS, _Run.tokens),
    **dict.fromkeys(_REQUESTS, _Run.requests),
    **dict.fromkeys(_FEEDBACK, _Run.feedback),
    **dict.fromkeys(_SENT, _Run.sent),
    "rx_no_buffer": _Run.no_buffer,
    "rx_bad_qp": _Run.bad_qp,
    "ev_skips": _Run.ev_skips,
    "qp_errors": _Run.qp_errors,
    "tx_no_port": _Run.no_port,
    "commands_dropped": _Run.commands_dropped,
    "commands_cancelled": _Run.commands_cancelled,
    "events_dropped": _Run.events_dropped,
}


def check_counters(shadow: Shadow, nic: dict[str, int]) -> None:
    run = _Run(shadow, nic)
    for name in COUNTERS:
        if name not in INEXACT:
            same(f"counter {name}", shadow.counts[name], nic[name])
    # In this order, so that a wrong counter is named before those whose bounds rest on it.
    for name, bounds in INEXACT.items():
        within(f"counter {name}", *bounds(run, name), nic[name], COUNTERS[name].bits)
    same("counter of all tokens", _total(shadow.counts, _TOKENS), _total(nic, _TOKENS))
