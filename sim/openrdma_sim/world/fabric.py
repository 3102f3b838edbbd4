"""The network: on each plane, several paths between any two nodes and a last hop to each."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import Protocol

from ..ports import wire_time
from . import frames
from .faults import NEVER, Outage, condition
from .frames import Headers, peek
from .kernel import NS, Kernel
from .settings import FabricSettings
from .switch import LastHop, Path, QueueStats, Switch, Transit

_FCS_SHARE = 0.5
"""Of corrupt frames, those hit on a link. The rest are hit inside a switch, under a good FCS."""


class Station(Protocol):
    def receive(self, start: int, transit: Transit) -> None: ...

    def set_port_up(self, mask: int) -> None: ...


class Fabric:
    """Switches cut through, so an unloaded frame pays its serialisation once."""

    def __init__(self, kernel: Kernel, settings: FabricSettings, planes: int, seed: int) -> None:
        self.kernel = kernel
        self.settings = settings
        self.planes = planes
        self.hooks: list[Callable[[Transit], object]] = []
        """Each sees every frame as it enters the fabric, before any random loss."""
        self.lost: Counter[tuple[int, int]] = Counter()
        """Writes dropped, trimmed or corrupted, by destination node and QP number."""
        self.paths: dict[tuple[int, int, int, int], Path] = {}
        """By source, destination, plane and path; each appears with its first frame."""
        self.last_hops: list[list[LastHop]] = []
        self._paths_per_plane = settings.paths_per_plane
        self._seed = seed
        self._salt = Random(f"fabric {seed}").getrandbits(32)
        self._switches: list[Switch] = []
        self._stations: list[Station] = []
        self._by_mac: dict[bytes, int] = {}
        self._outages: list[Outage] = []

    def attach(self, station: Station, mac: bytes) -> None:
        node = self._by_mac[mac] = len(self._stations)
        # With dice of its own for each node, it does not matter which NIC a back end runs first.
        rng = Random(f"switch {node} {self._seed}")
        switch = Switch(self.kernel, self.settings, rng, self._count_loss)
        self._stations.append(station)
        self._switches.append(switch)
        self.last_hops.append([LastHop(switch, station.receive) for _ in range(self.planes)])

    def configure(self, **changes: object) -> None:
        """Changes loss, duplication, corruption, trimming or the queue size from now on."""
        self.settings = FabricSettings.model_validate(self.settings.model_dump() | changes)
        for switch in self._switches:
            switch.settings = self.settings

    def add_outage(self, outage: Outage) -> None:
        self._outages.append(outage)
        for key, path in self.paths.items():
            if outage.on_path(*key):
                path.outages.append(outage)
        for node, hops in enumerate(self.last_hops):
            for port, hop in enumerate(hops):
                if self._on_port(outage, node, port):
                    hop.outages.append(outage)
                    self.kernel.at(outage.start, self._follow, outage, node)

    def meets(self, outage: Outage, src: int, dst: int, port: int, path: int) -> bool:
        """Whether the fault lies on this route, at whatever time."""
        at_an_end = self._on_port(outage, src, port) or self._on_port(outage, dst, port)
        return at_an_end or outage.on_path(src, dst, port, path)

    def links(self) -> Iterator[tuple[str, int, QueueStats]]:
        """The name, plane and figures of each link that is neither a path nor a last hop."""
        return iter(())

    def inject(
        self, node: int, frame: bytes, *, port: int = 0, bad: bool = False, delay_ns: float = 0
    ) -> None:
        """Puts a frame in the queue in front of a node, whatever its addresses."""
        time = self.kernel.now + round(delay_ns * NS)
        transit = Transit(time, -1, node, port, 0, frame, peek(frame), bad=bad, counted=True)
        self.last_hops[node][port].expect(time, transit)

    def send(self, time: int, src: int, port: int, frame: bytes, headers: Headers | None) -> None:
        if frame[0] & 1:
            targets = [node for node in range(len(self._stations)) if node != src]
        elif (dst := self._by_mac.get(frame[:6])) is not None:
            targets = [dst]
        else:
            return
        for dst in targets:
            transit = Transit(time, src, dst, port, 0, frame, headers)
            transit.path = self._route(transit) % self._paths_per_plane
            for hook in self.hooks:
                hook(transit)
            self._cross(transit)

    def _route(self, transit: Transit) -> int:
        headers = transit.headers
        if headers and headers.inner != headers.outer:
            usid, frame = frames.take_usid(headers)
            transit.replace(frame)
            return usid
        if headers and self.settings.routing == "structured":
            return headers.entropy
        # A CRC alone is linear, and would spread consecutive ports better than a switch does.
        mixed = zlib.crc32(headers.flow_key if headers else transit.frame, self._salt)
        mixed = (mixed ^ mixed >> 15) * 0x9E3779B97F4A7C15
        return mixed >> 32 & 0xFFFF

    def _cross(self, transit: Transit) -> None:
        settings, random, time = self.settings, self._switches[transit.src].rng.random, transit.time
        path = self._first_hop(transit)
        port = self.last_hops[transit.src][transit.port]
        loss, gbps = 0.0, path.gbps
        if path.outages or port.outages:
            loss, gbps = condition(path.outages + port.outages, time, gbps)
        if transit.drop or (loss and random() < loss) or random() < settings.loss:
            path.stats.dropped += 1
            self._count_loss(transit)
            return
        copies = [transit]
        if settings.duplicate and random() < settings.duplicate:
            copies.append(replace(transit, counted=True))
            copies[1].delay_ns += random() * (settings.latency_ns + settings.skew_ns)
        if settings.corrupt and random() < settings.corrupt:
            self._corrupt(transit)
        for copy in copies:
            if (leaves := path.carry(copy, time, gbps)) is not None:
                head = max(time, leaves - wire_time(len(copy.frame), port.gbps))
                self._go_on(copy, head + path.delay + round(copy.delay_ns * NS))

    def _first_hop(self, transit: Transit) -> Path:
        key = (transit.src, transit.dst, transit.port, transit.path)
        return self.paths.get(key) or self._open(key)

    def _go_on(self, transit: Transit, head: int) -> None:
        """The frame's first bit comes to the end of its first hop at this time."""
        self.last_hops[transit.dst][transit.port].expect(head, transit)

    def _on_port(self, outage: Outage, node: int, port: int) -> bool:
        return outage.on_port(node, port)

    def _open(self, key: tuple[int, int, int, int]) -> Path:
        settings = self.settings
        delay = settings.latency_ns + settings.skew_of(key[3])
        outages = [outage for outage in self._outages if outage.on_path(*key)]
        switch = self._switches[key[0]]
        self.paths[key] = Path(switch, settings.core_gbps, round(delay * NS), outages)
        return self.paths[key]

    def _corrupt(self, transit: Transit) -> None:
        self._count_loss(transit)
        headers, first, end = transit.headers, 0, len(transit.frame)
        rng = self._switches[transit.src].rng
        if headers and rng.random() >= _FCS_SHARE:
            # The iCRC covers everything after the BTH's reserved byte.
            first, end = headers.bth + 5, min(end, max(headers.end, headers.bth + 6))
        else:
            transit.bad = True
        transit.replace(frames.flip_bit(transit.frame, rng.randrange(8 * first, 8 * end)))

    def _count_loss(self, transit: Transit) -> None:
        if transit.headers and transit.headers.is_write and not transit.counted:
            self.lost[transit.dst, transit.headers.dqp] += 1
        transit.counted = True

    def _follow(self, outage: Outage, node: int) -> None:
        """Runs at each start and end of an outage on one of the node's ports."""
        self._show_ports(node)
        if (change := outage.next_change(self.kernel.now)) != NEVER:
            self.kernel.at(change, self._follow, outage, node)

    def _show_ports(self, node: int) -> None:
        mask = 0
        for port, hop in enumerate(self.last_hops[node]):
            down = [outage for outage in hop.outages if outage.fault.kind == "down"]
            mask |= (not condition(down, self.kernel.now, 1)[0]) << port
        self._stations[node].set_port_up(mask)
