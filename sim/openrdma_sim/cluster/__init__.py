"""Nodes on a fabric, ready to use: the entry point for scenarios and system tests."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from openrdma.abi.config import NicConfig
from openrdma.abi.registers import COUNTERS
from openrdma.abi.tables import Envelope
from openrdma.driver.settings import MAX_RTT_NS
from openrdma.recovery.policy import PolicyFactory
from openrdma.verbs import Paths, QpAttributes, Settings, usid_address

from ..checks.checkers.portable import Announced
from ..ports import Board, wire_time
from ..views.waves.times import instant
from ..world import watchdog
from ..world.clos import Clos
from ..world.fabric import Fabric
from ..world.faults import Outage
from ..world.gpu import Thread
from ..world.kernel import NS, US, Kernel
from ..world.settings import FabricSettings, Fault, HostSettings
from . import nics
from .node import Addresses, Endpoint, Node
from .recording import Recording

BackendChoice = str | nics.BackendFactory

_LOCATOR = "fc00::/32"
_FULL_FRAME = 4166
_WIND_DOWN_TRIPS = 8
_SACK_DELAY_NS = 165
"""Beyond the serialisation of the packet that draws the SACK."""


def _packet_ns(fabric: FabricSettings) -> float:
    return wire_time(_FULL_FRAME, min(fabric.link_gbps, fabric.core_gbps)) / NS


def base_rtt_ns(fabric: FabricSettings, host: HostSettings) -> int:
    """The slowest path's round trip, plus the payload fetch and the SACK's delay."""
    round_trip = 2 * (fabric.latency_ns + fabric.skew_ns)
    return round(round_trip + host.dma_latency_ns + _packet_ns(fabric) + _SACK_DELAY_NS)


def _hole_age_ns(fabric: FabricSettings, rtt_ns: int) -> int:
    """By how much one packet can overtake another."""
    # A packet on the slowest path can also wait behind a few others.
    waiting_ns = max(1000, 3 * _packet_ns(fabric))
    if not fabric.is_clos:
        return round(fabric.skew_ns + waiting_ns)
    # Others' traffic can fill one spine's queue and not the next, until NSCC's windows shrink.
    queue_ns = min(8 * fabric.queue / fabric.core_gbps, 1.5 * rtt_ns)
    return min(round(fabric.skew_ns + max(waiting_ns, queue_ns)), MAX_RTT_NS)


class Cluster:
    """Use it in a `with` block. `backend` is one for all nodes, or a list with one for each.

    `driver` overrides fields of the drivers' `Settings`, and `policy` their recovery policy.
    """

    def __init__(
        self,
        backend: BackendChoice | Sequence[BackendChoice] = "model",
        *,
        config: NicConfig | None = None,
        fabric: FabricSettings | None = None,
        host: HostSettings | None = None,
        clock_mhz: float = 250,
        stall: float = 0,
        seed: int = 1,
        lockstep: bool = False,
        waves: Path | Recording | None = None,
        driver: dict[str, Any] | None = None,
        policy: PolicyFactory | None = None,
        addresses: Sequence[Addresses] = (),
    ) -> None:
        self.config = config = config or NicConfig()
        self.host = host = host or HostSettings()
        fabric = fabric or FabricSettings()
        self.board = Board(clock_mhz, fabric.link_gbps, stall=stall, seed=seed)
        least_latency = int(min(host.dma_latency_ns / 2, fabric.cable_ns) * NS)
        self.kernel = Kernel(max(least_latency, self.board.cycle_ps))
        self.fabric = (Clos if fabric.is_clos else Fabric)(self.kernel, fabric, config.ports, seed)
        addresses = addresses or [Addresses.of_node(n) for n in range(fabric.nodes)]
        if max(host.stock_nodes, default=0) >= len(addresses):
            raise ValueError(f"stock_nodes has {max(host.stock_nodes)}, which is no node")
        announced: Announced = set()
        self.nodes = [
            Node(n, own, self.fabric, config, host, clock_mhz, seed, announced)
            for n, own in enumerate(addresses)
        ]
        self._port_wait_us = 0.0
        """Once a port is down for good: how long a driver may wait before its retries begin."""
        self.recording = Recording(waves) if isinstance(waves, Path) else waves
        with ExitStack() as stack:
            stack.callback(self.kernel.close)
            if self.recording:
                stack.enter_context(self.recording.watching(self))
            self._plug(backend, stack, lockstep)
            for node in self.nodes:
                settings = Settings(**self._driver_settings(node, seed) | (driver or {}))
                node.open(settings, **({"policy": policy} if policy else {}))
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception):
            error.add_note(self.note_failure())
        with self._cleanup:
            if kind is None:
                self._finish()

    @property
    def now_ns(self) -> int:
        return self.kernel.now // NS

    @property
    def failed_at(self) -> int | None:
        """When a checker first found a fault or, if none has, when a QP first had to stop."""
        if self.kernel.failed_at is not None:
            return self.kernel.failed_at
        stops = (node.checkers.failure.first_stop for node in self.nodes)
        return min((time for time in stops if time is not None), default=None)

    def note_failure(self) -> str:
        """Marks the waves, unless a checker has, and says at what time to look."""
        self.kernel.note_failure(self.kernel.now)
        look = f"Look at {instant(self.failed_at or 0, self.board.cycle_ps)}"
        return f"{look}: openrdma waves {self.recording.path}" if self.recording else look

    @property
    def base_rtt_ns(self) -> int:
        return base_rtt_ns(self.fabric.settings, self.host)

    @property
    def patience_us(self) -> float:
        """Longer than the driver's default retries take, so that a silent peer is named as such."""
        # They take 134 timeouts, and one is up to twice a round trip through full queues.
        queued_ns = 300 * (self.base_rtt_ns + self.fabric.settings.queueing_ns)
        retries_ns = max(1000 * max(self.base_rtt_ns, 10_000), queued_ns)
        retries_ns += 20 * self.host.cpu_latency_ns
        return retries_ns * NS / US + self._port_wait_us

    def paths(self, peer: Node, envelope: Envelope = Envelope.IPV4, **options: Any) -> Paths:
        """Paths to a peer. Where the fabric lets a sender choose, they cover it evenly."""
        fabric, ports = self.fabric.settings, self.config.ports
        each = min(-(-options.get("count", Paths().count) // ports), self.config.evs_per_port)
        if envelope == Envelope.SRV6:
            ways = fabric.paths_per_plane
            hops = ((ways + n % ways, 0xE000 + peer.index) for n in range(each))
            options.setdefault("segments", tuple(usid_address(_LOCATOR, usids) for usids in hops))
        elif fabric.routing == "structured":
            evs = (0xC000 + port * each + n for n in range(each) for port in range(ports))
            options.setdefault("entropies", tuple(evs))
        return Paths(envelope=envelope, **options)

    def connect(
        self,
        a: Node,
        b: Node,
        attributes: QpAttributes | None = None,
        peer_attributes: QpAttributes | None = None,
        *,
        portable_flags: bool = False,
        **paths: Any,
    ) -> tuple[Endpoint, Endpoint]:
        """A QP on each node, connected. `paths` are fields of `Paths`.

        With `portable_flags`, each end takes the other for a NIC that stores no flags.
        """
        near = a.create_qp(attributes or QpAttributes())
        far = b.create_qp(peer_attributes or attributes or QpAttributes())
        for own, peer in (near, far), (far, near):
            info = replace(peer.qp.info(), stores_flags=False) if portable_flags else peer.qp.info()
            own.qp.connect(info, self.paths(peer.node, **paths))
        return near, far

    def flush(self) -> None:
        """Waits until everything set up so far has taken effect."""
        for node in self.nodes:
            node.driver.flush()

    def add_fault(self, fault: Fault) -> Outage:
        """Its times count from now. Returns it placed in time."""
        outage = Outage.after(self.kernel.now, fault)
        if fault.kind != "pause":
            self.fabric.add_outage(outage)
        on_ports = fault.path is None and "spine" not in fault.place
        if fault.kind == "down" and on_ports and fault.until_us is None:
            self._port_wait_us = self.host.port_wait_us
        for node in self.nodes:
            if fault.kind == "pause" and fault.node in (None, node.index):
                node.cpu.pauses.append(outage)
        return outage

    def run(self, *threads: Thread, patience_us: float | None = None) -> None:
        """Until these threads have ended; without any, until all have."""
        if threads:
            self.run_until(lambda: all(thread.done for thread in threads), patience_us)
        else:
            self.run_until(lambda: not any(node.gpu.running for node in self.nodes), patience_us)

    def run_until(self, done: Callable[[], object], patience_us: float | None = None) -> None:
        """Raises `NoProgress` if for `patience_us` no packet lands and no GPU computes."""
        patience = round((patience_us or self.patience_us) * US)
        watchdog.wait(self.kernel, done, self._progress, patience)

    def run_for(self, us: float) -> None:
        self.kernel.run_to(self.kernel.now + round(us * US))

    def wind_down(self) -> None:
        """Stops the CPUs for good, and lets the frames that are on their way arrive.

        So counters and captures agree. If GPUs still post, it gives up after some round trips.
        """
        self.add_fault(Fault(kind="pause"))
        quiet_us = (self.base_rtt_ns + self.host.cpu_latency_ns) * NS / US
        for _ in range(_WIND_DOWN_TRIPS):
            before = self._arrived_frames()
            self.run_for(quiet_us)
            if self._arrived_frames() == before:
                return

    def counters(self) -> list[dict[str, int]]:
        """Each node's. They are read side by side, since every NIC runs while one is read."""
        for node in self.nodes:
            node.device.read_ahead(register.offset for register in COUNTERS.values())
        return [node.driver.counters() for node in self.nodes]

    def _finish(self) -> None:
        """Lock step's last check: that the NICs owe nothing."""
        try:
            for backend in self.kernel.backends:
                if finish := getattr(backend, "finish", None):
                    finish()
        except Exception as error:
            error.add_note(self.note_failure())
            raise

    def _arrived_frames(self) -> int:
        return sum(hop.stats.frames for hops in self.fabric.last_hops for hop in hops)

    def _progress(self) -> int:
        now = self.kernel.now
        return sum(
            node.checkers.placement.placed_packets + min(node.gpu.computing_until, now)
            for node in self.nodes
        )

    def _plug(
        self,
        backend: BackendChoice | Sequence[BackendChoice],
        stack: ExitStack,
        lockstep: bool,
    ) -> None:
        one = isinstance(backend, str) or callable(backend)
        choices: list[Any] = [backend] * len(self.nodes) if one else list(backend)  # type: ignore[arg-type]
        if len(choices) != len(self.nodes):
            raise ValueError(f"{len(choices)} back ends were given for {len(self.nodes)} nodes")
        for choice in dict.fromkeys(choices):
            nodes = [node for node, own in zip(self.nodes, choices, strict=True) if own == choice]
            named = isinstance(choice, str)
            make = (
                nics.factory(choice, lockstep=lockstep, waves=self.recording) if named else choice
            )
            made = make(self.config, self.board, list(nodes))
            stack.callback(made.close)
            self.kernel.backends.append(made)
            for node, nic in zip(nodes, made.nics, strict=True):
                node.plug(nic)

    def _driver_settings(self, node: Node, seed: int) -> dict[str, Any]:
        fabric, own = self.fabric.settings, node.addresses
        return {
            "mac": own.mac,
            "ipv4": own.ipv4,
            "ipv6": own.ipv6 if self.config.ipv6 else None,
            "link_gbps": fabric.link_gbps,
            "base_rtt_ns": self.base_rtt_ns,
            "dma_latency_ns": round(self.host.dma_latency_ns),
            "trimming": fabric.trim,
            "cpu_latency_ns": round(self.host.cpu_latency_ns + self.host.dma_latency_ns / 2),
            "hole_age_ns": _hole_age_ns(fabric, self.base_rtt_ns),
            "stores_flags": node.index not in self.host.stock_nodes,
            "port_wait_ns": round(self.host.port_wait_us * 1000),
            "seed": seed * len(self.nodes) + node.index,
        }
