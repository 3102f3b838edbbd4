"""Blocks joined to the neighbour that turns their output into protocol fields."""

from amaranth import Module
from amaranth.lib import wiring

from openrdma_rtl.feedback.requester import Requester
from openrdma_rtl.feedback.scoreboard import Scoreboard
from openrdma_rtl.lib.table_bus import extend_bus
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


class Requesting(wiring.Component):
    """The requester with its scoreboard, which share the table bus."""

    def __init__(self, config):
        self._requester, self._scoreboard = Requester(config), Scoreboard(config)
        members = dict(self._requester.signature.members)
        own = [name for name in members if name not in ("jobs", "rulings", "tables")]
        events = self._scoreboard.signature.members["events"]
        super().__init__({name: members[name] for name in ("tables", *own)} | {"events": events})
        for name in own:
            setattr(self, name, getattr(self._requester, name))
        self.events = self._scoreboard.events

    def elaborate(self, platform):
        m = Module()
        m.submodules.requester, m.submodules.scoreboard = self._requester, self._scoreboard
        extend_bus(m, self.tables, self._requester, self._scoreboard)
        wiring.connect(m, self._requester.jobs, self._scoreboard.i)
        wiring.connect(m, self._scoreboard.rulings, self._requester.rulings)
        return m
