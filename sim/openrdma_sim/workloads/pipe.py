"""A queue of messages from each rank to another, in slots that are reused under flow control."""

from collections.abc import Callable

from ..world.gpu import Steps
from .job import Job
from .warp import Warp


class Pipe:
    """Warp n of a rank sends to warp n of the rank that `to` gives, if it gives one.

    A slot's flag rises when a message fills it, and a flag going back counts the messages read.
    A message that has been read has left its source too, so that count frees both slots.
    """

    def __init__(
        self, job: Job, size: int, to: Callable[[int], int | None], slots: int = 2, warps: int = 1
    ) -> None:
        self._slots = slots
        self._to = {rank: peer for rank in range(job.ranks) if (peer := to(rank)) is not None}
        self._from = {peer: rank for rank, peer in self._to.items()}
        if len(self._from) < len(self._to):
            raise ValueError("a pipe takes messages to a rank from only one other")
        self._outbox, self._inbox = (job.slots(warps * slots, size) for _ in range(2))
        self._filled, self._seen = (job.flags(warps * slots) for _ in range(2))
        self._freed, self._sent, self._read = (job.flags(warps) for _ in range(3))
        boxes = self._outbox, self._inbox
        self._forth = job.channel(*boxes, self._filled, _only(self._to))
        self._back = job.channel(*boxes, self._freed, _only(self._from))

    def send(self, warp: Warp, data: bytes) -> Steps:
        """Waits for a free slot, and puts all of it."""
        peer, number = _peer(self._to, warp, "to"), warp.add(self._sent, warp.index)
        slot = self._slot(warp, number)
        yield from warp.wait(self._freed, warp.index, number + 1 - self._slots)
        warp.write(self._outbox, slot, data)
        # With a fence and a signal, the flag would queue behind the puts of the other warps.
        yield from warp.put_signal(self._forth, peer, slot, slot)

    def receive(self, warp: Warp) -> Steps:
        """Returns the next message, and frees its slot."""
        peer, number = _peer(self._from, warp, "from"), warp.add(self._read, warp.index)
        slot = self._slot(warp, number)
        seen = warp.add(self._seen, slot, 0)
        warp.add(self._seen, slot, (yield from warp.wait(self._filled, slot, seen + 1)) - seen)
        data = warp.read(self._inbox, slot)
        yield from warp.signal(self._back, peer, warp.index, number + 1)
        return data

    def _slot(self, warp: Warp, number: int) -> int:
        return warp.index * self._slots + number % self._slots


def _peer(peers: dict[int, int], warp: Warp, direction: str) -> int:
    if warp.rank not in peers:
        raise ValueError(f"this pipe gives rank {warp.rank} no rank to take messages {direction}")
    return peers[warp.rank]


def _only(peers: dict[int, int]) -> Callable[[int], list[int]]:
    return lambda rank: [peers[rank]] if rank in peers else []
