"""The parts of the ABI that the C header and the register page list."""

from enum import IntEnum
from types import ModuleType

from . import card, causes, records, registers, tables, token
from .layout import Layout

_MODULES = (token, registers, tables, records, causes, card)


def layouts(*modules: ModuleType) -> list[Layout]:
    values = [value for module in modules or _MODULES for value in vars(module).values()]
    return [value for value in values if isinstance(value, Layout)]


def enums() -> list[type[IntEnum]]:
    values = [value for module in _MODULES for value in vars(module).values()]
    return [value for value in values if isinstance(value, type) and IntEnum in value.__bases__]


def constants() -> dict[str, int]:
    return {
        name: value
        for module in _MODULES
        for name, value in vars(module).items()
        if name.isupper() and name[0] != "_" and isinstance(value, int)
    }
