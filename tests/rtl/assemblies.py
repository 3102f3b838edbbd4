"""Blocks joined to the neighbour that turns their output into protocol fields."""

from amaranth import Module
from amaranth.lib import wiring

from openrdma_rtl.receive.classifier import Classifier
from openrdma_rtl.receive.parser import Parser
from openrdma_rtl.receive.reorder import ReorderWindow
from openrdma_rtl.receive.sacks import SackBuilder


class Joined(wiring.Component):
    """`output` of the first block feeds `i` of the second. All other ports are the pair's."""

    def __init__(self, first, output, second):
        self._first, self._output, self._second = first, output, second
        self._owners = {name: first for name in first.signature.members if name != output}
        self._owners |= {name: second for name in second.signature.members if name != "i"}
        super().__init__({n: block.signature.members[n] for n, block in self._owners.items()})
        for name, block in self._owners.items():
            setattr(self, name, getattr(block, name))

    def elaborate(self, platform):
        m = Module()
        m.submodules.first, m.submodules.second = self._first, self._second
        wiring.connect(m, getattr(self._first, self._output), self._second.i)
        return m


def reorder(config):
    return Joined(ReorderWindow(config), "answers", SackBuilder())


def parser(config):
    return Joined(Parser(config), "o", Classifier(config))
