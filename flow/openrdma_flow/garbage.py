"""Sets Python's collector for a process that simulates or elaborates."""

import atexit
import gc
from functools import cache


@cache  # A worker calls it for every job.
def collect_seldom() -> None:
    """Both make many objects and few cycles, so the default spends 5% of the time in vain."""
    gc.set_threshold(50_000)
    # The last collection would search all that a run has left, only for the process to end.
    atexit.register(gc.freeze)
