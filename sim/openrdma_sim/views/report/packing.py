"""Packs a trace small enough to go inside the page. `page/data.js` unpacks it."""

import base64
import sys
import zlib
from array import array
from itertools import chain
from operator import sub
from typing import Any

from .trace import Kind, Table, Trace

_FACTS = ("setup_ps", "cycle_ps", "ports", "paths", "link_gbps", "full_at")
_TABLES = ("writes", "flags", "windows", "health")
_RISING = ("time", "packet")
_TYPES = {"b": "Int8", "h": "Int16", "i": "Int32", "d": "Float64"}


def pack(trace: Trace) -> dict[str, Any]:
    """The flows' tables go end to end, and `rows` says how many each flow has."""
    return {name: getattr(trace, name) for name in _FACTS} | {
        "flows": [{"first_psn": flow.first_psn} for flow in trace.flows],
        "kinds": {kind.name: kind.value for kind in Kind},
        "tables": {name: _table([getattr(f, name) for f in trace.flows]) for name in _TABLES},
    }


def _table(parts: list[Table]) -> dict[str, Any]:
    columns = {}
    for name in parts[0].names if parts else ():
        values = array("q")
        for part in parts:
            values += part[name]
        columns[name] = pack_column(values, name in _RISING)
    return {"rows": [len(part) for part in parts], "columns": columns}


def pack_column(values: "array[int]", as_steps: bool = False) -> dict[str, Any]:
    """In the narrowest type that holds it, as differences if those are smaller, deflated."""
    if as_steps:
        values = array("q", map(sub, values, chain([0], values)))
    bits = max(max(values, default=0), ~min(values, default=0)).bit_length()
    code = next((code for code in "bhi" if bits < 8 * array(code).itemsize), "d")
    narrow = array(code, values)
    if sys.byteorder == "big":
        narrow.byteswap()
    data = base64.b64encode(zlib.compress(narrow, 3)).decode()
    return {"type": _TYPES[code], "steps": as_steps, "data": data}
