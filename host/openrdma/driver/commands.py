"""Commands on their way into the NIC's queue, which drops what does not fit."""

import math
from collections import deque

from ..abi.records import PACKET
from ..abi.registers import COMMAND, COMMAND_QUEUE
from .control import Control
from .tuning import Tuning, nominal_size

_LEAST_CYCLES = 32


class CommandQueue:
    """Reading the queue's level would block, so this keeps a cautious estimate of it.

    The estimate gives commands half of the NIC's rate, and no more than one port's, and fills
    half of the queue. The rest wait here.
    """

    def __init__(self, control: Control, tuning: Tuning) -> None:
        self._control = control
        self._rate = min(tuning.port_rate, tuning.send_rate / 2)
        self._least_ns = _LEAST_CYCLES * tuning.cycle_ns
        self._waiting: deque[tuple[int, int]] = deque()
        self._waiting_ns = 0
        self._finish_times: deque[int] = deque()

    def submit(self, payload_bytes: int, /, **fields: int) -> None:
        cost = math.ceil(max(nominal_size(payload_bytes) / self._rate, self._least_ns))
        self._waiting.append((PACKET.pack(**fields), cost))
        self._waiting_ns += cost

    def empty_at(self, now: int) -> int:
        """When the NIC should have carried out everything submitted so far."""
        busy_until = max(now, self._finish_times[-1]) if self._finish_times else now
        return busy_until + self._waiting_ns

    def issue(self, now: int) -> int | None:
        """Writes those that fit, and returns when more will."""
        finishes = self._finish_times
        while finishes and finishes[0] <= now:
            finishes.popleft()
        while self._waiting and len(finishes) < COMMAND_QUEUE // 2:
            command, cost = self._waiting.popleft()
            self._waiting_ns -= cost
            finishes.append((finishes[-1] if finishes else now) + cost)
            self._control.write(COMMAND, command)
        return finishes[len(finishes) // 2] if self._waiting else None
