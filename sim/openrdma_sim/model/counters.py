"""The NIC's counters, by their names in the ABI."""

from typing import NoReturn

from openrdma.abi.registers import COUNTERS


class Counters(dict[str, int]):
    """Holds only those that a piece of the model keeps, so that no other can pass for 0."""

    def keep(self, *names: str) -> None:
        """Each piece calls this for the counters that it advances."""
        if unknown := [name for name in names if name not in COUNTERS]:
            raise ValueError(f"the ABI has no counter called {', '.join(unknown)}")
        for name in names:
            self.setdefault(name, 0)

    def __missing__(self, name: str) -> NoReturn:
        raise NotImplementedError(
            f"no piece of the model keeps the counter {name}: "
            f'call counters.keep("{name}") in the one that should advance it'
        )
