"""What the parts of the NIC have in common."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from amaranth import Module
from amaranth.hdl import ValueLike

from openrdma.abi.config import NicConfig

from ..blocks import nic_block
from ..lib.bits import Expr
from ..lib.stream import Stream, fired, link


class Section(NamedTuple):
    """A stretch of pipeline that keeps order, which the fence waits for."""

    name: str
    enters: ValueLike
    leaves: ValueLike
    waiting: ValueLike = 0
    """An item is offered at its entry, and no earlier section still counts it."""

    @classmethod
    def behind(cls, name: str, entry: Stream, leaves: ValueLike) -> "Section":
        return cls(name, fired(entry), leaves, waiting=entry.valid)

    @classmethod
    def inside(cls, names: Iterable[str], ports: Iterable[Expr]) -> list["Section"]:
        """Those that a block keeps to itself, and shows at its `sections`."""
        pairs = zip(names, ports, strict=True)
        return [cls(name, port.enters, port.leaves, port.waiting) for name, port in pairs]


class Part:
    """Blocks that work together. Its constructor wires them, and its attributes are its ports.

    It adds no level to the design: each block is a submodule of the NIC itself, and so has the same
    short name in the Verilog, in waveforms and in synthesis reports.
    """

    def __init__(self, m: Module, config: NicConfig) -> None:
        self._m, self._config = m, config
        self.blocks: list[Any] = []
        self.sections: list[Section] = []
        """In the order of the data flow."""

    def _add(self, name: str) -> Any:
        block = self._m.submodules[name] = nic_block(name, self._config)
        self.blocks.append(block)
        return block


def fan_in(m: Module, sources: Iterable[Stream], sinks: Iterable[Stream]) -> None:
    """Into a block's array of inputs, of which the first has the highest priority."""
    for source, sink in zip(sources, sinks, strict=True):
        link(m, source, sink)
