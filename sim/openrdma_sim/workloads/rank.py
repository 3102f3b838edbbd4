"""One node's part of a running job: its buffers, its doorbells and its tallies."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..cluster.node import Node
from ..world.memory import Buffer
from .arrays import Channel, Slots
from .transfer import Transfer


class Route(NamedTuple):
    """A channel towards one peer."""

    transfer: Transfer
    doorbell: int


@dataclass
class Rank:
    node: Node
    buffers: dict[Slots, Buffer]
    routes: dict[tuple[Channel, int], Route] = field(default_factory=dict)
    checked_bytes: int = 0
    marks: dict[str, int] = field(default_factory=dict)
    """When a warp last passed each mark."""

    def open(self, channel: Channel, transfer: Transfer, peer: "Rank") -> None:
        context = transfer.sender.context(
            self.buffers[channel.source],
            peer.buffers[channel.destination],
            peer.buffers[channel.flags] if channel.flags else None,
            src_stride=channel.source.size,
            dst_stride=channel.destination.size,
            unit=channel.unit,
            flag_by_destination=True,
        )
        self.routes[channel, transfer.dst] = Route(transfer, context.doorbell)

    def route(self, channel: Channel, peer: int) -> Route:
        if (route := self.routes.get((channel, peer))) is None:
            raise ValueError(f"this channel does not go from rank {self.node.index} to {peer}")
        return route
