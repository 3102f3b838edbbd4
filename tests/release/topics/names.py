"""The functions, classes and arguments that the packages export, or the docs or examples name.

An exported class is kept with all its public methods and declared fields. Of any other class, and
of a module that the docs name, only the members that they also name are kept.
"""

import ast
import enum
import functools
import importlib
import inspect
import pkgutil
import typing
from pathlib import Path

from ..record import Topic
from . import manual, modules, signatures

_ABSENT = object()


def survey(release):
    words, exported = manual.words(), _exported(release)
    spelled = {name for name in manual.dotted_names() if _resolve(name) is not _ABSENT}
    for name in [name for name in spelled if inspect.ismodule(_resolve(name))]:
        spelled.remove(name)
        spelled |= {f"{name}.{member}" for member in _defined_in(_resolve(name)) & words}
    whole = [*sorted(exported), *manual.IN_PROSE]
    names, classes = set(), set()
    for name in [*whole, *sorted(spelled)]:
        found = _resolve(name)
        names.add(name)
        # A class that has several paths gives its members under the first.
        if not inspect.isclass(found) or found in classes:
            continue
        classes.add(found)
        declared, assigned = _members(found)
        members = (declared | assigned) & words
        if name in whole or _is_protocol(found):
            members |= declared
        if name not in manual.NEVER_MADE and _has_own_constructor(found):
            members.add("__init__")
        names |= {f"{name}.{member}" for member in members}
    for name, members in manual.HANDED_OUT.items():
        names |= {f"{name}.{member}" for member in members.split()}
    facts = {name: look_up(name) for name in sorted(names)}
    absent = [name for name, fact in facts.items() if fact is None]
    assert not absent, f"manual.py lists what this release lacks: {absent}"
    return facts


def look_up(name):
    path, _, last = name.rpartition(".")
    owner = _resolve(path)
    if inspect.isclass(owner):
        return _describe_member(owner, last)
    found = getattr(owner, last, _ABSENT)
    if found is _ABSENT:
        return None
    if inspect.isclass(found):
        bases = [base.__name__ for base in found.__mro__[1:-1]]
        return " ".join(["class", *(bases if issubclass(found, BaseException) else [])])
    return _describe_function(found) if inspect.isroutine(found) else "value"


def keeps(released, now):
    if released.startswith("class"):  # an `except` of any base still catches it
        return set(released.split()) <= set(now.split())
    (kind, _, old), (kind_now, _, new) = released.partition("("), now.partition("(")
    if old and new and kind == kind_now and old != new:
        return signatures.takes_every_call(f"({old}", f"({new}")
    return released == now


def _exported(release):
    found = {"openrdma_sim.cli.app"}
    for path in modules.survey(release):
        module = importlib.import_module(path)
        own = _defined_in(module) if hasattr(module, "__path__") else ()
        found |= {f"{path}.{name}" for name in getattr(module, "__all__", own)}
    return found


def _defined_in(module):
    """Its public functions and classes."""
    return {
        name
        for name, found in vars(module).items()
        if not name.startswith("_")
        and (inspect.isclass(found) or inspect.isroutine(found))
        and found.__module__ == module.__name__
    }


@functools.cache
def _assignments(file):
    """For each class in a source file, the attributes that its methods set on `self`."""
    return {
        definition.name: {
            node.attr
            for node in ast.walk(definition)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and getattr(node.value, "id", None) == "self"
        }
        for definition in ast.parse(Path(file).read_text()).body
        if isinstance(definition, ast.ClassDef)
    }


def _members(cls):
    """The public names that the class declares, and those that only its methods set."""
    declared, assigned = set(), set()
    for base in cls.__mro__:
        if base.__module__.startswith("openrdma"):
            declared |= {*vars(base), *inspect.get_annotations(base)}
            assigned |= _assignments(inspect.getfile(base)).get(base.__name__, set())
    if issubclass(cls, enum.Enum):
        declared |= set(cls.__members__)
    declared = {name for name in declared if not name.startswith("_") or name == "__enter__"}
    return declared - {"model_config"}, {name for name in assigned if not name.startswith("_")}


def _is_protocol(cls):
    return typing.Protocol in cls.__bases__


def _has_own_constructor(cls):
    ours = (base for base in cls.__mro__ if base.__module__.startswith("openrdma"))
    has_one = any({"__init__", "__new__", "__signature__"} & set(vars(base)) for base in ours)
    return has_one and not issubclass(cls, enum.Enum) and not _is_protocol(cls)


def _describe_member(cls, name):
    if name == "__init__":
        return f"def {signatures.describe(cls)}" if _has_own_constructor(cls) else "def ()"
    if issubclass(cls, enum.Enum) and name in cls.__members__:
        return f"equals {cls[name].value!r}"
    found = inspect.getattr_static(cls, name, _ABSENT)
    if isinstance(found, classmethod | staticmethod):
        return f"static {_describe_function(getattr(cls, name))}"
    if inspect.isfunction(found):
        return _describe_function(found, bound=True)
    is_there = found is not _ABSENT or any(name in names for names in _members(cls))
    return "attribute" if is_there else None


def _describe_function(function, *, bound=False):
    kind = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{kind} {signatures.describe(function, bound=bound)}"


def _resolve(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return _ABSENT


TOPIC = Topic("names", survey, look_up, keeps)
