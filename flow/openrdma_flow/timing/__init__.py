"""An estimate of a design's clock period on UltraScale+ -2, from cell delays and fan-outs.

Nothing is placed or routed. docs/timing.md has the method's errors and what it cannot see.
"""
