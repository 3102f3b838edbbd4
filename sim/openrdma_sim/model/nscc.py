"""NSCC congestion control in floating point. Times are ticks and sizes nominal bytes."""

from .registers import Settings

NEAR_ZERO_DELAY = 8
"""About 1 us."""
AVERAGE_WEIGHT = 0.0125
MAX_MD_JUMP = 0.5
MAX_UNRESENT_TRIMS = 127
"""Further trims are not remembered, so their resends shrink the window a second time."""


class Nscc:
    def __init__(self, settings: Settings, cwnd: float) -> None:
        self.settings = settings
        self.cwnd = cwnd
        self.average_delay = 0.0
        self._increase = 0.0
        self._adjust_bytes = 0
        self._calm_bytes = 0
        self._adjusted_at: int | None = None
        self._decreased_at: int | None = None
        self._period_start: int | None = None
        self._period_bytes = 0
        self._period_nacked = False
        self._bytes_to_ignore = 0
        self._unresent_trims = 0

    def sack(
        self, now: int, delivered: int, rtt: int, marked: bool, inflight: int, penalty: int = 0
    ) -> None:
        """`delivered` is what the SACK's rcvd_bytes adds, and `inflight` what is left after it."""
        delay = max(0, rtt - self.settings.nscc_base_rtt)
        ignored = marked and self._bytes_to_ignore > 0
        self._bytes_to_ignore -= min(delivered, self._bytes_to_ignore)
        self._period_bytes += delivered
        self._average(delay, marked)
        if not ignored and not self._quick_adapt(now, delay, inflight):
            # A receiver that asks for less is not outbid by an increase.
            if not (marked or penalty):
                self._grow(delivered, delay)
            elif marked and delay >= self.settings.nscc_target:
                self._decrease(now)
            self._adjust(now, delivered)
        if marked or delay >= NEAR_ZERO_DELAY:
            self._calm_bytes = 0
        self._resize(self.cwnd - delivered * penalty / 128)

    def nack(self, now: int, size: int, inflight: int) -> None:
        """A packet was trimmed."""
        self._period_nacked = True
        self._unresent_trims = min(self._unresent_trims + 1, MAX_UNRESENT_TRIMS)
        if self._bytes_to_ignore > 0:
            self._bytes_to_ignore -= min(size, self._bytes_to_ignore)
        elif not self._quick_adapt(now, 0, inflight):
            self._resize(self.cwnd - size)

    def loss(self, size: int | None = None) -> None:
        """Software has found a packet lost. A trim that told of it first has paid already.

        NSCC takes off the lost packet's `size`. This NIC gives none, and pays a full packet.
        """
        if self._unresent_trims:
            self._unresent_trims -= 1
        else:
            self._resize(self.cwnd - (self.settings.nscc_min_cwnd if size is None else size))

    def _resize(self, cwnd: float) -> None:
        self.cwnd = max(self.settings.nscc_min_cwnd, min(cwnd, self.settings.nscc_max_cwnd))

    def _average(self, delay: int, marked: bool) -> None:
        # A long delay without a mark is one slow path, not congestion.
        slow_path = not marked and delay > self.settings.nscc_target
        sample = self.settings.nscc_base_rtt / 4 if slow_path else delay
        self.average_delay += AVERAGE_WEIGHT * (sample - self.average_delay)

    def _grow(self, delivered: int, delay: int) -> None:
        settings = self.settings
        self._calm_bytes += delivered
        if delay >= settings.nscc_target:
            self._increase += settings.nscc_fi * delivered
        elif delay < NEAR_ZERO_DELAY and self._calm_bytes > self.cwnd:
            self._resize(self.cwnd + delivered * settings.nscc_fi_scale / 256)
        else:
            self._increase += settings.nscc_alpha / 16 * delivered * (settings.nscc_target - delay)

    def _decrease(self, now: int) -> None:
        settings, average = self.settings, self.average_delay
        rested = self._decreased_at is None or now - self._decreased_at >= settings.nscc_base_rtt
        if rested and average > settings.nscc_target:
            excess = (average - settings.nscc_target) / average
            # The floor comes after the adjustment that this sample may also bring.
            self.cwnd *= max(1 - settings.nscc_gamma / 256 * excess, MAX_MD_JUMP)
            self._decreased_at = now

    def _adjust(self, now: int, delivered: int) -> None:
        if self._adjusted_at is None:
            self._adjusted_at = now
        self._adjust_bytes += delivered
        elapsed = now - self._adjusted_at >= self.settings.nscc_base_rtt
        if elapsed or self._adjust_bytes >= self.settings.nscc_adjust_bytes:
            eta = self.settings.nscc_eta if elapsed else 0
            self._resize(self.cwnd + self._increase / max(self.cwnd, 1) + eta)
            self._increase, self._adjust_bytes = 0.0, 0
        if elapsed:
            self._adjusted_at = now

    def _quick_adapt(self, now: int, delay: int, inflight: int) -> bool:
        settings = self.settings
        if self._period_start is None:
            self._period_start = now
        if now - self._period_start < settings.nscc_base_rtt + settings.nscc_target:
            return False
        congested = self._period_nacked or delay > settings.nscc_qa_threshold
        adapt = congested and self._period_bytes < settings.nscc_qa_bytes
        if adapt:
            self._resize(self._period_bytes)
            self._bytes_to_ignore = max(0, inflight)
        self._period_start, self._period_bytes, self._period_nacked = now, 0, False
        return adapt
