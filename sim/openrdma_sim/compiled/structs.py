"""Writes out `Struct.unpack_from` and `Layout.encode`, so that fields stay machine words."""

import re
from struct import calcsize

from openrdma.abi.layout import Layout

_PIECE_BYTES = 7


def unpacker(name: str, layout: str) -> str:
    """The text of a function `name(data, at)`, for a format that begins with < or >."""
    fields, offset = [], 0
    for count, code in re.findall(r"(\d*)(\D)", layout[1:]):
        size = calcsize(layout[0] + count + code)
        if code != "x":
            assert code == "s" or not count, f"write each field of {layout} by itself"
            fields.append(_field(code, range(offset, offset + size), layout[0] == ">"))
        offset += size
    return f"""
def {name}(data: bytes, at: int) -> tuple[{", ".join(kind for kind, _ in fields)}]:
    if not 0 <= at <= len(data) - {offset}:
        raise _struct.error("{layout} needs {offset} bytes")
    return {", ".join(value for _, value in fields)},
"""


def _field(code: str, places: range, is_big: bool) -> tuple[str, str]:
    """Its type and its value."""
    if code == "s":
        return "bytes", f"data[at + {places.start} : at + {places.stop}]"
    if code == "?":
        return "bool", f"data[at + {places.start}] != 0"
    lowest_first = reversed(places) if is_big else places
    value = " | ".join(f"data[at + {place}] << {8 * n}" for n, place in enumerate(lowest_first))
    sign = 1 << 8 * len(places) - 1
    return "int", f"(({value}) ^ {sign}) - {sign}" if code.islower() else value


def encoder(name: str, layout: Layout, original: str) -> str:
    """The text of a function that takes each field. It leaves a misfit for `original` to name."""
    spans, pieces = layout.spans, []
    for first in range(0, layout.size, _PIECE_BYTES):
        size = min(_PIECE_BYTES, layout.size - first)
        low, high = 8 * first, 8 * (first + size)
        parts = [
            f"({field} & {(1 << high - at) - 1}) >> {max(0, low - at)} << {max(0, at - low)}"
            if at + bits > high
            else f"{field} >> {max(0, low - at)} << {max(0, at - low)}"
            for field, (at, bits) in spans.items()
            if at < high and low < at + bits
        ]
        pieces.append(f"({' | '.join(parts) or 0}).to_bytes({size}, 'little')")
    return f"""
def {name}(*, {", ".join(f"{field}: int = 0" for field in spans)}) -> bytes:
    if {" or ".join(f"{field} >> {bits}" for field, (_, bits) in spans.items())}:
        return {original}({", ".join(f"{field}={field}" for field in spans)})
    return b"".join([{", ".join(pieces)}])
"""
