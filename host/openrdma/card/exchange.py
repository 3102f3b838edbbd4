"""Two hosts swap their details over TCP, on another network than the card's."""

import json
import socket
import time
from typing import Any

from ..driver.closing import Closing
from ..errors import ArgumentError, DriverError

_LONGEST_MESSAGE = 1 << 20
_RETRY_S = 0.1


class Exchange(Closing):
    """One host listens at `meeting`, HOST:PORT, and the other connects. Either may start first.

    Nothing is authenticated, and a key lets its holder write: use a network that you trust.
    """

    def __init__(self, meeting: str, *, listen: bool, timeout_s: float = 60) -> None:
        host, _, port = meeting.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 1 << 16:
            raise ArgumentError(f"{meeting!r} is not HOST:PORT")
        meet = _accept if listen else _connect
        try:
            self._socket = meet((host.strip("[]"), int(port)), timeout_s)
        except (OSError, UnicodeError) as error:
            raise DriverError(f"met no peer at {meeting}: {error}") from None
        self._socket.settimeout(timeout_s)
        self._lines = self._socket.makefile("rb")

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def swap(self, own: Any = None) -> Any:
        """Sends a small value as JSON, and returns the peer's. So it is a barrier too."""
        try:
            self._socket.sendall(json.dumps(own).encode() + b"\n")
            line = self._lines.readline(_LONGEST_MESSAGE)
            if not line:
                raise DriverError("the peer has gone")
            return json.loads(line)
        except OSError as error:
            raise DriverError(f"the peer does not answer: {error}") from None
        except ValueError:
            raise DriverError("the peer's answer is not JSON") from None


def _accept(address: tuple[str, int], timeout_s: float) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.create_server(address, family=family) as server:
        server.settimeout(timeout_s)
        return server.accept()[0]


def _connect(address: tuple[str, int], timeout_s: float) -> socket.socket:
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return socket.create_connection(address, timeout_s)
        except ConnectionRefusedError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(_RETRY_S)
