"""Fills a trace from the wires and from what the driver knows. It changes nothing in a run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from openrdma.abi.records import PROGRESS
from openrdma.abi.tables import EV_LIST
from openrdma.abi.wire import Opcode
from openrdma.verbs import EvState

from ...cluster import Cluster
from ...workloads.transfer import Transfer
from ...world.frames import Headers
from ...world.kernel import NS, US
from ...world.memory import Buffer
from ...world.switch import Transit
from .links import LinkSampler
from .trace import NOT_ARRIVED, Completions, FlowTrace, Kind, Trace

MAX_WRITES = 2_000_000
"""Later ones are left out, so that neither memory nor the page grows with a run."""

_WINDOW_PERIOD = 1 * US
_SWEEP_PERIOD = 100 * US
_IN_SERVICE = (EvState.GOOD, EvState.SPARE)
_CWND_AT = PROGRESS.spans["cwnd"][0] // 8
_RESENT, _FLAG, _FLAG_OPCODE = int(Kind.RESENT), int(Kind.FLAG), int(Opcode.WRITE_ONLY_IMM)


class Recorder:
    def __init__(self, cluster: Cluster, transfers: Sequence[Transfer]) -> None:
        origin, fabric = cluster.kernel.now, cluster.fabric.settings
        ports, paths = cluster.config.ports, fabric.paths_per_plane
        self._trace = Trace(origin, cluster.board.cycle_ps, ports, paths, fabric.link_gbps)
        self._flows = {each.address: _Flow(each, origin) for each in transfers}
        self._room = MAX_WRITES
        self._links = LinkSampler(cluster.fabric)
        self._is_clos = fabric.is_clos
        cluster.fabric.hooks.append(self._sent)
        for node in cluster.nodes:
            node.arrival_watchers.append(self._arrived)
        cluster.kernel.every(_SWEEP_PERIOD, self._sweep)

    def add_traffic(self, messages: Sequence[tuple[float | None, float | None]]) -> None:
        """The next `[[traffic]]`: each message's time in µs and slowdown, or None if it is lost."""
        times = [time for time, _ in messages if time is not None]
        slowdowns = [slowdown for _, slowdown in messages if slowdown is not None]
        completions = self._trace.completions
        completions.append(Completions(f"traffic {len(completions)}", times, slowdowns))

    def stop_sampling(self) -> None:
        """What follows the run would only thin its samples."""
        self._links.finish()

    def finish(self) -> Trace:
        self._trace.flows = [flow.finish() for flow in self._flows.values()]
        if self._is_clos or len(self._flows) > 1 or self._trace.completions:
            self._trace.links = self._links.finish()
        return self._trace

    def _sent(self, transit: Transit) -> None:
        headers = transit.headers
        if headers and headers.is_write and (flow := self._flows.get((transit.dst, headers.dqp))):
            if self._room:
                self._room -= 1
                flow.sent(transit, headers, transit.port * self._trace.paths + transit.path)
            elif self._trace.full_at is None:
                self._trace.full_at = (transit.time - self._trace.setup_ps) // NS

    def _arrived(self, time: int, transit: Transit) -> None:
        headers = transit.headers
        if headers and headers.is_write and (flow := self._flows.get((transit.dst, headers.dqp))):
            flow.arrived(time, headers)

    def _sweep(self) -> None:
        for flow in self._flows.values():
            flow.note_losses()


@dataclass(slots=True, eq=False)
class _Copy:
    """A write on its way."""

    transit: Transit
    row: int
    kind: int


class _Flow:
    def __init__(self, transfer: Transfer, origin: int) -> None:
        self._transfer, self._origin = transfer, origin
        self._trace = FlowTrace(transfer.first_psn)
        self._flying: dict[int, list[_Copy]] = {}
        """By PSN."""
        qp = transfer.sender.qp
        self._progress = cast(Buffer, qp.shared.recovery.progress.buffer)
        self._cwnd_word = (PROGRESS.size * qp.index + _CWND_AT) // 4
        self._window_due = self._window = 0
        self._health, self._ev_indices = qp.profile.health, qp.profile.indices
        self._evs: dict[int, set[int]] = defaultdict(set)
        self._paths = [-1] * EV_LIST
        """That each EV last took."""
        self._changes = self._health.changes
        self._suspended: dict[int, int] = {}
        self._last_packet = -1
        self._portable_flags = transfer.sender.node.checkers.portable
        transfer.flags.watchers.append(self._flag_landed)

    def sent(self, transit: Transit, headers: Headers, path: int) -> None:
        writes, now = self._trace.writes, self._ns(transit.time)
        is_flag = headers.opcode == _FLAG_OPCODE or self._portable_flags.is_announced(headers)
        kind = _RESENT * headers.resent + _FLAG * is_flag
        self._flying.setdefault(headers.psn, []).append(_Copy(transit, len(writes), kind))
        number = self._transfer.number(headers.psn)
        size = 0 if is_flag else max(0, headers.payload_size)
        writes.add(now, number, path, headers.entropy, size, kind, NOT_ARRIVED, 0)
        if number > self._last_packet:
            self._last_packet = number
        self._note_health(now, path, headers.entropy)
        if transit.time >= self._window_due:
            self._window_due = transit.time + _WINDOW_PERIOD
            if (window := self._cwnd()) != self._window:
                self._window = window
                self._trace.windows.add(now, window)

    def arrived(self, time: int, headers: Headers) -> None:
        for copy in self._flying.get(headers.psn, []):
            if copy.transit.frame is headers.frame and not copy.transit.counted:
                flight = self._ns(time) - self._ns(copy.transit.time)
                self._trace.writes.set(copy.row, "flight", flight)
                self._forget(headers.psn, copy)
                return

    def note_losses(self) -> None:
        for psn, copies in list(self._flying.items()):
            for copy in [copy for copy in copies if copy.transit.counted]:
                self._trace.writes.set(copy.row, "kind", copy.kind | Kind[copy.transit.fate.name])
                self._forget(psn, copy)

    def finish(self) -> FlowTrace:
        self.note_losses()
        self._trace.finish()
        return self._trace

    def _flag_landed(self, time: int, packet: int, latency: int) -> None:
        if packet <= self._last_packet:
            self._trace.flags.add(self._ns(time), packet, latency // NS)

    def _ns(self, time: int) -> int:
        return (time - self._origin) // NS

    def _forget(self, psn: int, copy: _Copy) -> None:
        copies = self._flying[psn]
        copies.remove(copy)
        if not copies:
            del self._flying[psn]

    def _cwnd(self) -> int:
        """Decoding the whole record would cost more than all the rest that is done here."""
        return self._progress.word(self._cwnd_word) or self._transfer.sender.qp.progress().cwnd

    def _note_health(self, now: int, path: int, entropy: int) -> None:
        """The driver knows EVs, and only the frames show which path each takes."""
        if (index := self._ev_indices.get(entropy)) is not None and self._paths[index] != path:
            self._paths[index] = path
            self._evs[path].add(index)
        if self._health.changes == self._changes:
            return
        self._changes, states = self._health.changes, self._health.states
        for path, evs in self._evs.items():
            suspended = sum(states[ev] not in _IN_SERVICE for ev in evs)
            if suspended != self._suspended.get(path, 0):
                self._suspended[path] = suspended
                self._trace.health.add(now, path, suspended, len(evs))
