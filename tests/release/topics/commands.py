"""The commands, with their arguments and flags, and the choices and default of each."""

import enum
import json
import typing
from pathlib import Path

import typer

from ..record import Topic, allows_as_much, requires


def survey(release):
    from openrdma_sim.cli import app

    return dict(sorted(_walk("openrdma", typer.main.get_command(app))))


def _walk(path, command, parent=None):
    context = typer.Context(command, parent, **command.context_settings)
    yield from ((f"{path} {flag}", "help") for flag in sorted(context.help_option_names))
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    required = []
    for parameter in command.params:
        if parameter in arguments:
            names = [f"ARG{arguments.index(parameter) + 1}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        for name in names:
            yield from _describe(f"{path} {name}", parameter, hints[parameter.name])
        required += names[:1] * parameter.required
    yield path, requires(required)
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
    if not parameter.required and default is not None:
        yield f"{subject}, its default", json.dumps(default, default=str)


def _leaves(hint):
    """The types in `list[Kind] | None`."""
    return [leaf for part in typing.get_args(hint) for leaf in _leaves(part)] or [hint]


def keeps(released, now):
    return allows_as_much(released, now) or (released, now) == ("value", "values")


TOPIC = Topic("commands", survey, keeps=keeps)
