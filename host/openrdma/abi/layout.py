"""Bit layouts that the RTL, the driver and the generated C header all read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal


@dataclass(frozen=True)
class Field:
    """A run of bits. One without a name is reserved: written as zero, ignored when read."""

    name: str
    bits: int
    doc: str = ""


def reserved(bits: int) -> Field:
    return Field("", bits)


class Layout:
    """Fields packed from bit 0 up, little-endian in memory."""

    byte_order: Literal["little", "big"] = "little"

    def __init__(self, name: str, doc: str, *fields: Field) -> None:
        self.name = name
        self.doc = doc
        self.fields = fields
        self.bits = sum(field.bits for field in fields)
        self.size = -(-self.bits // 8)

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        """The lowest bit and the width of each named field."""
        spans, offset = {}, 0
        for field in self.fields if self.byte_order == "little" else reversed(self.fields):
            if field.name:
                spans[field.name] = (offset, field.bits)
            offset += field.bits
        return spans

    @cached_property
    def _masks(self) -> list[tuple[str, int, int]]:
        return [(name, at, (1 << bits) - 1) for name, (at, bits) in self.spans.items()]

    def pack(self, **values: int) -> int:
        """Fields left out are zero. A value that does not fit is an error."""
        return self._pack(values)

    def _pack(self, values: dict[str, int]) -> int:
        word, spans = 0, self.spans
        for name, value in values.items():
            offset, bits = spans[name]
            if value >> bits:  # A negative value leaves -1.
                raise ValueError(f"{self.name}.{name} = {value} does not fit in {bits} bits")
            word |= value << offset
        return word

    def unpack(self, word: int) -> dict[str, int]:
        return {name: word >> at & mask for name, at, mask in self._masks}

    def encode(self, **values: int) -> bytes:
        return self._pack(values).to_bytes(self.size, self.byte_order)

    def decode(self, raw: bytes) -> dict[str, int]:
        return self.unpack(int.from_bytes(raw[: self.size], self.byte_order))


class Header(Layout):
    """Fields in network order: the first holds the top bits of the first byte."""

    byte_order = "big"
