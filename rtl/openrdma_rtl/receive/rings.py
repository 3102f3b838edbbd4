"""The producer's side of a ring that lies in the page table."""

from amaranth import Module, Signal

from openrdma.abi.registers import PAGED_RING
from openrdma.abi.tables import PAGE_BITS

from ..layouts import LOCATION
from ..lib.bits import Expr, assign, below, delayed, log2, shape_of


class PagedRing:
    """After a pulse on `take`, `room` and `location` are right again 2 cycles later."""

    def __init__(self, m: Module, name: str, ring: Expr, consumed: Expr, entry_bytes: int) -> None:
        ring = shape_of(PAGED_RING)(ring)
        self.take = Signal(name=f"{name}_take")
        self.location = Signal(LOCATION, name=f"{name}_location")
        produced = Signal(32, name=f"{name}_produced")
        self.sequence = produced + 1
        mask = delayed(m, f"{name}_mask", below(ring.size_bits, 17))
        with m.If(ring.size_bits == 0):
            m.d.sync += produced.eq(consumed)
        with m.Elif(self.take):
            m.d.sync += produced.eq(self.sequence)
        used = (produced - consumed)[:17]
        self.room = delayed(m, f"{name}_room", mask[0] & ((used & ~mask) == 0))
        offset = (produced[:16] & mask) << log2(entry_bytes)
        m.d.sync += assign(
            self.location,
            page=ring.first_page + offset[PAGE_BITS:],
            offset=offset[:PAGE_BITS],
            tag=ring.tag,
        )
