"""The driver, on a simulated CPU."""

from typing import Any

from openrdma.verbs import Driver, Settings

from .cpu import SimDevice


class TimedDriver(Driver):
    """Each turn of recovery takes the CPU's time, also one that a waiting call takes."""

    def __init__(self, device: SimDevice, settings: Settings, **options: Any) -> None:
        self._cpu_time = device.cpu_time
        super().__init__(device, settings, **options)

    def poll(self) -> int | None:
        with self._cpu_time.turn(self.loop):
            return super().poll()
