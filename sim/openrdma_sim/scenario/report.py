"""report.html: a run in pictures, as one page with no outside parts."""

from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import Any

_WIDTH, _HEIGHT, _MARGIN = 720, 200, 48
_MAX_FLOWS = 64
_COLUMNS = ("src", "dst", "bytes", "goodput_gbps", "packets", "lost", "resent", "duplicates")
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px system-ui, sans-serif; max-width: 820px; margin: 2em auto; padding: 0 1em }
td, th { padding: 2px 10px; text-align: right } th:first-child { text-align: left }
svg { width: 100% } text { fill: currentColor; font-size: 12px }
.data { fill: #2a78c8 } .fault { fill: #d9534f; opacity: .2 }
.line { fill: none; stroke: #2a78c8; stroke-width: 1.5 } .axis { fill: none; stroke: gray }
"""


def render(results: dict[str, Any]) -> str:
    title = escape(f"{results['scenario']} on {results['backend']}")
    verdict = escape("; ".join(results["errors"]) or "Every byte arrived, and every promise held.")
    body = [f"<h1>{title}</h1><p>{verdict}</p>"]
    if flows := results["flows"]:
        rows = [[n, *(flow[key] for key in _COLUMNS)] for n, flow in enumerate(flows[:_MAX_FLOWS])]
        paths = [sum(counts) for counts in zip(*(f["path_packets"] for f in flows), strict=True)]
        body += ["<h2>Flows</h2>", _table(["flow", *_COLUMNS], rows)]
        body += ["<h2>Payload into memory, Gb/s</h2><p>Faults are shaded.</p>", _rates(results)]
        body += ["<h2>Writes on each path</h2>", _bars(paths)]
        body += ["<h2>Counters</h2>", _counters(results["nodes"][:8])]
    head = f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
    return "\n".join([head, *body, ""])


def _table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = ["".join(f"<th>{name}</th>" for name in names)]
    lines += [f"<th>{name}</th>" + "".join(f"<td>{v}</td>" for v in row) for name, *row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _counters(nodes: list[dict[str, Any]]) -> str:
    rows = [[name, *(node["counters"][name] for node in nodes)] for name in nodes[0]["counters"]]
    return _table(["", *(f"node {n['node']}" for n in nodes)], [r for r in rows if any(r[1:])])


def _chart(shapes: list[str], top: float, left: str, right: str) -> str:
    box = f"{-_MARGIN} -10 {_WIDTH + _MARGIN + 10} {_HEIGHT + 32}"
    labels = [(-6, 4, "end", f"{top:.0f}"), (-6, _HEIGHT, "end", "0")]
    labels += [(0, _HEIGHT + 16, "start", left), (_WIDTH, _HEIGHT + 16, "end", right)]
    texts = [f'<text x="{x}" y="{y}" text-anchor="{at}">{t}</text>' for x, y, at, t in labels]
    axes = f'<path class="axis" d="M0 0V{_HEIGHT}H{_WIDTH}"/>'
    return f'<svg viewBox="{box}" role="img">{"".join([*shapes, axes, *texts])}</svg>'


def _box(kind: str, x: float, width: float, height: float, tip: str) -> str:
    place = f'x="{x:.1f}" y="{_HEIGHT - height:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" {place}><title>{tip}</title></rect>'


def _rates(results: dict[str, Any]) -> str:
    steps = [
        (start, end, (after - before) * 8 / (end - start) / 1000)
        for (start, before), (end, after) in pairwise(results["timeline"])
        if end > start
    ]
    span, top = results["timeline"][-1][0] or 1, max([1, *(rate for _, _, rate in steps)])
    scale, shapes = _WIDTH / span, []
    for fault in results["faults"]:
        start, end = min(fault["at_us"], span), min(fault.get("until_us", span), span)
        shapes.append(_box("fault", start * scale, (end - start) * scale, _HEIGHT, fault["kind"]))
    points = " ".join(
        f"{time * scale:.1f},{_HEIGHT * (1 - rate / top):.1f}"
        for start, end, rate in steps
        for time in (start, end)
    )
    return _chart(
        [*shapes, f'<polyline class="line" points="{points}"/>'], top, "0", f"{span:.0f} µs"
    )


def _bars(counts: list[int]) -> str:
    top, pitch = max([1, *counts]), _WIDTH / len(counts)
    bars = [
        _box("data", (n + 0.1) * pitch, 0.8 * pitch, _HEIGHT * count / top, f"path {n}: {count}")
        for n, count in enumerate(counts)
    ]
    return _chart(bars, top, "path 0", f"path {len(counts) - 1}")
