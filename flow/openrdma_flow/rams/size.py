"""The block RAMs and URAMs that memories take, from their shapes alone.

Synthesis may need fewer: it drops the bits that nothing reads, and can mix shapes.
"""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from .reader import Ram

URAM_ROWS, _URAM_WIDTH = 4096, 72
# The rows of a RAMB18 with one read and one write port, by its width. It is half a BRAM36.
_RAMB18_ROWS = {1: 16384, 2: 8192, 4: 4096, 9: 2048, 18: 1024, 36: 512}


class RamUse(NamedTuple):
    bram36: float
    uram: int


def ram_use(rams: Iterable[Ram]) -> RamUse:
    """Each read port has a copy of its memory. One with no `ram_style` counts as block RAM."""
    bram36, uram = 0.0, 0
    for ram in rams:
        if ram.style == "ultra":
            uram += len(ram.reads) * _tiles(ram, _URAM_WIDTH, URAM_ROWS)
        elif ram.style != "distributed":
            halves = min(_tiles(ram, width, rows) for width, rows in _RAMB18_ROWS.items())
            bram36 += len(ram.reads) * halves / 2
    return RamUse(bram36, uram)


def _tiles(ram: Ram, width: int, rows: int) -> int:
    return ceil(ram.width / width) * ceil(ram.depth / rows)
