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
import re
from collections.abc import Iterator

from openrdma.abi import records, registers, tables, token
from openrdma.abi.layout import Layout

from .source import Source
from .structs import encoder, unpacker

_TWINS = {"Agenda": "Agenda", "deque": "Deque as deque", "replace": "replace"}
_IMPORT_TWIN = f"from {__package__}.twins import"
_COPIED = {"Entry": "Layout('', '')", "ReorderWindow": "0", "Scoreboard": "0"}
"""Lock step keeps copies of these."""
_SHORT_LIVED = "@mypyc_attr(acyclic=True, free_list_len=1)"
_HOISTED_METHODS = ("pack", "unpack_from", "encode")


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
        elif isinstance(node, ast.Assign | ast.AnnAssign) and (finals := _as_finals(node)):
            source.rewrite(node, finals)
        elif isinstance(node, ast.ClassDef):
            _write_out_dataclass(source, node)
            _declare_fields(source, node)
            _allow_copies(source, node)
            events |= _type_events(source, node)
    functions = _hoist_constants(source)
    _convert_natively(source)
    return source.text("\n".join([*events.values(), *functions.values()]))


def _import_twins(source: Source, node: ast.ImportFrom) -> None:
    twins = [f"{_IMPORT_TWIN} {_TWINS[it.name]}" for it in node.names if it.name in _TWINS]
    if twins:
        others = [it for it in node.names if it.name not in _TWINS]
        rest = [ast.unparse(ast.ImportFrom(node.module, others, node.level))] if others else []
        source.rewrite(node, "; ".join(rest + twins))


def _as_finals(node: ast.Assign | ast.AnnAssign) -> str:
    """Nothing, unless it sets constants."""
    match node:
        case ast.AnnAssign(ast.Name(name), kind, ast.expr() as value) if name.isupper():
            return f"{name}: _Final[{ast.unparse(kind)}] = {ast.unparse(value)}"
        case ast.Assign([ast.Name(name)], value) if name.isupper():
            return f"{name}: _Final = {ast.unparse(value)}"
        case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
            pairs = zip(names, values, strict=True)
            return "; ".join(_as_finals(ast.Assign([name], value)) for name, value in pairs)
    return ""


def _write_out_dataclass(source: Source, node: ast.ClassDef) -> None:
    """One that has slots and is compared by value must lead back to nothing that holds it.

    So the garbage collector can pass it over. A frozen one is left as it is.
    """
    decorator = ast.unparse(node.decorator_list[0]) if node.decorator_list else ""
    if not decorator.startswith("dataclass") or "frozen" in decorator:
        return
    declared = [it for it in node.body if isinstance(it, ast.AnnAssign)]
    arguments, values = ["self"], {}
    for field in declared:
        name, kind = ast.unparse(field.target), ast.unparse(field.annotation)
        if kind == "ClassVar":
            continue
        argument, values[name] = f"{name}: {kind}", name
        source.rewrite(field, f"    {argument}")
        match field.value:
            case ast.Call(ast.Name("field"), [], [ast.keyword("default_factory", factory)]):
                argument += " | None = None"
                values[name] = f"{ast.unparse(factory)}() if {name} is None else {name}"
            case ast.expr() as default:
                argument += f" = {ast.unparse(default)}"
        arguments.append(argument)
    body = "; ".join(f"self.{name} = {value}" for name, value in values.items())
    source.add_after(declared[-1], f"def __init__({', '.join(arguments)}) -> None: {body}")
    eq = "eq=False" not in decorator
    source.rewrite(node.decorator_list[0], _SHORT_LIVED if eq and "slots" in decorator else "")
    source.add_after(node, f"_as_dataclass({node.name}, {list(values)}, eq={eq})")


def _declare_fields(source: Source, node: ast.ClassDef) -> None:
    found = (it for module in (tables, token, registers) for it in vars(module).values())
    # The small tables have the most entries, so their fields share a cache line with the header.
    layouts = sorted((it for it in found if isinstance(it, Layout)), key=lambda it: len(it.spans))
    names = {
        "Entry": [name for layout in (tables.PAGE, *layouts) for name in layout.spans],
        "Settings": [register.name.lower() for register in registers.REGISTERS],
    }
    for name in names.get(node.name, ()):
        source.add_after(node.body[0], f"{name}: int")
    for statement in node.body:
        if isinstance(statement, ast.If):  # It tells the type checker that any name is a field.
            source.rewrite(statement, "")


def _allow_copies(source: Source, node: ast.ClassDef) -> None:
    """`copy` calls a compiled class's `__init__`, so it needs arguments, which may be any."""
    for method in node.body:
        if node.name in _COPIED and getattr(method, "name", "") == "__init__":
            arguments = _COPIED[node.name]
            source.add_after(method, f"def __getnewargs__(self) -> object: return ({arguments},)")


def _type_events(source: Source, owner: ast.ClassDef) -> dict[str, str]:
    """Returns the text of each class of event, by its name."""
    methods = {it.name: it for it in owner.body if isinstance(it, ast.FunctionDef)}
    events = {}
    for node in ast.walk(owner):
        match node:
            case ast.Call(
                ast.Attribute(_, "at") as at, [_, ast.Attribute(ast.Name("self"), name) as call, *_]
            ) if name in methods:
                kind = f"_{owner.name}_{name}"
                events[kind] = _event_class(kind, owner.name, methods[name])
                source.replace_end(at, len("at"), "add")
                source.replace(call, f"{kind}(self")
                source.replace_end(node, 1, "))")
    return events


def _event_class(name: str, owner: str, method: ast.FunctionDef) -> str:
    arguments = method.args.args[1:]
    return f"""
{_SHORT_LIVED}
class {name}(_Event):
    def __init__({", ".join([f"self, owner: {owner}", *map(ast.unparse, arguments)])}) -> None:
        self.owner = owner; {"; ".join(f"self._{it.arg} = {it.arg}" for it in arguments)}
    def run(self) -> None:
        self.owner.{method.name}({", ".join(f"self._{it.arg}" for it in arguments)})
"""


def _hoist_constants(source: Source) -> dict[str, str]:
    """Each is defined after the statement that brings in the first part of its name.

    Some methods become functions instead. Returns the text of each, by its name.
    """
    written: dict[str, str] = {}
    origins = {name: node for node in source.tree.body for name in _names_bound_by(node)}
    for owner in source.tree.body:
        functions = [it for it in ast.walk(owner) if isinstance(it, ast.FunctionDef)]
        for use in {it: 0 for own in functions for node in own.body for it in _constants(node)}:
            root, *rest = ast.unparse(use).split(".")
            if root in ("self", "cls") and isinstance(owner, ast.ClassDef) and rest[0].isupper():
                root = owner.name
            if root in origins and (rest or isinstance(origins[root], ast.ImportFrom)):
                name = "_".join(["_c", root, *rest])
                source.replace(use, name)
                text = ".".join([root, *rest])
                if function := _written_out(name, text, origins[root]):
                    written[name] = function
                else:
                    source.add_after(origins[root], f"{name}: _Final = {text}")
    return written


def _written_out(name: str, method: str, origin: ast.stmt) -> str | None:
    struct = re.search(r"Struct\('(.*?)'\)", ast.unparse(origin))
    if struct and method.endswith(".unpack_from"):
        return unpacker(name, struct[1])
    record = (vars(records) | vars(token)).get(method.removesuffix(".encode"))
    if isinstance(record, Layout) and method.endswith(".encode"):
        return encoder(name, record, method)
    return None


def _names_bound_by(node: ast.stmt) -> list[str]:
    match node:
        case ast.ImportFrom(names=names):
            return [it.asname or it.name for it in names]
        case ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            return [name]
    return []


def _constants(node: ast.AST, is_called: bool = False) -> Iterator[ast.expr]:
    """The longest dotted names that have a part in capitals."""
    if isinstance(node, ast.Name | ast.Attribute):
        parts = ast.unparse(node).split(".")
        is_constant = all(map(str.isidentifier, parts)) and any(map(str.isupper, parts))
        if is_constant and (not is_called or parts[-1] in _HOISTED_METHODS):
            yield node
            return
    for child in ast.iter_child_nodes(node):
        yield from _constants(child, isinstance(node, ast.Call) and child is node.func)


def _convert_natively(source: Source) -> None:
    for node in ast.walk(source.tree):
        match node:
            case ast.Attribute(ast.Name("int"), "from_bytes"):
                source.replace(node, "_from_bytes")
            case ast.Call(ast.Attribute(_, "to_bytes"), [_], []):
                source.replace_end(node, 1, ', "big")')
