"""A two-tier Clos on each plane: leaves and spines, whose queues all nodes share."""

from collections.abc import Callable, Iterator
from random import Random

from ..ports import wire_time
from .fabric import Fabric
from .faults import Outage
from .kernel import NS, Kernel
from .settings import FabricSettings
from .switch import CoreLink, Path, QueueStats, Switch, Transit

LinkKey = tuple[int, int, int]
"""A plane, a leaf and a spine."""


class Clos(Fabric):
    """A frame's `path` is its spine. One between two nodes of a leaf turns at that leaf.

    Routes are static, as MRC wants them: no switch steers around a fault.
    """

    def __init__(self, kernel: Kernel, settings: FabricSettings, planes: int, seed: int) -> None:
        super().__init__(kernel, settings, planes, seed)
        self.uplinks: dict[LinkKey, CoreLink] = {}
        self.downlinks: dict[LinkKey, CoreLink] = {}
        self._first_hops: dict[tuple[int, int], Path] = {}
        self._per_leaf = settings.nodes // settings.leaves
        self._cable = round(settings.cable_ns * NS)
        self._core = Switch(kernel, settings, Random(f"core {seed}"), self._count_loss)
        for plane in range(planes):
            for leaf in range(settings.leaves):
                for spine in range(settings.spines):
                    self.uplinks[plane, leaf, spine] = self._link(self._to_spine)
                    self.downlinks[plane, leaf, spine] = self._link(self._to_leaf)

    def configure(self, **changes: object) -> None:
        super().configure(**changes)
        self._core.settings = self.settings

    def add_outage(self, outage: Outage) -> None:
        super().add_outage(outage)
        for key in self.uplinks:
            if self._on_link(outage, *key):
                self.uplinks[key].outages.append(outage)
                self.downlinks[key].outages.append(outage)

    def meets(self, outage: Outage, src: int, dst: int, port: int, path: int) -> bool:
        leaves = {src // self._per_leaf, dst // self._per_leaf}
        if len(leaves) > 1 and any(self._on_link(outage, port, leaf, path) for leaf in leaves):
            return True
        return self._on_port(outage, src, port) or self._on_port(outage, dst, port)

    def links(self) -> Iterator[tuple[str, int, QueueStats]]:
        for (node, plane), hop in sorted(self._first_hops.items()):
            yield f"node{node}-leaf{node // self._per_leaf}", plane, hop.stats
        for (plane, leaf, spine), link in self.uplinks.items():
            yield f"leaf{leaf}-spine{spine}", plane, link.stats
        for (plane, leaf, spine), link in self.downlinks.items():
            yield f"spine{spine}-leaf{leaf}", plane, link.stats

    def _link(self, forward: Callable[[Transit, int, int], None]) -> CoreLink:
        return CoreLink(self._core, self.settings.core_gbps, forward)

    def _on_link(self, outage: Outage, plane: int, leaf: int, spine: int) -> bool:
        fault = outage.fault
        named = fault.place
        if fault.path is not None:
            named = {"spine": fault.path}
            if fault.node is not None:
                named["leaf"] = fault.node // self._per_leaf
        return _is_at(named, leaf=leaf, spine=spine) and fault.port in (None, plane)

    def _on_port(self, outage: Outage, node: int, port: int) -> bool:
        fault = outage.fault
        named = _is_at(fault.place, node=node, leaf=node // self._per_leaf)
        return (named and fault.port in (None, port)) or super()._on_port(outage, node, port)

    def _first_hop(self, transit: Transit) -> Path:
        """The node's link to its leaf. A queue forms here only behind a fault or a duplicate."""
        key = (transit.src, transit.port)
        if key not in self._first_hops:
            switch = self._switches[transit.src]
            self._first_hops[key] = Path(switch, self.settings.link_gbps, self._cable, [])
        return self._first_hops[key]

    def _go_on(self, transit: Transit, head: int) -> None:
        tail = head + wire_time(len(transit.frame), self.settings.link_gbps)
        leaf = transit.src // self._per_leaf
        if leaf == transit.dst // self._per_leaf:
            self._at_last_leaf(transit, head, tail)
        else:
            self._join(self.uplinks[transit.port, leaf, transit.path], transit, head, tail)

    def _to_spine(self, transit: Transit, head: int, tail: int) -> None:
        link = self.downlinks[transit.port, transit.dst // self._per_leaf, transit.path]
        delay = self._cable + round(self.settings.skew_of(transit.path) * NS)
        self._join(link, transit, head + delay, tail + delay)

    def _to_leaf(self, transit: Transit, head: int, tail: int) -> None:
        self._at_last_leaf(transit, head + self._cable, tail + self._cable)

    def _at_last_leaf(self, transit: Transit, head: int, tail: int) -> None:
        """A last hop delivers at once, so its cable is paid before its queue."""
        start = _cut_through(transit, head, tail, self.settings.link_gbps) + self._cable
        self.last_hops[transit.dst][transit.port].expect(start, transit)

    def _join(self, link: CoreLink, transit: Transit, head: int, tail: int) -> None:
        link.expect(_cut_through(transit, head, tail, link.gbps), transit)


def _is_at(named: dict[str, int], **ends: int) -> bool:
    """Whether a fault names this link, or a switch at one of its ends."""
    return bool(named) and named.items() <= ends.items()


def _cut_through(transit: Transit, head: int, tail: int, gbps: float) -> int:
    """When a link of this rate can start on a frame, and not run out of its bits."""
    return max(head, tail - wire_time(len(transit.frame), gbps))
