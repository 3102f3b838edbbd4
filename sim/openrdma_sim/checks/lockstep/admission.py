"""Overload: the NIC says which frames found no room, and that must have been possible."""

from collections import deque
from dataclasses import dataclass

from ...model.codec import Packet
from ...model.parser import Drop
from ...model.timed.timing import FRAME_QUEUE
from ...ports import Admission
from .history import Silences
from .mismatch import Mismatch

_MANY_FRAMES = FRAME_QUEUE // 2


@dataclass(slots=True)
class Received:
    time: int
    port: int
    frame: bytes
    bad: bool
    admission: Admission = Admission.STORED


class Backlog:
    """The most that a NIC can be holding: what has arrived since it was last seen to be idle.

    The ports do not show when room is freed, so only a NIC that cannot even be half full is wrong
    to turn a frame away.
    """

    def __init__(self, buffer_bytes: int, silences: Silences) -> None:
        self._buffer_bytes, self._silences = buffer_bytes, silences
        self._frames: deque[tuple[int, int]] = deque(maxlen=_MANY_FRAMES)
        """The time and the size of each."""

    def check(self, received: Received, parsed: Packet | Drop, *, raw: bool) -> None:
        """Call for every frame. A `raw` one is for the host's ring."""
        drained_at = self._silences.drained_at(received.time)
        while self._frames and self._frames[0][0] < drained_at:
            self._frames.popleft()
        self._frames.append((received.time, len(received.frame)))
        if received.admission is Admission.STORED:
            return
        no_room, overrun = (
            flag in received.admission for flag in (Admission.NO_ROOM, Admission.OVERRUN)
        )
        many, held = len(self._frames) == _MANY_FRAMES, sum(size for _, size in self._frames)
        backlog = f"at most {len(self._frames)} frames of {held} bytes in all"
        if no_room and not many and held <= self._buffer_bytes // 2:
            raise Mismatch("receive buffer", backlog, "no room")
        if no_room and raw:
            if not overrun:
                raise Mismatch("raw frame without room", "an overrun", "none")
        elif overrun and not (many and parsed not in (Drop.BAD_FRAME, Drop.BAD_ICRC)):
            raise Mismatch("receive queue", backlog, "an overrun")
