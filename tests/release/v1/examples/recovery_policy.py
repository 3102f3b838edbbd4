"""A recovery policy of one's own, beside the default one on the same lossy fabric.

uv run python examples/recovery_policy.py [model|native|cocotb]
"""

import sys

from openrdma.recovery.policy import Decision, GiveUp, Resend
from openrdma.verbs import SelectiveRepeat
from openrdma_sim.scenario import load, run


class TimeoutOnly:
    """Ignores all reports, and resends the oldest packet when nothing has moved for a timeout."""

    def __init__(self, limits):
        self.limits, self.window = limits, None
        self.deadline = self.retries = 0

    def on_progress(self, now, window):
        if window != self.window:
            self.window, self.deadline, self.retries = window, now + self.limits.timeout_ns, 0

    def decide(self, now, turn_ns):
        window = self.window
        if window is None or window.acked == window.sent:
            return Decision([], wake_at=None)
        if now < self.deadline + turn_ns:
            return Decision([], wake_at=now + self.limits.base_rtt_ns)
        self.deadline, self.retries = now + self.limits.timeout_ns, self.retries + 1
        if self.retries > self.limits.linear_retries:
            return Decision([GiveUp()], wake_at=None)
        # If all has arrived, the ACK was lost, and only a duplicate draws another.
        resend = Resend(min(window.cack + 1, window.sent), force=window.cack == window.sent)
        return Decision([resend], wake_at=now + self.limits.base_rtt_ns)

    def ignore(self, *facts):
        pass

    on_rtt = on_missing = on_nack = on_repaired = ignore


scenario = load("lossy", ["flow.bytes=1MiB", "fabric.loss=0.03"])
for policy in SelectiveRepeat, TimeoutOnly:
    results = run(scenario, sys.argv[1] if len(sys.argv) > 1 else "model", policy=policy)
    if not results["ok"]:
        sys.exit("\n".join(results["errors"]))
    (flow,) = results["flows"]
    print(f"{policy.__name__}: {flow['goodput_gbps']:.1f} Gb/s, {flow['resent']} resent")
