"""What an entry of the QP table hands on from one life to the next."""

from dataclasses import dataclass

from ..abi.tables import MPR_PACKETS
from ..abi.wire import PSN_MASK
from ..errors import ArgumentError
from .settings import MAX_MPR

_LARGEST_WINDOW = MAX_MPR * MPR_PACKETS
_PSN_GAP = 4 * _LARGEST_WINDOW
"""Past the last published PSN: covers those not yet published, and any peer's window."""


@dataclass
class Lineage:
    lives: int = 0
    """Those that have ended."""
    last_qpn: int | None = None
    last_psn: int | None = None
    """None until some life has reached RTS."""

    @property
    def generation(self) -> int:
        return self.lives + 1 & 0xFF

    @property
    def next_psn(self) -> int:
        return 0 if self.last_psn is None else self.last_psn + _PSN_GAP & PSN_MASK

    def next_qpn(self, index: int, table_size: int, seed: int) -> int:
        """The upper bits change with each life, and are never 0: the lowest numbers are special."""
        return ((seed + self.lives) % (PSN_MASK // table_size) + 1) * table_size + index

    def check_start(self, qpn: int, psn: int) -> None:
        if self.last_psn is None or self.last_qpn != qpn:
            return
        if not _LARGEST_WINDOW < psn - self.last_psn & PSN_MASK <= PSN_MASK >> 1:
            raise ArgumentError(
                f"start_psn must be more than {_LARGEST_WINDOW} past {self.last_psn}, where QP "
                f"{qpn:#x} last ended, or its old packets could be accepted"
            )
