"""Draws a timing diagram as SVG: a line for each stream, high in the cycles in which it moves."""

from dataclasses import dataclass, field
from html import escape
from itertools import pairwise

_WIDTH, _LEFT, _RIGHT, _TOP, _PULSE = 920, 190, 110, 44, 13
_CHARACTER = 6.7
_GAP_WIDTH, _GAP_MARGIN = 96, 3
_INK, _FAINT, _FILL, _STRESS = "#24292f", "#d8dee4", "#b6d8f5", "#cf222e"


@dataclass
class Row:
    name: str
    beats: dict[int, str] = field(default_factory=dict)
    """What to write beside each cycle that has a beat, if anything."""
    stressed: set[int] = field(default_factory=set)
    """Cycles to draw in red, with their texts above them."""


class _Axis:
    """Cycles to pixels. An idle stretch of `longest_idle` or more is cut out."""

    def __init__(self, cycles: list[int], longest_idle: int) -> None:
        idle = [(a + 1, b) for a, b in pairwise(cycles) if b - a > longest_idle]
        self.gaps = [(start + _GAP_MARGIN, end - _GAP_MARGIN) for start, end in idle]
        self.first, self.last = cycles[0], cycles[-1] + 1
        drawn = self.last - self.first - sum(end - start for start, end in self.gaps)
        self.scale = (_WIDTH - _LEFT - _RIGHT - _GAP_WIDTH * len(self.gaps)) / drawn

    def x(self, cycle: int) -> float:
        passed = [end - start for start, end in self.gaps if end <= cycle]
        drawn = cycle - self.first - sum(passed)
        return round(_LEFT + drawn * self.scale + _GAP_WIDTH * len(passed), 1)

    def shows(self, cycle: int) -> bool:
        return not any(start < cycle < end for start, end in self.gaps)


def draw(title: str, rows: list[Row], tick: int, longest_idle: int = 1 << 30) -> str:
    """Cycles count from the first beat, with a line every `tick`."""
    axis = _Axis(sorted({cycle for row in rows for cycle in row.beats}), longest_idle)
    pitch = 32 if any(row.stressed for row in rows) else 23
    height = _TOP + pitch * len(rows) + 8
    parts = [f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>', _text(8, 17, title)]
    parts.append(_text(_LEFT - 14, _TOP - 6, "cycle", "end"))
    for cycle in filter(axis.shows, range(axis.first, axis.last, tick)):
        x = axis.x(cycle)
        parts.append(f'<path d="M{x} {_TOP - 2}V{height - 6}" stroke="{_FAINT}"/>')
        parts.append(_text(x, _TOP - 6, str(cycle - axis.first), "middle"))
    for start, end in axis.gaps:
        x, box = axis.x(start), f'width="{_GAP_WIDTH}" height="{height - _TOP - 4}"'
        parts.append(f'<rect x="{x}" y="{_TOP - 2}" {box} fill="#f0f2f4"/>')
        parts.append(_text(x + _GAP_WIDTH / 2, _TOP + 10, f"{end - start} cycles", "middle"))
    for n, row in enumerate(rows):
        parts += _row(row, axis, _TOP + pitch * (n + 1) - 4)
    size = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" height="{height}"'
    font = f'font-family="DejaVu Sans Mono, Menlo, monospace" font-size="11" fill="{_INK}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"]
    )


def _row(row: Row, axis: _Axis, y: int) -> list[str]:
    parts = [_text(_LEFT - 14, y - 2, row.name, "end")]
    parts.append(f'<path d="M{_LEFT - 8} {y}H{_WIDTH - 8}" stroke="{_INK}" stroke-width=".6"/>')
    starts = sorted(cycle for cycle in row.beats if cycle - 1 not in row.beats)
    ends = sorted(cycle + 1 for cycle in row.beats if cycle + 1 not in row.beats)
    for start, end in zip(starts, ends, strict=True):
        stressed = start in row.stressed
        fill, stroke = (_STRESS, _STRESS) if stressed else (_FILL, "#57606a")
        shape = f"M{axis.x(start)} {y}v-{_PULSE}H{axis.x(end)}V{y}"
        width = 3 if stressed else 0.7
        parts.append(f'<path d="{shape}" fill="{fill}" stroke="{stroke}" stroke-width="{width}"/>')
    # Beats too close for a text between them share one, after the last of them.
    told = sorted(cycle for cycle, text in row.beats.items() if text)
    texts: dict[str, None] = {}
    for cycle, following in zip(told, [*told[1:], None], strict=False):
        texts[row.beats[cycle]] = None
        text, x = ", ".join(texts), axis.x(cycle + 1) + 5
        if following is None or axis.x(following) > x + _CHARACTER * len(text):
            place = (x - 6, y - _PULSE - 3) if row.stressed else (x, y - 3)
            parts.append(_text(*place, text, color=_STRESS if row.stressed else _INK))
            texts = {}
    return parts


def _text(x: float, y: float, text: str, anchor: str = "start", color: str = _INK) -> str:
    place = f'x="{round(x, 1)}" y="{y}"' + f' text-anchor="{anchor}"' * (anchor != "start")
    return f"<text {place}" + f' fill="{color}"' * (color != _INK) + f">{escape(text)}</text>"
