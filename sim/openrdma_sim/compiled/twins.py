"""What takes the place of `Agenda`, `deque`, `from_bytes` and dataclasses in the compiled modules.

The originals are quickest for the interpreter. Compiled code can call them only as the interpreter
would, which costs several times their work.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, Final, Generic, Literal, TypeVar

from mypy_extensions import mypyc_attr

T = TypeVar("T")

_FROM_BYTES: Final = int.from_bytes
_WORD_BYTES: Final = 7
"""mypyc keeps an integer of up to 62 bits in a machine word."""


def from_bytes(data: bytes, order: Literal["big", "little"] = "big") -> int:
    size, value = len(data), 0
    if size > _WORD_BYTES:
        return _FROM_BYTES(data, order)
    is_big = order == "big"
    for at in range(size):
        value = value << 8 | data[at if is_big else size - 1 - at]
    return value


def as_dataclass(kind: Any, fields: list[str], eq: bool) -> None:
    """Gives a class all that `@dataclass` would, but for `__init__`."""

    def describe(own: object) -> str:
        return f"{kind.__name__}({', '.join(f'{it}={getattr(own, it)!r}' for it in fields)})"

    def equals(own: object, other: object) -> bool:
        return type(own) is type(other) and values(own) == values(other)

    # Having `dataclasses` write these methods would slow every start.
    values, names = attrgetter(*fields), {"__doc__": kind.__name__}
    bare = dataclasses.make_dataclass(
        kind.__name__, fields, namespace=names, init=False, repr=False, eq=False
    )
    kind.__dataclass_fields__, kind.__repr__ = vars(bare)["__dataclass_fields__"], describe
    if eq:
        kind.__eq__, kind.__hash__ = equals, None


replace: Any = dataclasses.replace
"""The type checker cannot see that such a class is a dataclass."""


class Deque(Generic[T]):
    """A ring that doubles when it is full. It has only the methods that the modules use."""

    def __init__(self) -> None:
        self._slots: list[Any] = [None, None]
        self._first = self._count = 0

    def __bool__(self) -> bool:
        return self._count > 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        return iter([self[index] for index in range(self._count)])

    def __getitem__(self, index: int) -> T:
        return self._slots[self._slot(index)]

    def __setitem__(self, index: int, item: T) -> None:
        self._slots[self._slot(index)] = item

    def append(self, item: T) -> None:
        if self._count == len(self._slots):
            self._slots, self._first = [*self, *[None] * self._count], 0
        self._count += 1
        self[self._count - 1] = item

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def popleft(self) -> T:
        slot = self._slot(0)
        item, self._slots[slot] = self._slots[slot], None
        self._count -= 1
        # From the start again if it can, since those slots are in the processor's cache.
        self._first = slot + 1 if self._count else 0
        return item

    def _slot(self, index: int) -> int:
        if not 0 <= index < self._count:
            raise IndexError(f"{index} is outside a deque of {self._count}")
        return self._first + index & len(self._slots) - 1


@mypyc_attr(acyclic=True)
class Event:
    """`prepare` makes a kind of event for each method that its own object schedules.

    The garbage collector does not see events, so a run's owner must `close` its agendas.
    """

    time: int
    number: int
    child: "Event | None" = None
    sibling: "Event | None" = None

    def run(self) -> None:
        raise NotImplementedError


@mypyc_attr(acyclic=True, free_list_len=1)
class _Call(Event):
    def __init__(self, action: Callable[..., object], args: tuple[Any, ...]) -> None:
        self.action, self.args = action, args

    def run(self) -> None:
        self.action(*self.args)


class Agenda:
    """A pairing heap: no event runs before its parent."""

    def __init__(self) -> None:
        self.now = 0
        self._first: Event | None = None
        self._added = 0

    def at(self, time: int, action: Callable[..., object], *args: Any) -> None:
        self.add(time, _Call(action, args))

    def add(self, time: int, event: Event) -> None:
        self._added += 1
        event.time, event.number = max(time, self.now), self._added
        self._first = event if self._first is None else _join(self._first, event)

    def close(self) -> None:
        # One by one, since freeing a long chain at once would recurse as deep.
        while (event := self._first) is not None:
            self._first = _join_siblings(event.child)

    def run(self, until: int) -> None:
        while (event := self._first) is not None and event.time <= until:
            self.now, self._first = event.time, _join_siblings(event.child)
            event.run()
        self.now = max(self.now, until)


def _join(a: Event, b: Event) -> Event:
    """Makes the later of two heaps a child of the other."""
    if b.time < a.time or (b.time == a.time and b.number < a.number):
        a, b = b, a
    b.sibling, a.child = a.child, b
    return a


def _join_siblings(event: Event | None) -> Event | None:
    """In pairs from the left, and then those from the right."""
    pairs: Event | None = None
    while event is not None:
        pair, event = event, event.sibling
        if event is not None:
            second, event = event, event.sibling
            pair = _join(pair, second)
        pair.sibling, pairs = pairs, pair
    whole: Event | None = None
    while pairs is not None:
        pair, pairs = pairs, pairs.sibling
        whole = pair if whole is None else _join(whole, pair)
    if whole is not None:
        whole.sibling = None
    return whole
