"""A packet-level model of single-path go-back-N, as RoCE NICs do it in hardware.

It has the golden model's cycle counts, the bench's window and the driver's timeout. The receiver
drops whatever is out of order and sends one NAK for each gap; the sender then fetches again from
there. No CPU takes part.
"""

from collections.abc import Callable
from random import Random

from openrdma.verbs import QpAttributes

from ....model.timed.timing import DOORBELL_TO_READ, FRAME_TO_WRITE, READ_TO_FRAME
from ....world.kernel import NS, US, Kernel
from ....world.settings import HostSettings
from ..limits import limit
from ..load import Load

_ACK_EVERY = 4


class GoBackN:
    def __init__(self, load: Load) -> None:
        fabric, mtu, cycle = load.fabric, load.config.mtu, load.cycle_ns
        self._kernel = Kernel(US)
        self._load, self._random = load, Random(load.seed).random
        self._packets = load.payload // mtu
        self._packet_time = round(8 * mtu / limit(load).gbps * NS)
        self._flight = round((fabric.latency_ns + fabric.skew_ns / 2 + FRAME_TO_WRITE * cycle) * NS)
        fetch_ns = HostSettings().dma_latency_ns + (DOORBELL_TO_READ + READ_TO_FRAME) * cycle
        self._fetch = round(fetch_ns * NS)
        self._timeout = 1024 * NS << QpAttributes().timeout
        self._next = self._acked = self._expected = 0
        self._fetched_at, self._heard_at, self._ended_at = self._fetch, 0, 0
        self._gap_reported = False

    def goodput(self) -> float:
        """In Gb/s, until the last packet has arrived."""
        self._kernel.every(self._packet_time, self._send)
        self._kernel.run_until(lambda: self._ended_at)
        return 8 * self._load.payload * NS / self._ended_at

    def _send(self) -> None:
        now = self._kernel.now
        if now - self._heard_at > self._timeout:
            self._go_back(self._acked)
        if now >= self._fetched_at and self._next < min(
            self._packets, self._acked + self._load.psn_window
        ):
            self._cross(self._packet_time, self._arrive, self._next)
            self._next += 1

    def _cross(self, sending: int, action: Callable[[int], None], psn: int) -> None:
        if self._random() >= self._load.fabric.loss:
            self._kernel.at(self._kernel.now + sending + self._flight, action, psn)

    def _arrive(self, psn: int) -> None:
        if psn > self._expected:
            if not self._gap_reported:
                self._cross(0, self._go_back, self._expected)
            self._gap_reported = True
            return
        if psn == self._expected:
            self._expected, self._gap_reported = psn + 1, False
            if self._expected == self._packets:
                self._ended_at = self._kernel.now
        if psn % _ACK_EVERY == 0:
            self._cross(0, self._acknowledge, self._expected)

    def _acknowledge(self, psn: int) -> None:
        self._acked, self._heard_at = psn, self._kernel.now
        self._next = max(self._next, psn)

    def _go_back(self, psn: int) -> None:
        self._acknowledge(psn)
        self._next, self._fetched_at = psn, self._kernel.now + self._fetch
