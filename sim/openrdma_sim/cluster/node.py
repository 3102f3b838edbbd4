"""One machine: a NIC's surroundings, with its memory, GPU, CPU and driver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from openrdma.abi.config import NicConfig
from openrdma.abi.tables import table_sizes
from openrdma.abi.token import MAX_INDICES, STATUS_LINE
from openrdma.verbs import Binding, Context, Driver, QpAttributes, QueuePair, Region, Settings

from ..checks.checkers import Checkers
from ..checks.checkers.portable import Announced
from ..ports import Nic
from ..world.bus import Bus
from ..world.cpu import Cpu, SimDevice
from ..world.cpu_time import COSTS
from ..world.fabric import Fabric
from ..world.frames import peek
from ..world.gpu import Gpu, SendQueue
from ..world.kernel import NS
from ..world.memory import FRAME, Buffer, Memory
from ..world.pcie import LINKS, PcieBus
from ..world.settings import HostSettings
from ..world.switch import Transit
from ..world.timed_driver import TimedDriver

_LEAST_ENTRIES = 4096

FrameTap = Callable[[int, int, bytes], object]
"""Takes a frame's start on the wire, its port and its bytes."""


@dataclass(frozen=True)
class Addresses:
    mac: str
    ipv4: str | None = None
    ipv6: str | None = None

    @classmethod
    def of_node(cls, index: int) -> "Addresses":
        high, low = divmod(index + 1, 256)
        return cls(
            f"02:00:00:00:{high:02x}:{low:02x}", f"10.0.{high}.{low}", f"fd00::{index + 1:x}"
        )


class Node:
    """It is its NIC's `NicOutputs`, and the fabric's `Station`."""

    nic: Nic
    driver: Driver
    cpu: Cpu

    def __init__(
        self,
        index: int,
        addresses: Addresses,
        fabric: Fabric,
        config: NicConfig,
        host: HostSettings,
        clock_mhz: float,
        seed: int,
        announced: Announced | None = None,
    ) -> None:
        kernel, rng = fabric.kernel, Random(f"node {index} {seed}")
        self.index = index
        self.addresses = addresses
        self.memory = Memory(rng)
        latency = round((host.dma_latency_ns + host.write_jitter_ns) * NS)
        self._new_checkers = partial(
            Checkers, kernel, index, config, self.memory, latency, announced
        )
        self.checkers = self._new_checkers()
        bus = (kernel, host, self.memory, self.checkers, config.beat_bytes, rng)
        self.bus = PcieBus(LINKS[host.pcie], *bus) if host.pcie in LINKS else Bus(*bus)
        # One write can clear a whole table, and takes turns with the datapath for it.
        access_cycles = 8 * max(_LEAST_ENTRIES, *table_sizes(config).values())
        self.device = SimDevice(
            kernel, self.bus, self.memory, clock_mhz, access_cycles, COSTS[host.cpu]
        )
        self.gpu = Gpu(kernel, self.bus, self.memory, rng)
        self.checks_wire = True
        """If not, the back end shows the checkers each frame itself."""
        self.tx_taps: list[FrameTap] = []
        self.rx_taps: list[FrameTap] = []
        self.arrival_watchers: list[Callable[[int, Transit], object]] = []
        """As `rx_taps`, for one that also wants the headers and what the fabric knows."""
        self.regions: dict[Buffer, Region] = {}
        """The driver's region for each registered buffer."""
        self.dma_read = self.bus.dma_read
        self.dma_write = self.bus.dma_write
        self.register_done = self.bus.register_done
        self._fabric = fabric
        self._host = host
        kernel.suspects.append(self._waits)
        fabric.attach(self, bytes.fromhex(addresses.mac.replace(":", "")))

    def plug(self, nic: Nic) -> None:
        self.nic = self.bus.nic = nic

    def open(self, settings: Settings, **options: Any) -> None:
        """Opens the driver and starts polling it."""
        self.driver = driver = TimedDriver(self.device, settings, **options)
        self.pd = driver.alloc_pd()
        latency = round(self._host.cpu_latency_ns * NS)
        self.cpu = cpu = Cpu(self._fabric.kernel, self.device, driver.poll, latency)
        self.bus.driver_memory_written = lambda at: cpu.wake() if driver.wakes_on(at) else None

    def reset(self) -> None:
        """Abandons the driver and resets an RTL NIC, outside lock step. Call `open` again after it.

        What the NIC wrote before still lands. From then on the checkers allow it no memory.
        """
        self.cpu.poll = lambda: None
        self.driver.flush()
        self.nic.reset(self._fabric.kernel.now)  # type: ignore[attr-defined]
        self.device.sleep(round(self._host.dma_latency_ns + self._host.write_jitter_ns))
        self.checkers = self.bus.monitor = self._new_checkers()
        self.regions.clear()

    def buffer(
        self,
        contents: int | bytes,
        *,
        offset: int = 0,
        page_size: int = FRAME,
        address: int | None = None,
        **registration: Any,
    ) -> Buffer:
        """Registered GPU memory, of so many zeros or with these bytes."""
        size = max(1, contents if isinstance(contents, int) else len(contents))
        buffer = self.memory.allocate(size, offset=offset, page_size=page_size, address=address)
        if not isinstance(contents, int):
            buffer.write(0, contents)
        pd = registration.pop("pd", self.pd)
        region = self.regions[buffer] = self.driver.register(
            pd, buffer.address, size, buffer.pages, page_size=page_size, **registration
        )
        buffer.key = region.key
        return buffer

    def release(self, buffer: Buffer) -> None:
        """Deregisters and unmaps it, so that any later access breaks a promise."""
        self.driver.deregister(self.regions.pop(buffer))
        self.memory.free(buffer)

    def create_qp(self, attributes: QpAttributes, *, qpn: int | None = None) -> "Endpoint":
        line = self.memory.allocate(STATUS_LINE.size)
        qp = self.driver.create_qp(self.pd, line.bus_address, attributes, qpn=qpn)
        return Endpoint(self, qp, SendQueue(line, qp.queue_depth, attributes.start_messages))

    def transmit(self, time: int, port: int, frame: bytes) -> None:
        for tap in self.tx_taps:
            tap(time, port, frame)
        if (headers := peek(frame)) and self.checks_wire:
            self.checkers.transmitted(headers)
        self._fabric.send(time, self.index, port, frame, headers)

    def receive(self, start: int, transit: Transit) -> None:
        transit.arrived = True
        for tap in self.rx_taps:
            tap(start, transit.port, transit.frame)
        for watcher in self.arrival_watchers:
            watcher(start, transit)
        if transit.headers and not transit.bad:
            self.checkers.received(transit.headers)
        self.nic.receive(self._fabric.kernel.now, transit.port, transit.frame, transit.bad)

    def set_port_up(self, mask: int) -> None:
        self.checkers.failure.ports_changed(any_up=mask != 0)
        self.nic.set_port_up(self._fabric.kernel.now, mask)

    def _waits(self) -> list[str]:
        """Only the RTL has blocks. Where none holds work, the ports may show what is missing."""
        stuck: dict[str, list[str]] = getattr(self.nic, "stuck_blocks", dict)()
        found = [f"block {name} is stuck ({', '.join(own[:4])})" for name, own in stuck.items()]
        return [f"node {self.index}: {it}" for it in found or self.checkers.unfinished()]


@dataclass
class Endpoint:
    """A QP that its node's GPU posts to."""

    node: Node
    qp: QueuePair
    queue: SendQueue

    def context(
        self, source: Buffer, destination: Buffer, flags: Buffer | None = None, **binding: Any
    ) -> Context:
        """Unless `binding` says otherwise, indices count bytes. Flush before ringing it."""
        fields: dict[str, Any] = {
            "source": self.node.regions[source],
            "src_base": source.address,
            "rkey": destination.key,
            "dst_base": destination.address,
        }
        for side, buffer in (("src", source), ("dst", destination)):
            stride = fields[f"{side}_stride"] = binding.get(f"{side}_stride", 1)
            fields[f"{side}_limit"] = min(-(-buffer.size // max(stride, 1)), MAX_INDICES)
        if flags:
            limit = min(flags.size // 4, MAX_INDICES)
            fields |= {"flag_base": flags.address, "flag_rkey": flags.key, "flag_limit": limit}
        return self.node.driver.create_context(self.qp, Binding(**fields | binding))
