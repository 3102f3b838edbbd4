"""Packet sequence numbers, which wrap."""

from typing import Any

from amaranth import Const, Shape, ShapeCastable, Value, ValueCastable, unsigned

from .bits import Expr, minus

PSN_BITS = 24


class _PsnShape(ShapeCastable):
    def as_shape(self) -> Shape:
        return unsigned(PSN_BITS)

    def __call__(self, value: Expr) -> "PsnValue":
        return PsnValue(value)

    def const(self, init: int | None) -> "PsnValue":
        return PsnValue(Const(init or 0, PSN_BITS))

    def from_bits(self, raw: int) -> int:
        return raw


Psn: Any = _PsnShape()
"""The shape of a PSN field. `Psn(value)` takes a value's low 24 bits as a PSN."""


class PsnValue(ValueCastable):
    """A point on a circle: the half behind a PSN is before it, and the other half after it.

    It has no `<`, which would be wrong at the wrap.
    """

    def __init__(self, value: Expr) -> None:
        value = Value.cast(value)
        self._value = value if len(value) == PSN_BITS else value[:PSN_BITS]

    def shape(self) -> Any:
        return Psn

    def as_value(self) -> Value:
        return self._value

    def eq(self, other: Expr) -> Any:
        return self._value.eq(other)

    def since(self, other: Expr) -> Value:
        """How far this PSN is after `other`; negative if it is before it."""
        return minus(self._value, Value.cast(other))

    def before(self, other: Expr) -> Value:
        return self.since(other)[-1]

    def __add__(self, packets: Expr) -> "PsnValue":
        return PsnValue(self._value + packets)

    def __sub__(self, packets: Expr) -> "PsnValue":
        return PsnValue(self._value - packets)

    def __invert__(self) -> Value:
        """`a + ~b` is `a - b - 1` in one adder."""
        return ~self._value

    def __eq__(self, other: Expr) -> Any:
        return self._value == other

    def __ne__(self, other: Expr) -> Any:
        return self._value != other

    def __len__(self) -> int:
        return PSN_BITS

    def __getitem__(self, bits: int | slice) -> Value:
        return self._value[bits]
