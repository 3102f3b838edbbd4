"""The RAM of a card's build, against what one die of its FPGA has."""

from typing import NamedTuple

from openrdma.abi.config import NicConfig

from ..design import Design
from ..rams.reader import read_rams
from ..rams.size import RamUse, ram_use
from . import designs
from .catalog import DieSpec


class Budget(NamedTuple):
    """For one kind of RAM. AMD's PCIe bridge and MACs are not in our Verilog, and not counted."""

    kind: str
    core: float
    shell: float
    die: int

    @property
    def used(self) -> float:
        return self.core + self.shell

    def __str__(self) -> str:
        return f"{self.used:g} of a die's {self.die} {self.kind}"


def ram_budget(die: DieSpec, config: NicConfig) -> list[Budget]:
    """As if the whole shell lay on the core's die."""
    core, shell = _use(Design(config)), _use(designs.shell(config))
    return [
        Budget("BRAM36", core.bram36, shell.bram36, die.bram36),
        Budget("URAM", core.uram, shell.uram, die.uram),
    ]


def _use(design: Design) -> RamUse:
    return ram_use(read_rams(design.verilog().read_text()))
