"""The control port: which accesses are legal, and what each write asks for."""

from dataclasses import dataclass

from openrdma.abi import VERSION
from openrdma.abi import registers as abi
from openrdma.abi.config import NicConfig
from openrdma.abi.layout import Layout
from openrdma.abi.registers import Register
from openrdma.abi.tables import TABLES, table_sizes

from .counters import Counters
from .fields import Fields
from .serial import MASK_32

_WORDS = {
    register.offset + 4 * word: (register, 32 * word)
    for register in abi.REGISTERS
    for word in range(register.words)
}
_COUNTER_NAMES = {register: name for name, register in abi.COUNTERS.items()}


class BadAccess(Exception):
    """The control port answers with an error."""


class Settings(Fields):
    """Each register's value under its name in lower case, as after reset unless given."""

    def __init__(self, **values: int) -> None:
        resets = {register.name.lower(): register.reset for register in abi.REGISTERS}
        if unknown := values.keys() - resets.keys():
            raise ValueError(f"no register is called {', '.join(sorted(unknown))}")
        self.update(resets | values)


@dataclass(frozen=True)
class TableWrite:
    table: Layout
    indices: range
    word: int


@dataclass(frozen=True)
class Command:
    word: int


class RegisterFile:
    """TIME, FENCE and PORT_UP depend on time: their owner sets them before each read."""

    def __init__(self, config: NicConfig) -> None:
        capacities = {name: int(getattr(config, name)) for name in abi.CAPACITIES}
        read_only = {"id": abi.IDENTITY, "abi_version": VERSION, "ready": 1, "port_up": 0}
        self.settings = Settings(**read_only, **capacities)
        self._read_only = {*read_only, *capacities}
        self.counters = Counters()
        self._sizes = table_sizes(config)

    @staticmethod
    def find(offset: int) -> tuple[Register, int]:
        """The register at an offset, and the lowest of its bits that this word holds."""
        if offset not in _WORDS:
            raise BadAccess(f"no register at {offset:#x}")
        return _WORDS[offset]

    def read(self, offset: int) -> int:
        register, shift = self.find(offset)
        if register in _COUNTER_NAMES:
            return self.counters[_COUNTER_NAMES[register]] & MASK_32
        if register.access == "wo":
            return 0
        name = register.name.lower()
        if register.access == "ro" and name not in self._read_only:
            raise NotImplementedError(f"the model has no value for the register {register.name}")
        return getattr(self.settings, name) >> shift & MASK_32

    def write(self, offset: int, value: int) -> TableWrite | Command | Register:
        register, shift = self.find(offset)
        if register.access == "ro":
            raise BadAccess(f"{register.name} is read-only")
        name = register.name.lower()
        word = getattr(self.settings, name) & ~(MASK_32 << shift) | (value & MASK_32) << shift
        setattr(self.settings, name, word & (1 << register.bits) - 1)
        if register is abi.TABLE_WRITE:
            return self._table_write(**abi.TABLE_SELECT.unpack(value))
        if register is abi.COMMAND and shift + 32 == register.bits:
            return Command(self.settings.command)
        return register

    def _table_write(self, table: int, index: int) -> TableWrite:
        word, indices = self.settings.table_data, range(index, index + self.settings.table_more + 1)
        self.settings.table_data = self.settings.table_more = 0
        if not 1 <= table <= len(TABLES):
            raise BadAccess(f"no table has the ID {table}")
        layout = TABLES[table - 1]
        if indices.stop > self._sizes[layout]:
            raise BadAccess(f"the {layout.name} table has no entry {indices[-1]}")
        return TableWrite(layout, indices, word)
