"""Registers, counters, tables, records, tokens and causes: their offsets, bits and values."""

import enum
import importlib

from ..record import Topic

_MODULES = ("token", "registers", "tables", "records", "causes", "card")


def survey(release):
    from openrdma.abi import VERSION, tables

    facts, seen = {"VERSION": str(VERSION)}, set()
    for module in _MODULES:
        for name, value in vars(importlib.import_module(f"openrdma.abi.{module}")).items():
            is_imported = (name, id(value)) in seen
            if not name.startswith("_") and not is_imported:
                seen.add((name, id(value)))
                facts |= _describe(f"{module}.{name}", value)
    facts |= {f"table {table.name}": f"ID {tables.table_id(table)}" for table in tables.TABLES}
    return facts


def _describe(name, value):
    from openrdma.abi.layout import Layout
    from openrdma.abi.registers import Register

    if isinstance(value, Register):
        yield name, f"{value.name} at {value.offset:#05x}, {value.access}, reset {value.reset:#x}"
        yield f"{name}, its bits", f"from 0 to {value.bits - 1}"
    elif isinstance(value, Layout):
        yield name, f"{value.name} of {value.size} bytes"
        for field, (lowest, width) in value.spans.items():
            yield f"{name}.{field}", f"bits {lowest + width - 1}:{lowest}"
    elif isinstance(value, enum.EnumType):
        yield from ((f"{name}.{key}", str(one.value)) for key, one in value.__members__.items())
    elif isinstance(value, int):
        yield name, str(int(value))
    elif isinstance(value, dict):
        for key, register in value.items():
            if isinstance(register, Register):
                yield from _describe(f"{name}[{key}]", register)


TOPIC = Topic("abi", survey)
