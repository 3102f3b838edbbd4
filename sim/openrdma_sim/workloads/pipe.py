"""A queue of messages from each rank to another, in slots that are reused under flow control."""

from collections.abc import Callable

from ..world.gpu import Steps
from .job import Job
from .warp import Warp


class Pipe:
    """Warp n of a rank sends to warp n of the rank that `to` gives, if it gives one.

    One flag counts the messages that have arrived, and another, going back, those that have been
    read. A message that has been read has left its source too, so one count frees both slots.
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
        self._arrived, self._freed, self._sent, self._read = (job.flags(warps) for _ in range(4))
        boxes = self._outbox, self._inbox
        self._forth = job.channel(*boxes, self._arrived, _only(self._to))
        self._back = job.channel(*boxes, self._freed, _only(self._from))

    def send(self, warp: Warp, data: bytes) -> Steps:
        """Waits for a free slot, and puts all of it."""
        peer, number = self._to[warp.rank], warp.add(self._sent, warp.index)
        slot = self._slot(warp, number)
        yield from warp.wait(self._freed, warp.index, number + 1 - self._slots)
        warp.write(self._outbox, slot, data)
        yield from warp.put(self._forth, peer, slot, slot)
        yield from warp.signal(self._forth, peer, warp.index, number + 1)

    def receive(self, warp: Warp) -> Steps:
        """Returns the next message, and frees its slot."""
        peer, number = self._from[warp.rank], warp.add(self._read, warp.index)
        yield from warp.wait(self._arrived, warp.index, number + 1)
        data = warp.read(self._inbox, self._slot(warp, number))
        yield from warp.signal(self._back, peer, warp.index, number + 1)
        return data

    def _slot(self, warp: Warp, number: int) -> int:
        return warp.index * self._slots + number % self._slots


def _only(peers: dict[int, int]) -> Callable[[int], list[int]]:
    return lambda rank: [peers[rank]] if rank in peers else []
