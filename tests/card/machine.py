"""A Linux machine with a card: a sysfs tree, VFIO, an IOMMU and a shell around a simulated NIC."""

import ctypes
import errno
import itertools
import mmap
import os
import struct
import threading
import time
from collections import deque
from contextlib import contextmanager

from openrdma.abi import card, registers
from openrdma.card import vfio
from openrdma.card.linux import Linux
from openrdma.card.vfio import Request
from openrdma_sim.world.memory import FRAME, Buffer

ADDRESS, GPU_ADDRESS, GROUP = "0000:3b:00.0", "0000:af:00.0", "17"
GPU_BAR = range(1 << 32, (1 << 32) + (16 << 20))
"""Where the card's own memory would go, if it did not avoid it."""
COMMAND, DEVICE_CONTROL = 0x04, 0x78
BUS_MASTER, RELAXED_ORDERING, NO_SNOOP = 1 << 2, 1 << 4, 1 << 11
_REGION_BITS = 40
_names = itertools.count()


def add_device(folder, address, identity, windows=(), driver=None, group=None):
    path = folder / address
    path.mkdir(parents=True)
    rows = [(w.start, w.stop - 1, 0x14220C) if w else (0, 0, 0) for w in windows]
    files = dict(zip(("vendor", "device"), (f"{n:#06x}" for n in identity), strict=True))
    files["resource"] = "\n".join(" ".join(f"{n:#018x}" for n in row) for row in rows)
    files |= {"current_link_speed": "8.0 GT/s PCIe", "current_link_width": "16"}
    for name, text in files.items():
        (path / name).write_text(text + "\n" if text else "")
    for name, target in (("driver", driver), ("iommu_group", group)):
        if target:
            (path / name).symlink_to(f"../../{name}s/{target}")
    return path


def refuse(number):
    raise OSError(number, os.strerror(number))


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


class Bar:
    """Stands for a `Mapping` whose loads and stores go to functions."""

    def __init__(self, address, size, width, load, store):
        self.address, self._size, self._width = address, size, width
        self._load, self._store = load, store
        self.words = self.tokens = self

    def __getitem__(self, index):
        assert 0 <= index * self._width < self._size
        return self._load(index * self._width)

    def __setitem__(self, index, value):
        assert 0 <= index * self._width < self._size and not value >> 8 * self._width
        self._store(index * self._width, value)

    def close(self):
        self._size = 0


class Shell:
    """The registers of the board shell. A reset is only recorded, and takes three reads."""

    def __init__(self, machine, ports):
        self.dead_ports = 0
        self._machine, self._all = machine, (1 << ports) - 1
        self._busy = {card.CARD_RESET.offset: 0, card.LINK_UP.offset: 0}
        self.values = {register.offset: register.reset for register in card.CARD_REGISTERS}
        self.values[card.CARD_ID.offset] = card.CARD_IDENTITY
        self.values[card.CLOCK_KHZ.offset] = card.CARD_CLOCK_KHZ
        self.values[card.BOARD.offset] = int.from_bytes(b"u55c", "little")

    @property
    def loopback(self):
        return self.values[card.LOOPBACK.offset]

    def read(self, offset):
        if busy := self._busy.get(offset):
            self._busy[offset] -= 1
        if offset == card.LINK_UP.offset:
            return 0 if busy else self._all & ~self.dead_ports
        return int(bool(busy)) if offset == card.CARD_RESET.offset else self.values.get(offset, 0)

    def write(self, offset, value):
        if offset == card.CARD_RESET.offset:
            self._machine.log.append("reset")
            self._busy[offset] = self._machine.reset_reads
        elif self.values[offset] != value:
            self.values[offset], self._busy[card.LINK_UP.offset] = value, 3


class Machine(Linux):
    """Takes a node over from its own driver. Nothing here reaches a device of the real machine."""

    def __init__(self, folder, cluster, node, turns):
        self.pci_devices, self.vfio = folder / "devices", folder / "vfio"
        self.socket_prefix = f"\0openrdma-test/{os.getpid()}/{next(_names)}/"
        identity = (card.PCI_VENDOR, card.PCI_DEVICE)
        self.card = add_device(self.pci_devices, ADDRESS, identity, (), "vfio-pci", GROUP)
        gpu = add_device(self.pci_devices, GPU_ADDRESS, (0x10DE, 0x2330), [None, GPU_BAR], "nvidia")
        with (gpu / "resource1").open("w+b") as file:
            file.truncate(len(GPU_BAR))
            self.gpu_memory = memoryview(mmap.mmap(file.fileno(), 0))

        self.cluster, self.node, self.turns = cluster, node, turns
        node.driver.close()
        node.cpu.poll = lambda: None
        node.bus.driver_memory_written = lambda address: None
        node.bus.write_watchers.append(self._check_dma)
        cluster.fabric.hooks.append(self._cable)

        self.shell = Shell(self, cluster.config.ports)
        self.config = bytearray(256)
        self.config[0x34], self.config[0x40:0x42], self.config[0x70] = 0x40, (0x01, 0x70), 0x10
        struct.pack_into("H", self.config, DEVICE_CONTROL, 0x2020 | RELAXED_ORDERING | NO_SNOOP)
        doorbells = card.doorbell_bar_bytes(cluster.config)
        self.regions = {0: card.CONTROL_BAR_BYTES, 2: doorbells, vfio.CONFIG_REGION: 256}
        self.files, self.iommu, self.log = {}, {}, []
        self.errors = {}
        """The errno of a request, or of opening a file of this name."""
        self.viable, self.gone, self.reset_reads = True, False, 3
        self.touched_doorbell_pages = set()
        self._stage, self._skipped_ns, self._peer_mappings = 0, 0, {}
        self._numbers = itertools.count(1 << 20)

    def config_word(self, offset):
        return struct.unpack_from("H", self.config, offset)[0]

    def open(self, path):
        if path.name in self.errors:
            refuse(self.errors[path.name])
        if path.parent != self.vfio:
            assert path.is_relative_to(self.pci_devices)
            file = super().open(path)
        elif path.name == GROUP and GROUP in self.files.values():
            refuse(errno.EBUSY)
        else:
            file = next(self._numbers)
        self.files[file] = path.name
        return file

    def close(self, file):
        name = self.files.pop(file)
        if name == GROUP:
            self._stage = 0
            for address in list(self.iommu):
                self._unmap(address, self.iommu[address].size)
        elif name.startswith("resource"):
            super().close(file)

    def ioctl(self, file, request, argument=0):
        if request in self.errors:
            refuse(self.errors[request])
        match self.files[file], request, self._stage:
            case "vfio", Request.GET_API_VERSION, _:
                return vfio.API_VERSION
            case "vfio", Request.CHECK_EXTENSION, _:
                return argument == vfio.TYPE1V2_IOMMU
            case "17", Request.GROUP_GET_STATUS, _:
                vfio.GROUP_STATUS.pack_into(argument, 0, len(argument), self.viable)
            case "17", Request.GROUP_SET_CONTAINER, 0:
                assert self.files[struct.unpack("i", argument)[0]] == "vfio"
                self._stage = 1
            case "vfio", Request.SET_IOMMU, 1:
                self._stage = 2
            case "17", Request.GROUP_GET_DEVICE_FD, 2 if argument == f"{ADDRESS}\0".encode():
                self.files[file := next(self._numbers)] = "device"
                return file
            case "device", Request.DEVICE_GET_REGION_INFO, 2:
                size, _, index, *_ = vfio.REGION_INFO.unpack(argument)
                info = (7, index, 0, self.regions.get(index, 0), index << _REGION_BITS)
                vfio.REGION_INFO.pack_into(argument, 0, size, *info)
            case "vfio", Request.IOMMU_MAP_DMA, 2:
                self._map(*vfio.DMA_MAP.unpack(argument)[2:])
            case "vfio", Request.IOMMU_UNMAP_DMA, 2:
                self._unmap(*vfio.DMA_UNMAP.unpack(argument)[2:])
            case _:
                refuse(errno.EINVAL)
        return 0

    def read(self, file, offset, size):
        at = offset - (vfio.CONFIG_REGION << _REGION_BITS)
        return bytes(self.config[at : at + size])

    def write(self, file, offset, data):
        at = offset - (vfio.CONFIG_REGION << _REGION_BITS)
        self.config[at : at + len(data)] = data
        if at == COMMAND:
            self.log.append("master" if data[0] & BUS_MASTER else "not master")

    def map(self, file, offset, size):
        if self.files.get(file) == "device":
            if offset >> _REGION_BITS == card.CONTROL_BAR:
                return Bar(0, size, 4, self._read_register, self._write_register)
            self.doorbells = Bar(1 << 56, size, 8, self._touch, self._ring)
            return self.doorbells
        mapping = super().map(file, offset, size)
        self._peer_mappings.pop(mapping.address, None)
        if file != -1:
            self._peer_mappings[mapping.address] = offset
        return mapping

    def now_ns(self):
        return self.cluster.now_ns + self._skipped_ns

    def sleep(self, ns):
        if ns >= 1_000_000:  # Waits for a link or a reset, in which nothing is simulated.
            self._skipped_ns += ns
        elif threading.current_thread().daemon:
            # A service waits for the test's threads to move time. If it moved time itself, a run
            # would be as long as they were slow. It wakes now and then, to see if it must end.
            until = self.now_ns() + ns
            with self.turns.time_moved:
                self.turns.time_moved.wait_for(lambda: self.now_ns() >= until, 0.02)
        else:
            with self.turns.take():
                self.node.device.sleep(ns)
            with self.turns.time_moved:
                self.turns.time_moved.notify_all()
            time.sleep(0)

    def _read_register(self, offset):
        if self.gone:
            return 0xFFFF_FFFF
        if offset >> registers.ADDRESS_BITS:
            return self.shell.read(offset)
        with self.turns.take():
            return self.node.device.read_register(offset)

    def _write_register(self, offset, value):
        if offset >> registers.ADDRESS_BITS:
            self.shell.write(offset, value)
        elif not self.gone:
            with self.turns.take():
                self.node.device.write_register(offset, value)

    def _touch(self, offset):
        self.touched_doorbell_pages.add(offset & -FRAME)
        return 0

    def _ring(self, offset, token):
        with self.turns.take():
            self.node.device.ring(offset, token)

    def _map(self, pointer, address, size):
        if (pointer | address | size) % FRAME or not size:
            refuse(errno.EINVAL)
        if any(at < address + size and address < at + it.size for at, it in self.iommu.items()):
            refuse(errno.EEXIST)
        buffer = Buffer(address, size, FRAME, list(range(address, address + size, FRAME)))
        if (offset := self._peer_mappings.get(pointer)) is None:
            assert address not in GPU_BAR, "a switch would send this to the GPU"
            buffer.backing = memoryview((ctypes.c_char * size).from_address(pointer)).cast("B")
            buffer.for_driver = True
        else:
            assert address == GPU_BAR.start + offset, "a switch would not translate this"
            buffer.backing = self.gpu_memory[offset : offset + size]
        with self.turns.take():
            self.iommu[address] = self.node.memory._map(buffer)

    def _unmap(self, address, size):
        assert self.iommu[address].size == size
        self.log.append("unmap")
        with self.turns.take():
            self.node.memory.free(self.iommu.pop(address))

    def _check_dma(self, *write):
        assert self.config_word(COMMAND) & BUS_MASTER
        assert not self.config_word(DEVICE_CONTROL) & (RELAXED_ORDERING | NO_SNOOP)

    def _cable(self, transit):
        """A port hears itself in loopback, and others only out of it."""
        if self.node.index in (transit.src, transit.dst):
            looped = bool(self.shell.loopback >> transit.port & 1)
            transit.drop |= looped != (transit.src == transit.dst)
