"""The producer's side of a ring that lies in the page table."""

from amaranth import Module, Signal, Value

from openrdma.abi.registers import PAGED_RING
from openrdma.abi.tables import PAGE_BITS

from ..layouts import Location
from ..lib.bits import drive, log2, shape_of
from ..lib.ring import RingProducer


class PagedRing(RingProducer):
    """After a pulse on `take`, `room` and `location` are right again 2 cycles later."""

    def __init__(
        self, m: Module, name: str, ring: Value, consumed: Value, entry_bytes: int
    ) -> None:
        fields = shape_of(PAGED_RING)(ring)
        super().__init__(m, name, fields.size_bits, consumed)
        self.location = Signal(Location, name=f"{name}_location")
        offset = self.slot << log2(entry_bytes)
        m.d.sync += drive(
            self.location,
            page=fields.first_page + offset[PAGE_BITS:],
            page_size=0,  # a ring has a page entry for each 4 KiB
            offset=offset[:PAGE_BITS],
            tag=fields.tag,
        )
