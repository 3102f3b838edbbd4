"""The invariant CRC, a beat at a time.

The register starts at zero, so leading zero bytes leave it alone, and four 0xFF bytes in front of
the inner IP header stand in for the usual seed and prefix. Bytes after the end count as zeros,
which only multiplies the result by a constant.

Every header starts 2 bytes short of a multiple of 4. So `crc` is the register as it would be 2
bytes before the end of a beat, a whole number of words after the end of the packet.
"""

from functools import cache, reduce
from operator import xor

from amaranth import C, Cat, Module, Mux, Signal

from .lib.bits import Expr, any_of, choose, log2, low_mask, spread
from .lib.pipeline import Pipeline

_POLYNOMIAL = 0xEDB88320
_RESIDUE = 0xDEBB20E3
_SHORT = 16
"""Bits by which `crc` stops short of the end of its beat."""
_CHUNK = 128
"""Bits of a beat that are summed in one stage."""

# Bytes that count as ones, from the start of the inner IP header: the traffic class, flow label,
# hop limit and IP checksum, the UDP checksum, and the BTH's byte with FECN and BECN.
_PREFIX = (-4, -3, -2, -1)
_VARIANT_IPV4 = (*_PREFIX, 1, 8, 10, 11, 26, 27, 32)
_VARIANT_IPV6 = (*_PREFIX, 1, 2, 3, 7, 46, 47, 52)


@cache
def _advance(state: int, bits: int) -> int:
    """The register after this many zero bits, or before them if negative."""
    for _ in range(bits):
        state = state >> 1 ^ (_POLYNOMIAL if state & 1 else 0)
    for _ in range(-bits):
        state = (state ^ _POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state


def _product(columns: list[int], value: Expr) -> Expr:
    """A matrix over GF(2) times a signal."""
    bits = list(value)
    return Cat(
        Cat(bit for bit, column in zip(bits, columns, strict=True) if column >> row & 1).xor()
        for row in range(32)
    )


def _shifted(state: Expr, bits: int) -> Expr:
    return _product([_advance(1 << n, bits) for n in range(32)], state)


def word_of(position: int) -> int:
    """The number of the word that starts at this byte. Word 0 starts 2 bytes before the frame."""
    return (position + 2) // 4


def accumulate(m: Module, p: Pipeline) -> None:
    """Turn the beats `data` into `crc`, four stages on.

    Reads `first`, `ipv6`, and the words from this beat's start to the IP header (`to_ip`) and to
    the end of what is covered (`to_end`). It leaves `closes`, set on the beat with that end.
    """
    lanes = len(p.data) // 8
    words = lanes // 4

    def at(lane: int, offsets: tuple[int, ...]) -> Expr:
        """Whether this lane is at one of these offsets from the IP header."""
        starts = [lane - offset for offset in offsets if (lane - offset) % 4 == 2]
        return any_of([p.to_ip == word_of(start) for start in starts])

    def before(distance: Expr) -> Expr:
        """A mask of the words before this one. A beat has half of its first and its last word."""
        inside = low_mask(distance[: log2(words) + 1], words + 1)
        whole = Mux(distance[-1], 0, Mux(distance[log2(words) + 1 :].any(), -1, inside))
        return whole[: words + 1]

    p.closes = (p.to_end > 0) & (p.to_end <= words)
    p.open = p.to_end > 0
    p.covered = before(p.to_end) & ~before(p.to_ip)
    p.ones = Cat(Mux(p.ipv6, at(n, _VARIANT_IPV6), at(n, _VARIANT_IPV4)) for n in range(lanes))
    # Of IPv6's first byte, the version counts and the traffic class's nibble does not.
    p.nibble = Cat(p.ipv6 & at(n, (0,)) for n in range(lanes))
    p.step()
    nibbles = Cat(Cat(bit.replicate(4), C(0, 4)) for bit in p.nibble)
    p.invariant = p.data & spread(p.covered, 32)[16:][: 8 * lanes] | spread(p.ones) | nibbles
    p.step()
    # The CRC is linear: each set bit adds a 1 that is advanced by the bits from there to the end.
    columns = [_advance(1, -_SHORT)]
    for _ in range(8 * lanes):
        columns.append(_advance(columns[-1], 1))
    columns = columns[:0:-1]
    starts = range(0, 8 * lanes, _CHUNK)
    for low in starts:
        setattr(p, f"chunk{low}", p.invariant[low : low + _CHUNK])
        share = _product(columns[low : low + _CHUNK], getattr(p, f"chunk{low}"))
        setattr(p, f"share{low}", share)
    p.step()
    share = reduce(xor, [getattr(p, f"share{low}") for low in starts])
    state = Signal(32, name="icrc_state", reset_less=True)
    with m.If(p.moves & (p.open | p.first)):
        m.d.sync += state.eq(Mux(p.first, 0, _shifted(state, 8 * lanes)) ^ share)
    p.step()
    p.crc = state


def _padding(end_word: int, words: int) -> int:
    """Zero bits that `crc` has taken in after the end."""
    return 32 * (-end_word % words)


def residue(end_word: Expr, words: int) -> Expr:
    """What `crc` holds after a good packet, trailer included, that ends at this word."""
    return choose(end_word, [C(_advance(_RESIDUE, _padding(n, words)), 32) for n in range(words)])


def rewind(p: Pipeline, words: int) -> None:
    """Turn `crc` into the trailer of a packet that ends at `end_word`."""
    p.padding = (-p.end_word)[: log2(words)]
    # Each stage takes back the zero words of two bits of `padding`.
    for low in range(0, log2(words), 2):
        digit = p.padding[low : low + 2]
        p.crc = choose(digit, [_shifted(p.crc, -32 * n << low) for n in range(1 << len(digit))])
        p.step()
    p.crc = ~p.crc
