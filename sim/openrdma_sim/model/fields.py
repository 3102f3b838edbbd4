"""Values whose names come from the ABI, and not from a class."""

from typing import TYPE_CHECKING

from openrdma.abi.layout import Layout


class Fields:
    """Integers by attribute name."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> int: ...

        def __setattr__(self, name: str, value: int) -> None: ...

    def update(self, values: dict[str, int]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        values = {name: getattr(self, name, None) for name in dir(self) if name[0] != "_"}
        numbers = {name: value for name, value in values.items() if isinstance(value, int)}
        return f"{type(self).__name__}({numbers})"


class Entry(Fields):
    """A word of a layout. Fields that are not given are zero."""

    def __init__(self, layout: Layout, word: int = 0, /, **values: int) -> None:
        self.update(layout.unpack(word | layout.pack(**values) if values else word))
