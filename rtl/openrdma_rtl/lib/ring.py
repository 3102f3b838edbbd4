"""The producer's side of a ring in host memory."""

from amaranth import Module, Signal

from .bits import Expr, delayed, low_mask


class RingProducer:
    """A ring of 2^`size_bits` entries, or none at 0. A pulse on `take` fills entry `slot`.

    `room` is right again 2 cycles after that pulse.
    """

    def __init__(self, m: Module, name: str, size_bits: Expr, consumed: Expr) -> None:
        self.take = Signal(name=f"{name}_take")
        produced = Signal(32, name=f"{name}_produced")
        self.sequence = produced + 1
        mask = delayed(m, f"{name}_mask", low_mask(size_bits, 17))
        with m.If(size_bits == 0):
            m.d.sync += produced.eq(consumed)
        with m.Elif(self.take):
            m.d.sync += produced.eq(self.sequence)
        used = (produced - consumed)[:17]
        self.room = delayed(m, f"{name}_room", mask[0] & ((used & ~mask) == 0))
        self.slot = produced[:16] & mask[:16]
