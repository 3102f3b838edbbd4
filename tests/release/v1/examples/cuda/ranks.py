"""Sets up one rank of each example and checks its results, on a real GPU or a simulated one."""

import struct
from random import Random

from openrdma.gpu import HANDLE, GpuQueue, describe, register
from openrdma.verbs import Binding, PeerInfo

WORD = 4


class Rank:
    """Buffers, and a QP to each other rank. Hand each its `offer`, then `accept` theirs."""

    kernel = None
    """The entry of its source file, unless that is a program with a `main`."""
    blocks = threads = 1
    inboxes = 1
    """`target` is this many times the size of `source`."""
    flag_by_destination = False

    def __init__(self, driver, gpu, rank, ranks, attributes):
        self.rank, self.ranks = rank, ranks
        self.slot_bytes = WORD * self.words
        self.source = gpu.allocate(self.slots * self.slot_bytes)
        self.target = gpu.allocate(self.inboxes * self.source.size)
        self.flags = gpu.allocate(WORD * self.inboxes * self.slots)
        self.work, self.error = gpu.allocate(4096), gpu.allocate(WORD)
        self.handles = gpu.allocate(ranks * HANDLE.size)
        pd = driver.alloc_pd()
        self.regions = [register(driver, pd, it) for it in (self.source, self.target, self.flags)]
        peers = (peer for peer in range(ranks) if peer != rank)
        self.queues = {peer: GpuQueue(driver, pd, gpu, attributes) for peer in peers}

    def offer(self, peer):
        _, target, flags = self.regions
        return {
            "qp": self.queues[peer].qp.info().to_dict(),
            "target": [target.key, target.address],
            "flags": [flags.key, flags.address],
        }

    def accept(self, peer, offer):
        queue = self.queues[peer]
        queue.qp.connect(PeerInfo.from_dict(offer["qp"]))
        binding = Binding(
            self.regions[0],
            self.source.address,
            *offer["target"],
            src_stride=self.slot_bytes,
            dst_stride=self.slot_bytes,
            src_limit=self.slots,
            dst_limit=self.inboxes * self.slots,
            unit=WORD,
            flag_rkey=offer["flags"][0],
            flag_base=offer["flags"][1],
            flag_limit=self.inboxes * self.slots,
            flag_by_destination=self.flag_by_destination,
        )
        self.handles.write(peer * HANDLE.size, queue.bind(binding))

    def argument(self, timeout_ns):
        """A `Rank` of rank.h."""
        buffers = (self.handles, self.source, self.target, self.flags, self.work, self.error)
        sizes = (self.rank, self.ranks, self.slots, self.words)
        return struct.pack("6Q4IQ", *(buffer.address for buffer in buffers), *sizes, timeout_ns)

    def result(self):
        """A line to print. Raises if the run went wrong."""
        if status := words(self.error, 0, 1)[0]:
            raise RuntimeError(f"rank {self.rank}: {describe(status)}")
        return f"rank {self.rank}: {self.check()}"

    def expect(self, found, wanted):
        if found != wanted:
            raise RuntimeError(f"rank {self.rank}: wrong data")


class PingPong(Rank):
    file, kernel = "ping_pong.cu", "ping_pong"
    slots, words = 20, 2

    def check(self):
        sent = (2 * slot + 1 - self.rank for slot in range(self.slots))
        wanted = [first + n for first in sent for n in range(self.words)]
        self.expect(words(self.target, 0, len(wanted)), wanted)
        return f"{self.slots} round trips of {words(self.work, 0, 1)[0] / 1000:.1f} us"


class MoeDispatch(Rank):
    file, kernel = "moe_dispatch.cu", "moe_dispatch"
    slots, words, threads = 72, 7408 // WORD, 32
    experts_per_rank, top_k = 2, 2

    def __init__(self, driver, gpu, rank, ranks, attributes):
        self.blocks = self.inboxes = self.experts_per_rank * ranks
        super().__init__(driver, gpu, rank, ranks, attributes)
        tokens, choices = zip(*self.batch(rank), strict=True)
        self.source.write(0, b"".join(tokens))
        self.work.write(0, b"".join(struct.pack(f"{self.top_k}I", *it) for it in choices))

    def batch(self, rank):
        """Each token of a rank, with its experts."""
        rng = Random(rank)
        return [
            (rng.randbytes(self.slot_bytes), rng.sample(range(self.blocks), self.top_k))
            for _ in range(self.slots)
        ]

    def check(self):
        counts = [flag - 1 for flag in words(self.flags, 0, self.inboxes)]
        for inbox, count in enumerate(counts):
            own, sender = divmod(inbox, self.ranks)
            expert = self.rank * self.experts_per_rank + own
            wanted = [token for token, experts in self.batch(sender) if expert in experts]
            self.expect(count, len(wanted))
            found = self.target.read(inbox * self.source.size, count * self.slot_bytes)
            self.expect(found, b"".join(wanted))
        return f"{sum(counts)} tokens reached its {self.experts_per_rank} experts"


class Threads(Rank):
    file, flag_by_destination = "threads.cpp", True
    slots, words = 96, 2500

    def check(self):
        flags = [flag for flag in words(self.flags, 0, self.slots) if flag]
        return f"{len(flags)} messages arrived"


EXAMPLES = {"ping_pong": PingPong, "moe_dispatch": MoeDispatch, "threads": Threads}


def words(buffer, first, count):
    return list(struct.unpack(f"{count}I", buffer.read(WORD * first, WORD * count)))
