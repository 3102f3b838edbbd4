"""The commands, with their arguments and flags, and the choices and default of each."""

import enum
import json
import typing
from pathlib import Path

import typer

from ..record import Topic


def survey():
    from openrdma_sim.cli import app

    return dict(_walk("openrdma", typer.main.get_command(app)))


def _walk(path, command, parent=None):
    yield path, "command"
    context = typer.Context(command, parent, **command.context_settings)
    for flag in context.help_option_names:
        yield f"{path} {flag}", "help"
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield from _describe(f"{path} {name}", parameter, hints[parameter.name])
    required = sum(parameter.required for parameter in command.params)
    yield f"{path}, what it requires", f"{required} of its arguments and flags"
    if hasattr(command, "list_commands"):
        for name in command.list_commands(context):
            yield from _walk(f"{path} {name}", command.get_command(context, name), context)


def _describe(subject, parameter, hint):
    kinds = _leaves(hint)
    repeats = parameter.multiple or parameter.nargs == -1
    yield subject, "switch" if bool in kinds else "values" if repeats else "value"
    for choices in kinds:
        if isinstance(choices, enum.EnumType):
            yield from ((f"{subject} {choice.value}", "choice") for choice in choices)
    default = parameter.default
    if isinstance(default, Path) and default.is_absolute():
        default = default.name  # a file of the installed package
    if not parameter.required and default is not None and default is not False:
        yield f"{subject}, its default", json.dumps(default, default=str)


def _leaves(hint):
    """The types in `list[Kind] | None`."""
    return [leaf for part in typing.get_args(hint) for leaf in _leaves(part)] or [hint]


def keeps(released, now):
    if released.endswith("of its arguments and flags"):
        return int(now.split()[0]) <= int(released.split()[0])
    return released == now or (released, now) == ("value", "values")


TOPIC = Topic("commands", survey, keeps=keeps)
