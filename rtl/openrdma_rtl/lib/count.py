"""Counts the ones of a wide mask, over three stages of a pipeline."""

from amaranth import C, Cat, Module, Value
from amaranth.lib import data

from .bits import Expr, named

_LUT_INPUTS = 6
_BITS = _LUT_INPUTS.bit_length()


def count_sixes(m: Module, name: str, mask: Value) -> Expr:
    """The ones in each 6 bits. A truth table makes that a LUT deep, where adders would be three."""
    mask = named(m, f"{name}_mask", mask)
    tables = [
        C(sum((n.bit_count() >> bit & 1) << n for n in range(1 << _LUT_INPUTS)), 1 << _LUT_INPUTS)
        for bit in range(_BITS)
    ]
    groups = [mask[at : at + _LUT_INPUTS] for at in range(0, len(mask), _LUT_INPUTS)]
    counts = Cat(table.bit_select(group, 1) for group in groups for table in tables)
    return data.ArrayLayout(_BITS, len(groups))(counts)


def add_fours(counts: Expr) -> Expr:
    """The sum of each four counts. Two levels of adders are all that fit in a stage."""
    bits = len(counts[0]) + 2
    groups = [range(at, min(at + 4, len(counts))) for at in range(0, len(counts), 4)]
    sums = [
        sum(counts[n] for n in group[:2]) + sum(counts[n] for n in group[2:]) for group in groups
    ]
    return data.ArrayLayout(bits, len(sums))(Cat(Cat(total, C(0, bits))[:bits] for total in sums))
