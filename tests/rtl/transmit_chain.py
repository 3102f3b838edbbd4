"""The blocks from `context` to `framer`, joined as in the NIC."""

from itertools import pairwise

from amaranth import Module
from amaranth.lib import wiring

from openrdma_rtl.blocks import BLOCKS
from openrdma_rtl.layouts import Outgoing
from openrdma_rtl.lib.bits import drive
from openrdma_rtl.lib.stream import link
from openrdma_rtl.lib.table_bus import TABLE_BUS, extend_bus
from openrdma_rtl.transmit.sprayer import Sprayer

_CHAIN = ("context", "fetch", "launch", "sprayer", "send_log", "framer")
_INNER = ("i", "o", "fetched", "tables", "counts")


class TransmitChain(wiring.Component):
    """Each port that does not join two of the blocks is the chain's."""

    def __init__(self, config):
        makers = BLOCKS | {"sprayer": lambda config: Sprayer(config, Outgoing)}
        self._blocks = {name: makers[name](config) for name in _CHAIN}
        owners = {"i": self._blocks["context"]}
        for block in self._blocks.values():
            owners |= {name: block for name in block.signature.members if name not in _INNER}
        members = {name: block.signature.members[name] for name, block in owners.items()}
        super().__init__(members | {"tables": wiring.In(TABLE_BUS)})
        for name, block in owners.items():
            setattr(self, name, getattr(block, name))

    def elaborate(self, platform):
        m, blocks = Module(), self._blocks
        for name, block in blocks.items():
            m.submodules[name] = block
        extend_bus(m, self.tables, *blocks.values())
        wiring.connect(m, blocks["fetch"].fetched, blocks["framer"].fetched)
        for before, after in pairwise(blocks.values()):
            if after is not blocks["sprayer"]:
                link(m, before.o, after.i)
                continue
            frame, o, i = before.o.p, before.o, after.i
            m.d.comb += [i.valid.eq(o.valid), o.ready.eq(i.ready), i.p.item.eq(frame)]
            m.d.comb += drive(i.p.request, frame, frame.packet)
        return m
