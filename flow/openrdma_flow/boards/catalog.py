"""Boards, each a folder of constraints with a `board.toml`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from openrdma.abi import card

from ..inputs import InputError, KeyFault, Section, read_toml, validate

_HERE = Path(__file__).parent
# A wheel carries copies. A checkout has the one original of each.
_INSTALLED = (_HERE / "constraints").is_dir()
CONSTRAINTS = (_HERE if _INSTALLED else _HERE.parents[2]) / "constraints"
SCRIPTS = (_HERE if _INSTALLED else _HERE.parents[2] / "scripts") / "vivado"

_SPEC = "board.toml"
_Name = Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")]
_TclWord = Annotated[str, Field(pattern=r"^[\w.:/~-]+$")]
_Tied = dict[_Name, Literal[0, 1]]


class PortSpec(Section):
    cmac: _TclWord
    transceivers: _TclWord
    refclk_mhz: Annotated[float, Field(gt=0)]
    tied: _Tied = Field(default_factory=dict)


class DieSpec(Section):
    """The RAM of the die (SLR) that holds the core."""

    bram36: Annotated[int, Field(gt=0)]
    uram: Annotated[int, Field(gt=0)]


class BoardSpec(Section):
    title: str
    part: _TclWord
    die: DieSpec | None = None
    pcie: dict[_Name, _TclWord] = Field(default_factory=dict)
    """Settings of the XDMA, without `CONFIG.`."""
    tied: _Tied = Field(default_factory=dict)
    port: list[PortSpec] = Field(min_length=1, max_length=8)


@dataclass(frozen=True)
class Card:
    folder: Path
    spec: BoardSpec

    @property
    def name(self) -> str:
        return self.folder.name

    def constraints(self, ports: int) -> list[Path]:
        """In the order in which they are read."""
        pins = ["pins.xdc", *(f"qsfp{n}.xdc" for n in range(ports))]
        own = [self.folder / name for name in pins]
        return [*own, CONSTRAINTS / "timing.xdc", self.folder / "placement.xdc"]

    def tied(self, ports: int) -> dict[str, int]:
        groups = [self.spec.tied, *(port.tied for port in self.spec.port[:ports])]
        return {pin: level for group in groups for pin, level in group.items()}


def boards() -> dict[str, Path]:
    return {spec.parent.name: spec.parent for spec in sorted(CONSTRAINTS.glob(f"*/{_SPEC}"))}


def load_card(folder: Path) -> Card:
    folder, path, longest = folder.resolve(), folder / _SPEC, card.BOARD.bits // 8
    try:
        found = Card(folder, validate(BoardSpec, read_toml(path)))
    except KeyFault as fault:
        raise InputError(f"{path}: {fault}") from None
    if not found.name.isascii() or len(found.name) > longest:
        raise InputError(f"{folder}: a board's name is at most {longest} ASCII characters")
    for file in found.constraints(len(found.spec.port)):
        if not file.is_file():
            raise InputError(f"{file}: the board needs this file")
    return found
