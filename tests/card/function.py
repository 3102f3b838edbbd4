"""The card as a PCIe function: its configuration space and its shell, around a simulated NIC."""

import struct
import threading
from collections import deque
from contextlib import contextmanager

from openrdma.abi import card, registers
from openrdma_sim.world.memory import FRAME, Buffer

COMMAND, DEVICE_CONTROL = 0x04, 0x78
MEMORY_SPACE, BUS_MASTER = 1 << 1, 1 << 2
RELAXED_ORDERING, EXTENDED_TAGS, NO_SNOOP = 1 << 4, 1 << 8, 1 << 11
TUNED = 0x2020 | EXTENDED_TAGS
"""Device Control with payloads of 256 bytes, and read requests of 512."""


class Turns:
    """Threads use the simulation one at a time, in the order in which they asked."""

    def __init__(self):
        self._guard, self._queue = threading.Lock(), deque()
        self.time_moved = threading.Condition()

    @contextmanager
    def take(self):
        turn = threading.Event()
        with self._guard:
            self._queue.append(turn)
            self._queue[0].set()
        turn.wait()
        try:
            yield
        finally:
            with self._guard:
                self._queue.popleft()
                if self._queue:
                    self._queue[0].set()


class Shell:
    """The registers of the board shell. A reset takes three reads."""

    def __init__(self, function, ports):
        self.dead_ports = 0
        self._function, self._all = function, (1 << ports) - 1
        self._busy = {card.CARD_RESET.offset: 0, card.LINK_UP.offset: 0}
        self.values = {register.offset: register.reset for register in card.CARD_REGISTERS}
        self.values[card.CARD_ID.offset] = card.CARD_IDENTITY
        self.values[card.CLOCK_KHZ.offset] = card.CARD_CLOCK_KHZ
        self.values[card.BOARD.offset] = int.from_bytes(b"u55c", "little")

    @property
    def loopback(self):
        return self.values[card.LOOPBACK.offset]

    @property
    def halted(self):
        return bool(self.values.get(card.CARD_HALT.offset))

    def halt(self, state=card.HALTED):
        if card.CARD_HALT.offset in self.values:
            self.values[card.CARD_HALT.offset] = state

    def read(self, offset):
        if busy := self._busy.get(offset):
            self._busy[offset] -= 1
        if offset == card.LINK_UP.offset:
            return 0 if busy else self._all & ~self.dead_ports
        return int(bool(busy)) if offset == card.CARD_RESET.offset else self.values.get(offset, 0)

    def write(self, offset, value):
        if offset == card.CARD_RESET.offset:
            self._function.reset_core()
            self._busy[offset] = self._function.reset_reads
        elif offset == card.CARD_HALT.offset:
            self._function.log.append("halt")
            self.halt()
        elif self.values[offset] != value:
            self.values[offset], self._busy[card.LINK_UP.offset] = value, 3


class Function:
    """Takes a node over from its own driver. Of the core, a reset clears only the counters."""

    def __init__(self, cluster, node, turns):
        self.cluster, self.node, self.turns = cluster, node, turns
        node.driver.close()
        node.cpu.poll = lambda: None
        node.bus.driver_memory_written = lambda address: None
        node.bus.write_watchers.append(self._check_dma)
        cluster.fabric.hooks.append(self._cable)

        self.shell = Shell(self, cluster.config.ports)
        self.config = bytearray(256)
        self.config[0x34], self.config[0x40:0x42], self.config[0x70] = 0x40, (0x01, 0x70), 0x10
        struct.pack_into("H", self.config, DEVICE_CONTROL, TUNED | RELAXED_ORDERING | NO_SNOOP)
        self.iommu, self.log = {}, []
        self.reset_reads = 3
        self._counted = {register.offset: 0 for register in registers.COUNTERS.values()}
        """What each counter had counted before the latest reset."""

    def config_word(self, offset):
        return struct.unpack_from("H", self.config, offset)[0]

    def write_config(self, offset, data):
        self.config[offset : offset + len(data)] = data
        if offset == COMMAND:
            self.log.append("master" if data[0] & BUS_MASTER else "not master")

    def reset_function(self, method):
        """One of Linux's reset methods. Links and their settings outlast each."""
        self.log.append(method)
        if method == "bus":
            self.reset_core()
        self.shell.halt()

    def reset_core(self):
        self.log.append("reset")
        self.shell.halt(0)
        with self.turns.take():
            self._counted = {at: self.node.device.read_register(at) for at in self._counted}

    def read_register(self, offset):
        if offset >> registers.ADDRESS_BITS:
            return self.shell.read(offset)
        with self.turns.take():
            return self.node.device.read_register(offset) - self._counted.get(offset, 0)

    def write_register(self, offset, value):
        if offset >> registers.ADDRESS_BITS:
            self.shell.write(offset, value)
        else:
            with self.turns.take():
                self.node.device.write_register(offset, value)

    def ring(self, offset, token):
        with self.turns.take():
            self.node.device.ring(offset, token)

    def map_dma(self, address, backing, for_driver=True):
        size = len(backing)
        buffer = Buffer(address, size, FRAME, list(range(address, address + size, FRAME)))
        buffer.backing, buffer.for_driver = memoryview(backing), for_driver
        with self.turns.take():
            self.iommu[address] = self.node.memory._map(buffer)

    def unmap_dma(self, address, size):
        """Returns how many bytes were mapped there."""
        buffers = [self.iommu.pop(at) for at in list(self.iommu) if 0 <= at - address < size]
        for buffer in buffers:
            self.log.append("unmap")
            with self.turns.take():
                self.node.memory.free(buffer)
        return sum(buffer.size for buffer in buffers)

    def _check_dma(self, *write):
        assert self.config_word(COMMAND) & BUS_MASTER
        assert not self.config_word(DEVICE_CONTROL) & (RELAXED_ORDERING | NO_SNOOP)

    def _cable(self, transit):
        """A port hears itself in loopback, and others only out of it."""
        if self.node.index in (transit.src, transit.dst):
            looped = bool(self.shell.loopback >> transit.port & 1)
            transit.drop |= self.shell.halted or looped != (transit.src == transit.dst)
