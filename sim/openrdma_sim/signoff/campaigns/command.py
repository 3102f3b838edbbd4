"""The command line of `scripts/signoff`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from openrdma_flow.inputs import InputError
from openrdma_flow.toolchain import ToolError

from .runner import Part, Runner, State

_FOUND_FAULT, _BAD_INPUT = 1, 2


def application(parts: Sequence[Part], root: Path) -> typer.Typer:
    app, runner = typer.Typer(add_completion=False), Runner(root, typer.echo)

    @app.command()
    def signoff(
        names: Annotated[
            list[str] | None, typer.Argument(metavar="[PART]...", help="The default is all.")
        ] = None,
        show_list: Annotated[
            bool, typer.Option("--list", help="Show each part's state, and run nothing.")
        ] = False,
        force: Annotated[
            bool, typer.Option("--force", help="Start afresh, even if a part has passed.")
        ] = False,
    ) -> None:
        """Run the long checks that have not passed with today's files and tools.

        Stop it at any time: the same command goes on from there.
        """
        try:
            chosen = _choose(parts, names or [])
            # Asking for each state first finds a missing input or tool before hours are spent.
            states = [runner.state(part) for part in chosen]
            if not show_list:
                states = [runner.run(part, force) for part in chosen]
        except (InputError, ToolError, OSError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(_BAD_INPUT) from None
        width = max(len(part.name) for part in chosen)
        for part, state in zip(chosen, states, strict=True):
            typer.echo(f"{part.name:{width}}  {state:8}  {part.summary}")
        if not show_list and set(states) != {State.PASSED}:
            raise typer.Exit(_FOUND_FAULT)

    return app


def _choose(parts: Sequence[Part], names: list[str]) -> list[Part]:
    known = {part.name: part for part in parts}
    for name in names:
        if name not in known:
            raise InputError(f"no part is called {name!r}; the parts are {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names or known)]
