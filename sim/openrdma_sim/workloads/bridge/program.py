"""A compiled program as the GPUs of a cluster. openrdma_sim.h is the other end."""

import mmap
import os
import socket
import struct
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from openrdma_flow.shortage import check_memory

from ...cluster import Cluster
from ...cluster.node import Node
from ...world.kernel import NS, US, SimulationFault
from ...world.memory import FRAME, Buffer, round_up

_DOORBELL_BITS = 32
_LONGEST_PAUSE = 5 * US
"""Threads that wait see the clock this often, even if nothing else changes."""


class Program:
    """Starts the program, which waits for `run`. Meanwhile set up through `gpus`, one a node."""

    def __init__(self, cluster: Cluster, executable: Path, memory_bytes: int = 1 << 30) -> None:
        self._cluster = cluster
        self._used = 0
        self._written = False
        self._frames: set[int] = set()
        with ExitStack() as cleanup:
            self._socket, far_end = socket.socketpair()
            cleanup.enter_context(self._socket)
            with far_end, open(os.memfd_create("gpu memory"), "r+b") as shared:
                shared.truncate(memory_bytes)
                self._memory = memoryview(mmap.mmap(shared.fileno(), memory_bytes))
                files = (far_end.fileno(), shared.fileno())
                environment = os.environ | {"OPENRDMA_BRIDGE": f"{files[0]} {files[1]}"}
                self._process = subprocess.Popen([executable], env=environment, pass_fds=files)
            cleanup.enter_context(self._process)
            cleanup.callback(self._process.kill)
            if not (base := self._receive(1)):
                raise SimulationFault(f"{executable} ended before it reached the bridge")
            self._base = base[0]
            self.gpus = [_Gpu(self, node) for node in cluster.nodes]
            for node in cluster.nodes:
                node.bus.write_watchers.append(self._landed)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def run(self, arguments: Sequence[bytes], blocks: int = 1, threads: int = 1) -> int:
        """Gives it a struct for each node, and a kernel its grid. Returns its exit status."""
        if len(arguments) != len(self.gpus) or len(set(map(len, arguments))) != 1:
            raise ValueError(f"give {len(self.gpus)} arguments of one size, one for each node")
        cluster, last_arrival = self._cluster, 0
        cluster.flush()
        self._send(cluster.now_ns, len(arguments), blocks, threads, len(arguments[0]))
        self._socket.sendall(b"".join(arguments))
        while count := self._receive(1):
            words = self._receive(2 * count[0])
            arrivals = list(map(self._store, words[::2], words[1::2]))
            last_arrival = max([last_arrival, *arrivals])
            self._advance(last_arrival)
            self._send(cluster.now_ns, *(-(-arrival // NS) for arrival in arrivals))
        check_memory("the GPU program", self._process.wait())
        return self._process.returncode

    def share(self, node: Node, size: int) -> Buffer:
        """Memory of this node that the program has at the buffer's address."""
        start, end = self._used, self._used + round_up(size, FRAME)
        if end > len(self._memory):
            raise ValueError(f"no room for {size} more bytes: raise memory_bytes")
        self._used = end
        buffer = node.memory.allocate(size, address=self._base + start)
        buffer.backing = self._memory[start:end]
        self._frames.update(buffer.pages)
        return buffer

    def _store(self, word: int, token: int) -> int:
        node, offset = divmod(word, 1 << _DOORBELL_BITS)
        if not 0 < node <= len(self.gpus):
            raise SimulationFault(f"the program rang {word:#x}, which is no doorbell")
        return self._cluster.nodes[node - 1].gpu.store(offset, token.to_bytes(8, "little"))

    def _advance(self, last_arrival: int) -> None:
        """Until something that a thread may be waiting for has happened."""
        kernel, self._written = self._cluster.kernel, False
        until = kernel.now + (1 if kernel.now < last_arrival + NS else _LONGEST_PAUSE)
        kernel.run_until(lambda: self._written or kernel.now >= until)

    def _landed(self, axi_id: int, address: int, data: bytes) -> None:
        self._written |= address & -FRAME in self._frames

    def _send(self, *words: int) -> None:
        self._socket.sendall(struct.pack(f"{len(words)}Q", *words))

    def _receive(self, count: int) -> tuple[int, ...]:
        """Nothing, once the program has ended."""
        data = self._socket.recv(8 * count, socket.MSG_WAITALL) if count else b""
        return struct.unpack(f"{count}Q", data) if len(data) == 8 * count else ()


class _Gpu:
    def __init__(self, program: Program, node: Node) -> None:
        self._program = program
        self._node = node

    def allocate(self, size: int) -> Buffer:
        return self._program.share(self._node, size)

    def doorbell(self, offset: int) -> int:
        """No memory is there: the program's platform hands each store to the bridge."""
        return self._node.index + 1 << _DOORBELL_BITS | offset
