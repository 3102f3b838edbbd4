"""The recovery loop as a thread of the program that has the card."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from ..driver.closing import Closing
from ..driver.nic import Driver
from ..driver.settings import Settings
from ..errors import CardError, DriverError
from ..recovery.policy import PolicyFactory
from ..recovery.selective import SelectiveRepeat
from .device import Card
from .status import Status, StatusServer, snapshot

_PORTS_EVERY_NS = 10_000_000
_COUNTERS_EVERY_NS = 1_000_000_000
"""At one count a cycle, a counter wraps in 17 s."""


class Service(Closing):
    """Opens a driver on the card, polls it, and answers `openrdma card`.

    If the loop fails, it stops every QP, so that kernels see an error and do not wait for resends.
    """

    def __init__(
        self,
        card: Card,
        settings: Settings,
        policy: PolicyFactory = SelectiveRepeat,
        *,
        nap_ns: int = 20_000,
    ) -> None:
        self._card = card
        self._nap_ns = nap_ns
        self._lock = threading.RLock()
        self._ending = threading.Event()
        self._failure: Exception | None = None
        self._ports_at = self._counters_at = 0
        thread = threading.Thread(target=self._run, name="openrdma recovery", daemon=True)
        with ExitStack() as cleanup:
            # Its name comes first: a second driver would overwrite the tables of the first.
            server = cleanup.enter_context(closing(StatusServer(card)))
            self._driver = Driver(card, settings, policy)
            server.start(self._status)
            thread.start()
            cleanup.callback(self._end, thread)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Closes the driver. Raises if the loop has failed."""
        self._cleanup.close()

    @contextmanager
    def driver(self) -> Iterator[Driver]:
        """Lends the driver and its objects to this thread. Meanwhile only their waits poll."""
        with self._lock:
            self._check()
            if self._ending.is_set():
                raise CardError("the service is closed")
            yield self._driver

    def _check(self) -> None:
        if self._failure:
            raise CardError(f"recovery has failed: {self._failure}") from self._failure

    def _status(self) -> Status:
        with self.driver() as driver:
            return snapshot(self._card, driver)

    def _run(self) -> None:
        while not self._ending.is_set():
            with self._lock:
                try:
                    nap_ns = self._turn()
                except Exception as error:
                    self._fail(error)
                    return
            self._card.sleep(nap_ns)

    def _turn(self) -> int:
        """There are no interrupts, so a report waits at most one nap."""
        now = self._card.now_ns()
        if now >= self._ports_at:
            self._ports_at = now + _PORTS_EVERY_NS
            self._driver.check_ports()
        if now >= self._counters_at:
            self._counters_at = now + _COUNTERS_EVERY_NS
            self._driver.counters()
        due = self._driver.poll()
        return self._nap_ns if due is None else min(self._nap_ns, max(1, due - self._card.now_ns()))

    def _fail(self, error: Exception) -> None:
        self._failure = error
        for qp in self._driver.qps:
            with suppress(DriverError):
                qp.stop()

    def _end(self, thread: threading.Thread) -> None:
        self._ending.set()
        thread.join()
        with self._lock:
            self._check()  # Closing polls, which would fail again. `Card.close` ends it all.
            self._driver.close()
