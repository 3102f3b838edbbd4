"""What `prepare` does to constants, and to the methods of those that are layouts."""

import ast
import re
from collections.abc import Iterator

from openrdma.abi import records, token
from openrdma.abi.layout import Layout

from .source import Source
from .structs import encoder, unpacker

_HOISTED_METHODS = ("pack", "unpack_from", "encode")


def as_finals(node: ast.Assign | ast.AnnAssign) -> str:
    """Nothing, unless it sets constants."""
    match node:
        case ast.AnnAssign(ast.Name(name), kind, ast.expr() as value) if name.isupper():
            return f"{name}: _Final[{ast.unparse(kind)}] = {ast.unparse(value)}"
        case ast.Assign([ast.Name(name)], value) if name.isupper():
            return f"{name}: _Final = {ast.unparse(value)}"
        case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
            pairs = zip(names, values, strict=True)
            return "; ".join(as_finals(ast.Assign([name], value)) for name, value in pairs)
    return ""


def hoist_constants(source: Source) -> dict[str, str]:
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
