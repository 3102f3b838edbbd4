"""What Vivado needs of a memory, by its synthesis guide (UG901) and its templates.

A memory that misses its template still works. But Vivado then takes block RAM for UltraRAM, and
says so only in message Synth 8-6793, or it leaves the RAM's slow output without its register.
"""

from collections.abc import Iterator
from math import ceil

from .reader import Ram, ReadPort, read_rams
from .size import URAM_ROWS

_STYLES = ("distributed", "block", "ultra")
_CASCADE_HEIGHT = 8
"""The most URAMs that Vivado chains by default. More start a new column."""


def faults(verilog: str) -> list[str]:
    """Each starts with the name of its memory."""
    found = (f"{ram.name} {fault}" for ram in read_rams(verilog) for fault in _faults(ram))
    return list(dict.fromkeys(found))


def _faults(ram: Ram) -> Iterator[str]:
    if ram.style not in _STYLES:
        yield f"needs a ram_style, one of {', '.join(_STYLES)}"
    if len(ram.write_clocks) > 1:
        yield f"has {len(ram.write_clocks)} write ports, and a simple dual-port RAM has one"
    if ram.style in ("block", "ultra"):
        for port in ram.reads:
            yield from _read_faults(port)
    if ram.style == "ultra":
        yield from _ultra_faults(ram)


def _read_faults(port: ReadPort) -> Iterator[str]:
    if port.register is None:
        yield "is read without a clock, or through a register on its address"
    elif port.register.other_data:
        yield "has a bypass in its read port"
    elif not port.stages:
        yield "has an output that does not go straight into a register"


def _ultra_faults(ram: Ram) -> Iterator[str]:
    if len(ram.reads) > 1:
        yield f"has {len(ram.reads)} read ports, and UltraRAM's template has one"
    if len({*ram.write_clocks, *(port.register.clock for port in ram.reads if port.register)}) > 1:
        yield "has two clocks, and UltraRAM has one"
    if ram.has_contents:
        yield "has initial contents, which UltraRAM cannot hold"
    needed = _stages_needed(ram.depth)
    for register, stages in ram.reads:
        packed = [stage for stage in (register, *stages[:needed]) if stage]
        if any(stage.reset for stage in packed):
            yield "has a reset in its read pipeline"
        if any(stage.stalls for stage in packed):
            yield "has an output register whose enable is not that of the read, delayed"
        if 0 < len(stages) < needed:
            yield f"needs {needed} registers after its cascade of URAMs, and has {len(stages)}"


def _stages_needed(depth: int) -> int:
    """One URAM has its output register. A matrix needs its rows plus its columns.

    That is the rule of UG901's "Pipelining the RAM".
    """
    urams = ceil(depth / URAM_ROWS)
    return 1 if urams == 1 else min(urams, _CASCADE_HEIGHT) + ceil(urams / _CASCADE_HEIGHT)
