"""Shows a slow step on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)

RunProgress = Callable[[str, int, int], object]
"""Takes what is going on, the bytes in memory so far and their total, or 0 if that is not known."""


@contextmanager
def step(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`. Until that is called, the bar only shows life."""
    started = time.monotonic()
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
    console.print(f"{title}: {time.monotonic() - started:.0f} s", style="dim")
