"""Every module path."""

import importlib
import tomllib
from pathlib import Path

from ..record import Topic


def survey(release):
    """Of the checkout that is the current folder."""
    project = tomllib.loads(Path("pyproject.toml").read_text())
    facts = {}
    for package in map(Path, project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]):
        for file in package.rglob("*.py"):
            path = ".".join(file.relative_to(package.parent).with_suffix("").parts)
            facts[path.removesuffix(".__init__")] = "imports"
    return dict(sorted(facts.items()))


def look_up(path):
    try:
        importlib.import_module(path)
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{path}.".startswith(
            f"{error.name}."
        )
        return None if is_absent else f"fails with {error!r}"
    return "imports"


TOPIC = Topic("modules", survey, look_up)
