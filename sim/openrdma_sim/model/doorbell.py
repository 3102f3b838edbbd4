"""Stores to the doorbell, and the checks that a token must pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from openrdma.abi.causes import Cause
from openrdma.abi.token import DOORBELL_WINDOW, MAX_MESSAGE, MAX_UNITS, PUT_TOKEN, SIGNAL_TOKEN, Op

from .tables import Entry

TOKEN_BYTES = 8
ALL_STROBES = 0xFF


@dataclass(slots=True)
class Ring:
    context: int
    token: int
    torn: bool = False


def decode_beat(address: int, data: int, strobes: int) -> Ring | None:
    """One AXI beat. One without strobes is no store at all."""
    return Ring(address // DOORBELL_WINDOW, data, strobes != ALL_STROBES) if strobes else None


def decode_burst(offset: int, data: bytes) -> Iterator[Ring]:
    """The beats of a store of any size and alignment."""
    lead = offset % TOKEN_BYTES
    words, strobes = int.from_bytes(data, "little") << 8 * lead, (1 << len(data)) - 1 << lead
    for at in range(0, lead + len(data), TOKEN_BYTES):
        word = words >> 8 * at & (1 << 64) - 1
        if ring := decode_beat(offset - lead + at, word, strobes >> at & ALL_STROBES):
            yield ring


@lru_cache(maxsize=1)
def parse_token(token: int) -> Entry:
    """A token is checked and then used, so the last answer is kept. Do not change it."""
    put = Entry(PUT_TOKEN, token)
    return Entry(SIGNAL_TOKEN, token) if put.op == Op.SIGNAL else put


def flag_index(token: Entry, context: Entry) -> int:
    if token.op == Op.SIGNAL:
        return token.flag
    return token.destination if context.flag_by_destination else context.own_flag


def has_immediate(token: Entry, context: Entry) -> bool:
    return token.op == Op.PUT and bool(context.with_immediate)


def put_bytes(token: Entry, context: Entry) -> int:
    """A write with immediate is one message at any length, which a product could not give."""
    if has_immediate(token, context):
        return context.unit * (MAX_UNITS + 1) + token.length
    return token.length * context.unit


def check_token(ring: Ring, context: Entry) -> Cause:
    """The first fault that the token and its context show by themselves."""
    token = parse_token(ring.token)
    puts, signals = token.op != Op.SIGNAL, token.op != Op.PUT
    if ring.torn:
        return Cause.TORN_TOKEN
    if token.op == Op.INVALID or token.zero:
        return Cause.BAD_OP
    if puts and (token.source >= context.src_limit or token.destination >= context.dst_limit):
        return Cause.BAD_INDEX
    if signals and flag_index(token, context) >= context.flag_limit:
        return Cause.BAD_INDEX
    if puts and put_bytes(token, context) > MAX_MESSAGE:
        return Cause.BAD_LENGTH
    return Cause.NONE
