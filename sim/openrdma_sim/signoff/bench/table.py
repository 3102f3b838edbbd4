"""Rows as text, for the terminal and for the manual."""

from .rows import Row

_PARTS_SHOWN = 6
_BUSY = 0.05
"""A bus that is in use for less of the time explains nothing."""


def number(value: float | None) -> str:
    if value is None:
        return ""
    if value == round(value) or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:#.3g}"


def cells(row: Row) -> dict[str, str]:
    """By the title of the column."""
    return {
        "Row": row.name,
        "Measure": row.measure,
        "Result": f"{number(row.value)} {row.unit}".replace(" %", "%"),
        "Limit": number(row.limit),
        "Share": "" if row.share is None else f"{row.share:.1%}",
        "Must": number(row.must),
        "Goal": number(row.goal),
        "Verdict": row.verdict,
        "Source": row.source,
        "Made of": profile(row),
    }


def profile(row: Row) -> str:
    """The busy buses, each with its stalls, or else the largest parts of the value."""
    texts = [
        f"{name} {bus['busy']:.0%}"
        + (f" (+{bus['stalled']:.0%} stalled)" if bus["stalled"] >= _BUSY else "")
        for name, bus in row.buses.items()
        if bus["busy"] + bus["stalled"] >= _BUSY
    ]
    largest = sorted(row.parts, key=lambda name: -abs(row.parts[name]))[:_PARTS_SHOWN]
    texts += [f"{name} {number(part)}" for name, part in row.parts.items() if name in largest]
    return ", ".join(texts + ["..."] * (len(row.parts) > len(largest)))
