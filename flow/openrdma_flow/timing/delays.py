"""Delays of UltraScale+ -2 in ns, at the slow corner and 0.85 V. A RAM's is its slowest bit's.

The sources, which each figure names:

RW  RapidWright at 325baa0, timing/ultrascaleplus/intrasite_delay_terms.txt.
R   570 setup paths in 25 public reports of routed Zynq UltraScale+ -2 designs, from Vivado.
D   A Vivado report that RapidWright quotes in tcl/rwroute/dump_all_dsp_delay.tcl. It does not name
    its speed grade.

These describe the device. A design that misses its period is no reason to change one.
"""

CLOCK = 0.13
"""Skew and uncertainty. R: medians of 0.08 and 0.05."""

FF_OUT = 0.08
"""RW, R: 0.077."""
FF_SETUP = {"D": -0.025, "CE": 0.06, "R": 0.075, "S": 0.075}
"""By pin. R: -0.025, 0.061 and 0.074."""

LUT = 0.10
"""RW: 0.035 to 0.150, by pin. R: a mean of 0.10."""
MUXF = 0.07
"""RW: 0.070, 0.030 and 0.050 for MUXF7, F8 and F9."""

CARRY_IN = 0.16
"""From S or DI to any output. RW: 0.056 to 0.241."""
CARRY_ALONG = 0.025
"""From carry in to carry out, for 4 bits. RW: 0.049 for a CARRY8."""
CARRY_OUT = 0.10
"""From carry in to a sum. RW: 0.056 to 0.116."""

DSP = 1.51
"""From A to P, with no register. D: 1.514."""

LUTRAM_OUT = 0.31
"""From the clock of a write. RW: 0.312."""
LUTRAM_READ = 0.12
"""From the address. RW, R: 0.12."""
LUTRAM_SETUP = 0.18
"""RW, R: 0.069 to 0.180."""

RAM_OUT = {"BRAM": 1.00, "URAM": 1.29}
"""Without the RAM's own output register. RW: 0.846 to 1.003, and 1.185 to 1.292."""
RAM_SETUP = {"BRAM": 0.38, "URAM": 0.52}
"""RW, R: 0.222 to 0.394, and 0.373 to 0.536."""

CASCADE_ENDS = 0.30
"""What the first and last URAM of a chain add to a read. RW: 1.401 + 0.193, less RAM_OUT."""
CASCADE_OUT_HOP = 0.21
"""Read data, through each URAM between those two. RW: 0.212."""
CASCADE_IN_HOP = 0.19
"""Address and write data, to each further URAM. RW: 0.136 to 0.210."""

NET = 0.18
"""A routed net with one load. R: the mean of such nets."""
NET_PER_DOUBLING = 0.07
"""For each doubling of the loads. Fitted to R's means, up to 256 loads."""
NET_IN_SLICE = 0.03
"""A net that stays in its slice, such as from a LUT to its register."""
NET_TO_BLOCK = 0.20
"""Times the square root of the height of the RAMs or DSPs on a net. An assumption, not a fit."""
HEIGHT = {"BRAM": 1.0, "URAM": 3.0, "DSP": 0.5}
"""In block RAMs."""

WIRES = 0.8
"""Scales every routed net, because Vivado routes only as well as it must.

Fitted to the 16 paths of R with three LUTs or more and a period of at most 4 ns.
"""
