"""Immediates that wait for the packets before them."""

from amaranth import Cat, Module, Mux, Signal

from openrdma.abi.config import NicConfig
from openrdma.abi.tables import PAGE_BITS

from ...layouts import Location
from ...lib.bits import Expr, assign, delayed, fit, in_slice, log2, low_mask, struct
from ...lib.ram import Ram

_OFFSET = Location.as_shape()["offset"].width


def flag_location(target: Expr) -> dict[str, Expr]:
    """The offset was cut to its page when it was stashed, so the largest page size will do."""
    return {
        "page": target.page,
        "page_size": _OFFSET - PAGE_BITS,
        "offset": target.word << 2,
        "tag": target.tag,
    }


class Stash:
    """A slot for each RQMSN in flight. A slot names its owner, so that a peer that skips an RQMSN
    cannot release what another QP left there. Reset clears every slot, since generations restart.
    """

    def __init__(self, m: Module, config: NicConfig, bus: Expr, attributes: Expr, qp: Expr) -> None:
        self._m = m
        self._bus = bus
        self._attributes = attributes
        self._life = Cat(qp, attributes.generation)
        self._target = struct(page=log2(config.pages), word=_OFFSET - 2, tag=16)
        # A completion has no target, and keeps its length there. The top bit, which no length
        # reaches, then marks a cleared slot.
        slot = struct(owner=len(self._life) + 1, flag=1, value=32, target=self._target)
        self._ram = Ram(m, "stash", slot, config.flags)
        self.put = Signal(name="stash_put")

    def _index(self, rqmsn: Expr) -> Expr:
        return in_slice(self._attributes.stash_base, self._attributes.stash_bits, rqmsn)

    def _owner(self, rqmsn: Expr) -> Expr:
        """Each lap of the ring fills every slot, so one bit tells this lap from the last."""
        return Cat(rqmsn.bit_select(self._attributes.stash_bits, 1), self._life)

    def connect(self, arrival: Expr, next_rqmsn: Expr) -> tuple[Expr, Expr]:
        """`put` stores `arrival`. Returns `next_rqmsn`'s slot, and if it is ours, 2 cycles on."""
        m = self._m
        at = arrival.location
        target = Signal(self._target, name="stash_target")
        m.d.comb += assign(
            target, at, word=(at.offset & low_mask(at.page_size + PAGE_BITS, _OFFSET))[2:]
        )
        kept = Mux(arrival.flag, target, fit(arrival.dmalen, self._target.size))
        clearing = self._bus.clearing
        index = Mux(clearing, self._bus.index, self._index(arrival.rqmsn))
        flag, kept = arrival.flag & ~clearing, Cat(kept[:-1], kept[-1] | clearing)
        entry = Cat(self._owner(arrival.rqmsn), flag, arrival.immediate, kept)
        self._ram.write(index, entry, self.put | clearing)
        slot = self._ram.read(self._index(next_rqmsn))
        cleared = ~slot.flag & slot.target.tag[-1]
        return slot, delayed(m, "slot_ours", (slot.owner == self._owner(next_rqmsn)) & ~cleared)
