"""The `openrdma` command."""

import os
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperGroup

from openrdma_flow.garbage import collect_seldom
from openrdma_flow.shortage import is_out_of_memory

from . import failures

_COMMANDS = {
    "sim": "sim:sim",
    "sweep": "sweep:sweep",
    "waves": "waves:waves",
    "follow": "follow:follow",
    "generate": "generate:generate",
    "synth": "synth:synth",
    "route": "route:route",
    "bench": "bench:bench",
    "replay": "replay:replay",
    "peer": "peer:peer",
    "decode": "decode:decode",
    "dissector": "dissector:dissector",
    "card": "card:card",
    "verify": "verify:app",
}
"""Each command's module, and its function or group there."""

_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}


class _Commands(Mapping[str, Any]):
    """Imports a command only when it is used, so that `card` loads no hardware tool."""

    def __getitem__(self, name: str) -> Any:
        found = resolve_name(f"{__name__}.{_COMMANDS[name]}")
        holder = typer.Typer(**_SETTINGS)
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=name)
        else:
            holder.command(name)(found)
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Group(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = ChainMap(self.commands, _Commands())  # type: ignore[arg-type]

    def main(self, *arguments: Any, **options: Any) -> Any:
        """The machine can also run short while a command is loaded, or prints its results."""
        try:
            try:
                return super().main(*arguments, **options)
            finally:
                if sys.stdout:
                    sys.stdout.flush()
        except Exception as error:
            if not (isinstance(error, OSError) or is_out_of_memory(error)):
                raise
            # Standard error may be on the full disk too.
            with suppress(OSError):
                print(failures.describe(error), file=sys.stderr, flush=True)
        sys.exit(failures.BAD_INPUT)


app = typer.Typer(cls=_Group, no_args_is_help=True, **_SETTINGS)


@app.callback()
def _openrdma() -> None:
    """Simulate and generate a GPU-native, multi-path RDMA NIC."""


def main() -> None:
    # `openrdma_sim` reads it as it loads, here and in the workers of a sweep.
    os.environ.setdefault("OPENRDMA_COMPILED", "1")
    collect_seldom()
    failures.name_standard_streams()
    app(prog_name="openrdma")
