"""The NIC's blocks in the order of the data flow, each of which can be built alone."""

from collections.abc import Callable

from amaranth.lib import wiring

from openrdma.abi.config import NicConfig

from .control.faults import Faults
from .control.fence import Fence
from .control.registers import Registers
from .control.table_writer import TableWriter
from .dma import DmaWriter
from .feedback.nscc import Nscc
from .feedback.requester import Requester
from .feedback.scoreboard import Scoreboard
from .layouts import Outgoing
from .receive.buffer import RxBuffer
from .receive.classifier import Classifier
from .receive.commit import Commit
from .receive.parser import Parser
from .receive.placement import Placement
from .receive.pool import ReorderPool
from .receive.protection import Protection
from .receive.reorder import ReorderWindow
from .receive.sacks import SackBuilder
from .report.events import EventRing
from .report.publisher import Publisher
from .submit.context import ContextTable
from .submit.doorbell import Doorbell
from .submit.queues import TokenQueues
from .submit.scheduler import Scheduler
from .transmit.budget import FetchBudget
from .transmit.fetch import Fetch
from .transmit.framer import Framer
from .transmit.launch import Launch
from .transmit.send_log import SendLog
from .transmit.sprayer import Sprayer

BLOCKS: dict[str, Callable[[NicConfig], wiring.Component]] = {
    "doorbell": Doorbell,
    "queues": TokenQueues,
    "scheduler": Scheduler,
    "budget": FetchBudget,
    "context": ContextTable,
    "fetch": Fetch,
    "launch": Launch,
    "sprayer": Sprayer,
    "send_log": SendLog,
    "framer": Framer,
    "rx_buffer": RxBuffer,
    "parser": Parser,
    "classifier": Classifier,
    "protection": Protection,
    "reorder": ReorderWindow,
    "sacks": lambda config: SackBuilder(),
    "pool": ReorderPool,
    "placement": Placement,
    "commit": Commit,
    "dma_writer": DmaWriter,
    "requester": Requester,
    "scoreboard": Scoreboard,
    "nscc": Nscc,
    "events": lambda config: EventRing(sources=3),
    "publisher": Publisher,
    "faults": lambda config: Faults(config, sources=6),
    "fence": lambda config: Fence(sections=17, longest=config.qps + config.reorder_pages),
    "registers": Registers,
    "table_writer": TableWriter,
}


def nic_block(name: str, config: NicConfig) -> wiring.Component:
    """Inside the NIC, the sprayer carries whole frames."""
    return Sprayer(config, Outgoing) if name == "sprayer" else BLOCKS[name](config)
