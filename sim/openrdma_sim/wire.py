"""The time that a frame takes on a link, in picoseconds."""

WIRE_OVERHEAD = 24
"""Bytes of FCS, preamble and gap that each frame also takes on a link."""


def wire_time(size: int, gbps: float) -> int:
    return round((size + WIRE_OVERHEAD) * 8000 / gbps)
