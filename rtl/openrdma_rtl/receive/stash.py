"""Immediates that wait for the packets before them."""

from amaranth import Cat, Module, Mux, Signal

from openrdma.abi.config import NicConfig

from ..layouts import LOCATION
from ..lib.bits import Expr, assign, extend, fit, in_slice, log2, struct
from ..lib.ram import Ram


class Stash:
    """A slot for each RQMSN in flight. A slot names its owner, so that a peer that skips an RQMSN
    cannot release what another QP left there.
    """

    def __init__(self, m: Module, config: NicConfig, attributes: Expr, qp: Expr) -> None:
        self._m = m
        self._attributes = attributes
        self._life = Cat(qp, attributes.generation)
        self._target = extend(LOCATION, page=log2(config.pages))
        # A completion has no target, and keeps its length there.
        slot = struct(owner=len(self._life) + 16, flag=1, value=32, target=self._target)
        self._ram = Ram(m, "stash", slot, config.flags)
        self.put = Signal(name="stash_put")

    def _index(self, rqmsn: Expr) -> Expr:
        return in_slice(self._attributes.stash_base, self._attributes.stash_bits, rqmsn)

    def connect(self, arrival: Expr, next_rqmsn: Expr) -> tuple[Expr, Expr]:
        """`put` stores `arrival`. Returns `next_rqmsn`'s slot a cycle on, and if it is ours."""
        m = self._m
        target = Signal(self._target, name="stash_target")
        m.d.comb += assign(target, arrival.location)
        kept = Mux(arrival.flag, target, fit(arrival.dmalen, self._target.size))
        entry = Cat(arrival.rqmsn, self._life, arrival.flag, arrival.immediate, kept)
        self._ram.write(self._index(arrival.rqmsn), entry, self.put)
        slot = self._ram.read(self._index(next_rqmsn))
        return slot, slot.owner == Cat(next_rqmsn, self._life)
