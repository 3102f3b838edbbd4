"""One QP's recovery: turns the NIC's records into a policy's facts, and its actions back."""

from dataclasses import dataclass

from ..abi.causes import Cause
from ..abi.records import PACKET, TAIL_PROBE, TICK_NS, EventKind, PacketKind
from ..abi.wire import PSN_MASK
from ..driver.commands import CommandQueue
from ..driver.device import DmaBuffer
from ..driver.tuning import nominal_size
from ..paths.profiles import Profile
from .clock import PolicyClock
from .policy import Action, GiveUp, Missing, Policy, Resend, Suspect, TailProbe, Window
from .progress import Progress

Record = dict[str, int]
_OFFSET_UNIT = 256


@dataclass
class RecoveryStats:
    """What software asked for. The NIC cancels a resend whose packet has arrived meanwhile."""

    resends: int = 0
    forced: int = 0
    """Resends for a lost transport ACK."""
    spurious: int = 0
    """Resends that the NIC cancelled."""
    probes: int = 0
    """Tail probes."""
    path_probes: int = 0
    nacks: int = 0


class StopQp(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def _signed(difference: int, bits: int) -> int:
    half = 1 << bits - 1
    return (difference + half) % (2 * half) - half


@dataclass(eq=False)
class Requester:
    index: int
    generation: int
    mtu: int
    first_psn: int
    log: DmaBuffer
    profile: Profile
    policy: Policy
    commands: CommandQueue
    stats: RecoveryStats
    short_wait_ns: int
    """A wait in the command queue that a policy's timers allow for."""

    def __post_init__(self) -> None:
        self._cack = self.first_psn - 1
        self._clock = PolicyClock()
        self._replaced: dict[int, int] = {}
        """For each PSN with a resend on order, the time of the copy that it replaces."""

    def on_progress(self, now: int, progress: Progress) -> None:
        now = self._clock.read(now)
        # cack only moves forward, by any amount if the CPU was away for long.
        cack = self._cack + (progress.cack - self._cack & PSN_MASK)
        moved, self._cack = cack != self._cack, cack
        sent, acked = self._unwrap(progress.sent), self._unwrap(progress.acked)
        self.policy.on_progress(now, Window(sent, cack, acked, progress.cwnd))
        if moved:
            for psn in [psn for psn in self._replaced if psn <= cack]:
                record = self._read_log(psn)
                needed = record is None or record["time"] != self._replaced[psn]
                del self._replaced[psn]
                self.stats.spurious += not needed
                self.policy.on_repaired(now, psn, needed)

    def on_event(self, now: int, event: Record) -> None:
        kind, health = event["kind"], self.profile.health
        rtt_ticks = event["time"] - event["timestamp"] & 0xFFFF
        if kind == EventKind.HOLES:
            self._on_rtt(now, rtt_ticks * TICK_NS)
            self._on_holes(now, event, evidence=event["time"] - rtt_ticks)
        elif kind == EventKind.NACK:
            self._on_nack(now, event)
        elif kind == EventKind.PROBE_REPLY and event["psn"] & TAIL_PROBE:
            self._on_rtt(now, rtt_ticks * TICK_NS)
        elif kind == EventKind.PROBE_REPLY:
            health.on_probe_reply(event["psn"], now, rtt_ticks * TICK_NS, event["code"])
        elif kind == EventKind.BAD_PATH and event["entropy"] in self.profile.indices:
            health.suspect(self.profile.indices[event["entropy"]], now)

    def decide(self, now: int, turn_ns: int) -> int | None:
        """Does what the policy asks for, and returns the device time of its next turn."""
        actions, wake_at = self.policy.decide(self._clock.read(now), turn_ns)
        first_leaves_at = self.commands.empty_at(now)
        for action in actions:
            self._act(now, action)
        if self.commands.empty_at(now) > first_leaves_at:
            self._clock.stop(now, first_leaves_at - self.short_wait_ns)
        return None if wake_at is None else self._clock.device_time(wake_at)

    def probe_path(self, ev: int) -> None:
        """The probe's ID is the EV's index, so that its answer names the path."""
        self.stats.path_probes += 1
        self._probe(value=ev, ev=ev, pinned=1)

    def _act(self, now: int, action: Action) -> None:
        match action:
            case Resend(psn, force):
                self._resend(psn, force)
            case Suspect(psn):
                if record := self._read_log(psn):
                    self.profile.health.suspect(record["ev"], now)
            case TailProbe():
                self.stats.probes += 1
                self._probe(value=TAIL_PROBE | self.stats.probes % TAIL_PROBE)
            case GiveUp():
                raise StopQp(Cause.RETRY_EXCEEDED)

    def _probe(self, **fields: int) -> None:
        self.commands.submit(
            0, kind=PacketKind.PROBE, qp=self.index, generation=self.generation, **fields
        )

    def _on_rtt(self, now: int, rtt_ns: int) -> None:
        self.policy.on_rtt(self._clock.read(now), rtt_ns)
        self.profile.health.on_rtt(rtt_ns)

    def _on_holes(self, now: int, event: Record, evidence: int) -> None:
        base, missing, packets = self._unwrap(event["psn"]), event["missing"], []
        while missing:
            psn = base + (missing & -missing).bit_length() - 1
            missing &= missing - 1
            if record := self._open_case(psn):
                lag = _signed(evidence - record["time"], 32) * TICK_NS
                packets.append(self._missing(now, psn, record, lag))
        self.policy.on_missing(self._clock.read(now), packets)

    def _on_nack(self, now: int, event: Record) -> None:
        self.stats.nacks += 1
        psn = self._unwrap(event["psn"])
        record = self._open_case(psn)
        # Another timestamp belongs to an earlier copy; 0 means that it was trimmed off.
        if record and event["timestamp"] in (0, record["time"] & 0xFFFF):
            packet = self._missing(now, psn, record, 0)
            self.policy.on_nack(self._clock.read(now), packet, event["code"])

    def _open_case(self, psn: int) -> Record | None:
        """The packet's record, unless it has since arrived or its resend has yet to leave."""
        record = self._read_log(psn) if psn > self._cack else None
        return record if record and record["time"] != self._replaced.get(psn) else None

    def _missing(self, now: int, psn: int, record: Record, lag_ns: int) -> Missing:
        size, excess_ns = (
            nominal_size(self._payload(record)),
            self.profile.health.excess_delay(record["ev"], now),
        )
        return Missing(psn, size, bool(record["resent"]), lag_ns, excess_ns)

    def _resend(self, psn: int, force: bool) -> None:
        record = self._read_log(psn)
        if record is None:
            return
        self.stats.resends += 1
        self.stats.forced += force
        if not force:
            self._replaced[psn] = record["time"]
        # The sprayer picks the path: it knows which ports are up, and skips suspended EVs.
        self.commands.submit(self._payload(record), **record | {"force": force, "time": 0})

    def _payload(self, record: Record) -> int:
        if record["kind"] != PacketKind.PUT:
            return 0
        return min(self.mtu, record["value"] - record["offset"] * _OFFSET_UNIT)

    def _unwrap(self, psn: int) -> int:
        return self._cack + _signed(psn - self._cack, 24)

    def _read_log(self, psn: int) -> Record | None:
        """None if a later packet has the slot, which shows that this one was acknowledged."""
        record = PACKET.decode(self.log.read(psn * PACKET.size % self.log.size, PACKET.size))
        ahead = _signed(record["psn"] - psn, 24)
        ours = (record["logged"], record["qp"], record["generation"])
        if ours != (1, self.index, self.generation) or (ahead < 0 and psn > self._cack):
            raise StopQp(Cause.LOG_CORRUPT)
        return None if ahead else record
