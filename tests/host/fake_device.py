"""A Device that keeps what the driver writes, and reports only what a test tells it to."""

from collections import defaultdict

from openrdma import abi
from openrdma.abi import registers, tables
from openrdma.abi.config import NicConfig
from openrdma.abi.records import (
    COMPLETION,
    EVENT,
    PACKET,
    PROGRESS,
    RAW_SLOT,
    RAW_TRAILER,
    TICK_NS,
    PacketKind,
)
from openrdma.verbs import Binding, Driver, PeerInfo, QpAttributes, Settings

NODE = {"mac": "02:00:00:00:00:01", "ipv4": "192.0.2.1", "ipv6": "2001:db8::1"}
PEER = PeerInfo(0x99, "02:00:00:00:00:02", "192.0.2.2", "2001:db8::2")
STATUS_LINE = 0x7000_0000


class Buffer:
    def __init__(self, bus_address, size):
        self.bus_address, self.size, self.data = bus_address, size, bytearray(size)

    def read(self, offset, size):
        assert offset + size <= self.size
        return bytes(self.data[offset : offset + size])

    def write(self, offset, data):
        assert offset + len(data) <= self.size
        self.data[offset : offset + len(data)] = data


class FakeDevice:
    clock_mhz = 250

    def __init__(self, config=None):
        self.config = config or NicConfig()
        self.words = defaultdict(int)
        self.words[registers.ID.offset] = registers.IDENTITY
        self.words[registers.ABI_VERSION.offset] = abi.VERSION
        self.words[registers.READY.offset] = 1
        for name, register in registers.CAPACITIES.items():
            self.words[register.offset] = int(getattr(self.config, name))
        self.tables = defaultdict(dict)
        self.history = []  # (table name, index) for each table write, and "fence"
        self.commands, self.doorbells, self.buffers = [], [], []
        self.now = self.reads = self.writes = 0
        self.on_sleep = None
        self._next_address = 1 << 32
        self._produced = {}

    def read_register(self, offset):
        self.reads += 1
        return self.words[offset]

    def write_register(self, offset, value):
        assert 0 <= value < 1 << 32
        self.writes += 1
        if offset == registers.FENCE.offset:
            self.history.append("fence")
            return
        self.words[offset] = value
        if offset == registers.TABLE_WRITE.offset:
            self._write_table(**registers.TABLE_SELECT.unpack(value))
        elif offset == registers.COMMAND.offset + 4 * (registers.COMMAND.words - 1):
            self.commands.append(PACKET.unpack(self.register(registers.COMMAND)))

    def ring(self, offset, token):
        self.doorbells.append((offset, token))

    def allocate(self, size, align=4096):
        address = self._next_address + -self._next_address % align
        self._next_address = address + size
        self.buffers.append(Buffer(address, size))
        return self.buffers[-1]

    def free(self, buffer):
        self.buffers.remove(buffer)

    def now_ns(self):
        return self.now

    def sleep(self, ns):
        self.now += ns
        if self.on_sleep:
            self.on_sleep()

    def register(self, register):
        return sum(self.words[register.offset + 4 * n] << 32 * n for n in range(register.words))

    def entry(self, table, index):
        return table.unpack(self.tables[table].get(index, 0))

    def take_commands(self, kind):
        taken = [command for command in self.commands if command["kind"] == kind]
        self.commands = [command for command in self.commands if command["kind"] != kind]
        return taken

    def store(self, address, data):
        buffer = self._buffer_at(address)
        buffer.write(address - buffer.bus_address, data)

    def publish(self, qp, **fields):
        fields = {"generation": qp.generation, "cwnd": 200_000, "time": self.tick} | fields
        address = self.register(registers.PROGRESS_BASE) + PROGRESS.size * qp.index
        self.store(address, PROGRESS.encode(published=1, **fields))

    def log(self, qp, psn, **fields):
        entry = self.entry(tables.QP, qp.index)
        fields = {"generation": qp.generation, "value": 4096, "time": self.tick} | fields
        address = entry["log_base"] * 4096 + psn % (1 << entry["log_bits"]) * PACKET.size
        self.store(address, PACKET.encode(logged=1, psn=psn, qp=qp.index, **fields))

    def report(self, qp, kind, **fields):
        fields = {"generation": qp.generation, "time": self.tick} | fields
        slot, sequence = self._produce(
            registers.EVENT_CONSUMED, self.register(registers.EVENT_BITS)
        )
        event = EVENT.encode(kind=kind, qp=qp.index, sequence=sequence, **fields)
        self.store(self.register(registers.EVENT_BASE) + slot * EVENT.size, event)

    def complete(self, qp, **fields):
        ring = registers.PAGED_RING.unpack(self.register(registers.COMPLETION_RING))
        slot, sequence = self._produce(registers.COMPLETION_CONSUMED, ring["size_bits"])
        entry = COMPLETION.encode(qp=qp.index, written=1, sequence=sequence, **fields)
        self.store(self._paged(ring["first_page"], slot * COMPLETION.size), entry)

    def receive(self, frame, port=0, fails=False):
        ring = registers.PAGED_RING.unpack(self.register(registers.RAW_RING))
        slot, sequence = self._produce(registers.RAW_CONSUMED, ring["size_bits"])
        if fails:
            return
        trailer = RAW_TRAILER.encode(length=len(frame), port=port, sequence=sequence & 0xFFFF)
        address = self._paged(ring["first_page"], slot * RAW_SLOT)
        self.store(address, frame.ljust(RAW_SLOT - len(trailer), b"\0") + trailer)

    def sent_frames(self):
        """The port and bytes of each RAW command, read through its context and region."""
        frames = []
        for command in self.take_commands(PacketKind.RAW):
            context = self.entry(tables.CONTEXT, command["context"])
            region = self.entry(tables.REGION, context["lkey"] % self.config.regions)
            assert region["key"] == context["lkey"]
            va = context["src_base"] + command["source"] * context["src_stride"]
            address = self._paged(region["page_bias"], va)
            buffer = self._buffer_at(address)
            frame = buffer.read(address - buffer.bus_address, command["value"])
            frames.append((command["ev"] // self.config.evs_per_port, frame))
        return frames

    @property
    def tick(self):
        return self.register(registers.TIME) + self.now // TICK_NS & 0xFFFF_FFFF

    def _produce(self, consumed, size_bits):
        count = self._produced.setdefault(consumed, self.register(consumed))
        assert count - self.register(consumed) & 0xFFFF_FFFF < 1 << size_bits, "the ring is full"
        self._produced[consumed] += 1
        return count % (1 << size_bits), count + 1 & 0xFFFF_FFFF

    def _paged(self, first_page, offset):
        page = self.entry(tables.PAGE, (first_page + offset // 4096) % self.config.pages)
        return page["frame"] * 4096 + offset % 4096

    def _buffer_at(self, address):
        return next(it for it in self.buffers if 0 <= address - it.bus_address < it.size)

    def _write_table(self, table, index):
        layout = tables.TABLES[table - 1]
        for more in range(self.register(registers.TABLE_MORE) + 1):
            self.tables[layout][index + more] = self.register(registers.TABLE_DATA)
        self.history.append((layout.name, index))
        for register in (registers.TABLE_DATA, registers.TABLE_MORE):
            for word in range(register.words):
                self.words[register.offset + 4 * word] = 0


class Host:
    """A driver on a FakeDevice, with a protection domain."""

    def __init__(self, config=None, policy=(), **settings):
        self.device = FakeDevice(config)
        self.nic = Driver(self.device, Settings(**NODE | settings), *policy)
        self.pd = self.nic.alloc_pd()

    def region(self, pages=1, pd=None, **options):
        frames = range(1 << 40, (1 << 40) + 4096 * pages, 4096)
        return self.nic.register(pd or self.pd, 0x10000, 4096 * pages, frames, **options)

    def qp(self, status_line=STATUS_LINE, qpn=None, **attributes):
        return self.nic.create_qp(self.pd, status_line, QpAttributes(**attributes), qpn=qpn)

    def connected(self, paths=None, peer=PEER, **attributes):
        qp = self.qp(**attributes)
        qp.connect(peer, paths)
        return qp

    def context(self, qp, region):
        return self.nic.create_context(qp, Binding(region, region.address, 7, 0x5000))

    def run(self, ns):
        """Polls whenever the driver asks, and checks that polling never reads a register."""
        until, reads = self.device.now + ns, self.device.reads
        while (wake := self.nic.poll()) is not None and wake <= until:
            assert wake > self.device.now
            self.device.now = wake
        self.device.now = until
        assert self.device.reads == reads
        return wake
