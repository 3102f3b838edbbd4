"""Combinational helpers.

Amaranth copies an expression for each bit that is picked from it, so give the helpers that work
bit by bit a signal.
"""

from collections.abc import Sequence
from typing import Any

from amaranth import C, Cat, Module, Mux, Shape, Signal, Value
from amaranth.lib import data

from openrdma.abi.layout import Layout

Expr = Any
"""An Amaranth value or view. Their attributes are made at run time, so mypy cannot follow them."""


def log2(n: int) -> int:
    """Bits that index n things."""
    return (n - 1).bit_length()


def struct(**fields: Any) -> data.StructLayout:
    return data.StructLayout(fields)


def fields_of(layout: Any) -> dict[str, Any]:
    """The shape of each field of a layout, or of a `data.Struct` class."""
    return {name: field.shape for name, field in data.Layout.cast(layout)}


def extend(base: Any, **fields: Any) -> data.StructLayout:
    return data.StructLayout(fields_of(base) | fields)


def shape_of(layout: Layout) -> data.FlexibleLayout:
    """An ABI layout as an Amaranth one."""
    fields = {name: data.Field(bits, at) for name, (at, bits) in layout.spans.items()}
    return data.FlexibleLayout(layout.bits, fields)


def fit(value: Expr, bits: int) -> Expr:
    """Cut or zero-extend to this width."""
    value = Value.cast(value)
    return value[:bits] if len(value) >= bits else Cat(value, C(0, bits - len(value)))


def saturated(value: Expr, bits: int) -> Expr:
    """Cut a value that is not negative to this width, or give the most that fits."""
    return Mux(value[bits:].any(), (1 << bits) - 1, value[:bits])


def build(layout: Layout, **values: Expr) -> Expr:
    """The bits of an ABI layout; fields left out are zero."""
    unknown = values.keys() - layout.spans.keys()
    assert not unknown, f"{layout.name} has no {unknown}"
    parts = [fit(values.get(field.name, 0), field.bits) for field in layout.fields]
    return Cat(parts if layout.byte_order == "little" else reversed(parts))


def swap_bytes(value: Expr) -> Expr:
    """Between network order and the order of byte lanes."""
    value = Value.cast(value)
    return Cat(value[at : at + 8] for at in reversed(range(0, len(value), 8)))


def on_wire(header: Layout, **values: Expr) -> Expr:
    """A header in lane order."""
    return swap_bytes(build(header, **values))


def off_wire(header: Layout, lanes: Expr, at: int = 0) -> Expr:
    """The header that starts at this byte."""
    return shape_of(header)(swap_bytes(lanes[8 * at :][: header.bits]))


def assign(target: Expr, source: Expr = None, /, **values: Expr) -> list[Expr]:
    """Statements that set the named fields, and copy the others that `source` also has.

    It leaves the rest alone, so use it to change part of a payload, and `drive` for a whole one.
    """
    if source is not None:
        names = fields_of(source.shape()).keys() & fields_of(target.shape()).keys()
        values = {name: source[name] for name in sorted(names)} | values
    return [target[name].eq(value) for name, value in values.items()]


def drive(target: Expr, /, *sources: Expr, **values: Expr) -> list[Expr]:
    """Statements that set every field: to its named value, or from the first source that has it.

    A field that neither gives is an error, so a renamed one cannot go undriven.
    """
    wanted = fields_of(target.shape())
    for source in sources:
        given = wanted.keys() & fields_of(source.shape()).keys()
        values = {name: source[name] for name in wanted if name in given} | values
    if missing := [name for name in wanted if name not in values]:
        raise ValueError(f"nothing drives {', '.join(missing)} of {Value.cast(target)!r}")
    return assign(target, **values)


def zeroed(layout: Any) -> Any:
    """As the last source of `drive`, it says that the other fields are 0 on purpose."""
    return layout(C(0, Shape.cast(layout).width))


def make(m: Module, name: str, layout: Any, /, *sources: Expr, **values: Expr) -> Any:
    """A wire of this layout, with every field driven."""
    wire = Signal(layout, name=name)
    m.d.comb += drive(wire, *sources, **values)
    return wire


def named(m: Module, name: str, value: Expr) -> Expr:
    """A wire, so that the logic is built once and shows in waveforms."""
    signal = Signal.like(value, name=name)
    m.d.comb += signal.eq(value)
    return signal


def delayed(m: Module, name: str, value: Expr, cycles: int = 1) -> Expr:
    for left in reversed(range(cycles)):
        signal = Signal.like(value, name=f"{name}_in_{left}" if left else name)
        m.d.sync += signal.eq(value)
        value = signal
    return value


def staged(m: Module, name: str, value: Expr) -> Expr:
    """A cycle later, in a register without reset: for data that some other signal says is valid."""
    register = Signal.like(value, name=name, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def low_mask(n: Expr, width: int) -> Expr:
    """A mask of the n lowest bits."""
    return ~(C((1 << width) - 1, width) << n)[:width]


def spread(mask: Expr, times: int = 8) -> Expr:
    """Each bit of a lane mask, once for every bit of its lane."""
    return Cat(bit.replicate(times) for bit in mask)


def in_slice(base: Expr, bits: Expr, index: Expr) -> Expr:
    """An index wrapped into an aligned slice of 1 << bits entries."""
    return base | (fit(index, len(base)) & low_mask(bits, len(base)))


def minus(a: Expr, b: Expr) -> Expr:
    """How far a is ahead of b, on a circle as wide as a; negative if it is behind."""
    return (Value.cast(a) - Value.cast(b))[: len(a)].as_signed()


def choose(index: Expr, options: Sequence[Expr]) -> Expr:
    """A tree of multiplexers. An index past the end gives one of the options."""
    if len(options) == 1:
        return options[0]
    bit = log2(len(options)) - 1
    return Mux(index[bit], choose(index, options[1 << bit :]), choose(index, options[: 1 << bit]))


def any_of(values: Sequence[Expr]) -> Expr:
    """The bitwise OR, as a balanced tree."""
    if len(values) <= 1:
        return values[0] if values else C(0)
    half = len(values) // 2
    return any_of(values[:half]) | any_of(values[half:])


def lowest(mask: Expr) -> Expr:
    """Only the lowest set bit."""
    return Cat(mask[n] & ~mask[:n].any() for n in range(len(mask)))


def encode(one_hot: Expr) -> Expr:
    count = len(one_hot)
    return Cat(
        Cat(one_hot[n] for n in range(count) if n >> bit & 1).any() for bit in range(log2(count))
    )
