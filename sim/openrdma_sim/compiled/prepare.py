"""Spells out for mypyc what the source leaves to convention, so that it need not look it up.

LIMIT = 8                     LIMIT: Final = 8, which becomes a C constant
Cause.NONE, cls.WIRE.pack     read once, as the module loads
@dataclass                    a plain class, since a generated `__init__` would be interpreted
class Entry(Fields)           declares the ABI's fields, so that each has its place in the object
agenda.at(t, self._land, x)   a class of event with typed fields, which calls the method directly
WIRE.unpack_from, X.encode    a function that takes each field in turn
Agenda, deque, from_bytes     their twins
"""

import ast

from .classes import allow_copies, declare_fields, type_events, write_out_dataclass
from .constants import as_finals, hoist_constants
from .source import Source

_TWINS = {"Agenda": "Agenda", "deque": "Deque as deque", "replace": "replace"}
_IMPORT_TWIN = f"from {__package__}.twins import"


def prepare(text: str) -> str:
    source = Source(text)
    docstring, *statements = source.tree.body
    source.add_after(docstring, "from typing import Final as _Final")
    source.add_after(docstring, "import struct as _struct")
    source.add_after(docstring, "from mypy_extensions import mypyc_attr")
    for name in "Event", "as_dataclass", "from_bytes":
        source.add_after(docstring, f"{_IMPORT_TWIN} {name} as _{name}")
    events: dict[str, str] = {}
    for node in statements:
        if isinstance(node, ast.ImportFrom):
            _import_twins(source, node)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and (finals := as_finals(node)):
            source.rewrite(node, finals)
        elif isinstance(node, ast.ClassDef):
            write_out_dataclass(source, node)
            declare_fields(source, node)
            allow_copies(source, node)
            events |= type_events(source, node)
    functions = hoist_constants(source)
    _convert_natively(source)
    return source.text("\n".join([*events.values(), *functions.values()]))


def _import_twins(source: Source, node: ast.ImportFrom) -> None:
    twins = [f"{_IMPORT_TWIN} {_TWINS[it.name]}" for it in node.names if it.name in _TWINS]
    if twins:
        others = [it for it in node.names if it.name not in _TWINS]
        rest = [ast.unparse(ast.ImportFrom(node.module, others, node.level))] if others else []
        source.rewrite(node, "; ".join(rest + twins))


def _convert_natively(source: Source) -> None:
    for node in ast.walk(source.tree):
        match node:
            case ast.Attribute(ast.Name("int"), "from_bytes"):
                source.replace(node, "_from_bytes")
            case ast.Call(ast.Attribute(_, "to_bytes"), [_], []):
                source.replace_end(node, 1, ', "big")')
