"""The rule of every valid/ready bus: once offered, a beat holds until it is taken."""

from collections.abc import Sequence
from typing import Any


class RuleBroken(AssertionError):
    pass


class Handshake:
    """Call `moves` at every rising clock edge. A bus without `ready` takes each beat."""

    def __init__(self, name: str, valid: Any, ready: Any, payload: Sequence[Any] = ()) -> None:
        self.name = name
        self._valid, self._ready, self._payload = valid, ready, payload
        self._held: list[Any] | None = None
        self.busy = self.stalled = 0
        self.offered = self.moved = False

    def moves(self) -> bool:
        self.offered = bool(self._valid.value)
        self.moved = self.offered and (self._ready is None or bool(self._ready.value))
        if self._held is not None:
            if not self.offered:
                raise RuleBroken(f"{self.name}: valid fell before ready")
            if self._held != self._read():
                raise RuleBroken(f"{self.name}: the payload changed before ready")
        waiting = self.offered and not self.moved
        self._held = (self._held or self._read()) if waiting else None
        self.busy += self.moved
        self.stalled += waiting
        return self.moved

    def forget(self) -> None:
        self._held = None
        self.offered = self.moved = False

    def _read(self) -> list[Any]:
        return [signal.value for signal in self._payload]
