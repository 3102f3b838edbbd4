"""The five promises, and the fault raised when one is broken."""

from collections.abc import Callable
from enum import Enum

from ...world.kernel import SimulationFault


class Promise(Enum):
    ONE_STORE = "one store starts a transfer"
    FLAG_AFTER_DATA = "a flag never precedes its data"
    EXACTLY_ONCE = "exactly once, and only where allowed"
    PAY_PER_LOSS = "the CPU pays per loss, not per packet"
    NO_SILENT_FAILURE = "no silent failure"


class BrokenPromise(SimulationFault):
    def __init__(self, promise: Promise, node: int, time_ns: int, detail: str) -> None:
        super().__init__(f'node {node} broke "{promise.value}" at {time_ns} ns: {detail}')
        self.promise = promise


Report = Callable[[Promise, str], None]
