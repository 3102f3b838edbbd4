"""Keeps the figures in a Markdown page current."""

from .rows import Row
from .table import cells


def _split(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def update(page: str, rows: list[Row]) -> str:
    """Fills each table line that starts with a row's name. Its table's titles choose the cells."""
    known = {f"`{row.name}`": cells(row) for row in rows}
    lines, titles = page.splitlines(), [""]
    for n, line in enumerate(lines):
        if not line.startswith("|"):
            continue
        name, *rest = _split(line)
        if not lines[n - 1].startswith("|"):
            titles = rest
        elif name in known:
            filled = (known[name].get(title, old) for title, old in zip(titles, rest, strict=True))
            lines[n] = f"| {' | '.join((name, *filled))} |"
    return "\n".join(lines) + "\n"
