"""Times as a waveform viewer takes them."""

from ...world.kernel import NS


def ns(time: int) -> str:
    return f"{time / NS:.3f}".rstrip("0").rstrip(".")


def instant(time: int, cycle_ps: int) -> str:
    return f"{ns(time)} ns (cycle {time // cycle_ps})"
