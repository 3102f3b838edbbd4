"""Takes each transaction on a NIC's ports to the checkers that it concerns."""

from openrdma.abi import registers
from openrdma.abi.config import NicConfig
from openrdma.abi.records import EVENT, AxiId
from openrdma.abi.token import STATUS_LINE
from openrdma.abi.wire import Opcode, Syndrome

from ...world.frames import Headers
from ...world.kernel import NS, Kernel
from ...world.memory import Buffer, Memory, Place
from .failure import Failure
from .placement import Placement
from .portable import Announced, PortableFlags
from .promises import BrokenPromise, Promise
from .recovery import Recovery
from .sources import Sources
from .submission import Submission
from .tables import Tables

_RECORD = int(AxiId.RECORD)
_TRIMMED = (registers.DSCP_TRIMMED, registers.DSCP_LASTHOP)
_ADDRESSES = (registers.MAC, registers.IPV4_ADDRESS, registers.IPV6_ADDRESS)


class Checkers:
    def __init__(
        self,
        kernel: Kernel,
        node: int,
        config: NicConfig,
        memory: Memory,
        dma_latency: int,
        announced: Announced | None = None,
    ) -> None:
        """The checkers of a cluster's nodes share one `announced`."""
        self.waived: set[Promise] = set()
        """For a test that breaks the NIC's own rules of use."""
        self.tables = tables = Tables(config)
        self.failure = Failure(kernel, tables, memory, self._report, dma_latency)
        self._sources = Sources(tables)
        announced = set() if announced is None else announced
        self.portable = PortableFlags(tables, announced, self._report)
        self.submission = Submission(
            tables, self._sources, self.portable, self._report, self.failure.must_stop
        )
        self.placement = Placement(tables, self._report)
        self.recovery = Recovery(tables, self._report)
        self._kernel = kernel
        self._node = node
        self._trimmed = {register.offset: register.reset for register in _TRIMMED}
        self._addresses: set[bytes] = set()
        self._events = range(0)
        self._status_lines: dict[int, int] = {}

    def register_written(self, offset: int, value: int) -> None:
        tables = self.tables
        tables.written(offset, value)
        if offset in self._trimmed:
            self._trimmed[offset] = value
        elif registers.MAC.offset <= offset < registers.UDP_PORT.offset:
            mac, *ips = (tables.register(own).to_bytes(own.bits // 8) for own in _ADDRESSES)
            self._addresses = {mac + ip for ip in ips}
        elif registers.EVENT_BASE.offset <= offset <= registers.EVENT_BITS.offset:
            base = tables.register(registers.EVENT_BASE)
            self._events = range(base, base + (EVENT.size << tables.register(registers.EVENT_BITS)))

    def register_read(self, offset: int, value: int) -> None:
        self.tables.read(offset, value)

    def doorbell(self, offset: int, data: bytes) -> None:
        self.submission.doorbell(offset, data)

    def transmitted(self, headers: Headers) -> None:
        index = self.tables.sender(headers.destination_ip, headers.dqp)
        if index is None:
            return
        if headers.is_write and headers.payload_size >= 0:
            # A portable flag's payload comes from its token, and is not fetched.
            is_flag = self.portable.sent(index, headers)
            self.recovery.sent(index, headers, 0 if is_flag else headers.payload_size)
            if not headers.resent:
                self.submission.sent(index, headers)
        elif headers.opcode == Opcode.ACK:
            if headers.after_bth[0] == Syndrome.ACK:
                self.placement.acknowledged(index, headers.psn)
            else:
                self.failure.must_stop(index, "sent a NAK")

    def received(self, headers: Headers) -> None:
        if headers.opcode == Opcode.ACK:
            self.portable.acknowledged(headers)
        elif not headers.is_write:
            self.recovery.feedback(headers)
        elif headers.dscp not in self._trimmed.values() and headers.destination in self._addresses:
            self.placement.arrived(headers, self.portable.is_announced(headers))

    def fetched(self, address: int, size: int, place: Place, failed: bool) -> None:
        self.submission.fetched(address, size)
        self.recovery.fetched(size)
        if place is None:
            self._report(Promise.ONE_STORE, f"it read {address:#x}, unmapped or across 4 KiB")
        elif failed and not place[0].for_driver:
            self.failure.read_failed(self._sources.readers(address, size))

    def landed(self, axi_id: int, address: int, data: bytes, place: Place, failed: bool) -> None:
        if place is None:
            self._report(Promise.EXACTLY_ONCE, f"it wrote {address:#x}, unmapped or across 4 KiB")
            return
        buffer, at = place
        if at < buffer.lead or at + len(data) > buffer.lead + buffer.size:
            self._report(Promise.EXACTLY_ONCE, f"it wrote guard bytes at {address:#x}")
        elif axi_id != _RECORD and (piece := self.placement.claim(address, data)):
            if failed:
                self.failure.must_stop(piece.packet.window.index, "had a write fail")
                self.placement.refused(piece, len(data))
            else:
                self.placement.stored(piece, len(data))
        elif address in self._events:
            for start in range(0, len(data), EVENT.size):
                event = EVENT.decode(data[start:])
                self.recovery.event(event)
                self.failure.event(event)
        elif (index := self._line_owner(address, buffer, len(data))) is not None:
            if address % STATUS_LINE.size == 0 and any(data[8:12]):
                self.failure.must_stop(index, "showed the GPU an error")
        elif not buffer.for_driver:
            detail = f"no packet in any window asks for the {len(data)} bytes at {address:#x}"
            self._report(Promise.EXACTLY_ONCE, detail)

    def unfinished(self) -> list[str]:
        """What each QP has yet to send or to place."""
        return [*self.submission.unsent(), *self.placement.unplaced()]

    def _line_owner(self, address: int, buffer: Buffer, size: int) -> int | None:
        """The QP whose status line this write lies in."""
        if buffer.for_driver or address % STATUS_LINE.size + size > STATUS_LINE.size:
            return None
        line, qps = address // STATUS_LINE.size, self.tables.qps
        if qps.get(self._status_lines.get(line, -1), {}).get("status_line") != line:
            self._status_lines = {qp["status_line"]: index for index, qp in qps.items()}
        return self._status_lines.get(line)

    def _report(self, promise: Promise, detail: str) -> None:
        if promise not in self.waived:
            self._kernel.fail(BrokenPromise(promise, self._node, self._kernel.now // NS, detail))
