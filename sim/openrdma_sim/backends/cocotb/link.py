"""What every bus model of a node shares: its pins, the time, and the way back to the caller."""

import random
from collections import deque
from collections.abc import Iterator
from typing import Any

from openrdma.abi.config import NicConfig

from ...ports import Board
from ..handshake import Handshake
from ..messages import Kind, Message


class Link:
    def __init__(
        self, pins: Any, clock: Any, node: int, config: NicConfig, board: Board, outbox: list[bytes]
    ) -> None:
        self.pins, self.clock, self.config, self.board = pins, clock, config, board
        self.rng = random.Random(f"{board.seed} {node}")
        self.now = 0
        self.handshakes: dict[str, Handshake] = {}
        self.drivers: list[Any] = []
        self._node, self._outbox = node, outbox

    def attach(self, name: str, prefix: str, driver_type: Any) -> Any:
        """A cocotbext-axi source or sink on one channel, which is counted and watched too."""
        driver = driver_type(driver_type._bus_obj.from_prefix(self.pins, prefix), self.clock)
        self.watch(name, driver, driver.valid, driver.ready)
        return driver

    def watch(self, name: str, driver: Any, valid: Any, ready: Any) -> None:
        payload = [s for s in driver.bus._signals.values() if s is not valid and s is not ready]
        self.handshakes[name] = Handshake(name, valid, ready, payload)
        self.drivers.append(driver)

    def due(self, inbox: deque[Message]) -> Iterator[Message]:
        while inbox and inbox[0].time <= self.now:
            yield inbox.popleft()

    def pause(self, share: float = 1) -> bool:
        return self.board.stall > 0 and self.rng.random() < share * self.board.stall

    def send(self, kind: Kind, time: int | None = None, **fields: Any) -> None:
        message = Message(kind, self._node, self.now if time is None else time, **fields)
        self._outbox.append(message.encode())


def taken(sink: Any) -> Iterator[Any]:
    while not sink.empty():
        yield sink.recv_nowait()
