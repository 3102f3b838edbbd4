"""What `prepare` does to a class."""

import ast

from openrdma.abi import registers, tables, token
from openrdma.abi.layout import Layout

from .source import Source

_COPIED = {"Entry": "Layout('', '')", "ReorderWindow": "0", "Scoreboard": "0"}
"""Lock step keeps copies of these."""
_SHORT_LIVED = "@mypyc_attr(acyclic=True, free_list_len=1)"


def write_out_dataclass(source: Source, node: ast.ClassDef) -> None:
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


def declare_fields(source: Source, node: ast.ClassDef) -> None:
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


def allow_copies(source: Source, node: ast.ClassDef) -> None:
    """`copy` calls a compiled class's `__init__`, so it needs arguments, which may be any."""
    for method in node.body:
        if node.name in _COPIED and getattr(method, "name", "") == "__init__":
            arguments = _COPIED[node.name]
            source.add_after(method, f"def __getnewargs__(self) -> object: return ({arguments},)")


def type_events(source: Source, owner: ast.ClassDef) -> dict[str, str]:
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
