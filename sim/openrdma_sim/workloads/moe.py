"""Mixture-of-experts dispatch and combine, in the shapes of DeepEP's low-latency mode."""

import struct
from collections import Counter, defaultdict
from collections.abc import Sequence
from os.path import expanduser
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from openrdma_flow.text_tables import named_by

from ..world.gpu import Steps
from ..world.settings import Nanoseconds, Whole
from .job import Job
from .routing import MAX_TOKENS, MAX_TOP_K, Routing, read_routing
from .warp import Warp
from .workload import SlotSize, Warps, Workload

_NO_EXPERT = 0xFFFF


class Moe(Workload):
    tokens: Whole = Field(default=128, ge=1, le=MAX_TOKENS)
    top_k: Whole = Field(default=8, ge=1, le=MAX_TOP_K)
    experts: Whole = Field(default=256, ge=1, le=4096)
    dispatch_bytes: SlotSize = 7408
    combine_bytes: SlotSize = 14336
    expert_ns: Nanoseconds = 0
    warps: Warps = 32
    trace: str | None = None
    """A file with each token's experts. It takes the place of `tokens` and `top_k`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.trace is not None:
            return self
        if self.top_k > self.experts:
            raise ValueError(f"top_k = {self.top_k} is above experts = {self.experts}")
        return self

    def in_folder(self, folder: Path) -> Self:
        if self.trace is None:
            return self
        return self.model_copy(update={"trace": str(folder / expanduser(self.trace))})

    def routing(self, job: Job) -> Routing:
        if self.trace is not None:
            with named_by("moe.trace", self.trace, Path()) as file:
                return read_routing(file, job.ranks, self.experts)
        return [
            [rng.sample(range(self.experts), self.top_k) for _ in range(self.tokens)]
            for rng in (job.random("router", rank) for rank in range(job.ranks))
        ]

    def declare(self, job: Job) -> None:
        job.kernel(self.warps)(_Layer(self, job).moe)


def _tokens_by_expert(choices: Sequence[Sequence[int]]) -> dict[int, list[tuple[int, int]]]:
    """Each token that chose it, and its place among that token's experts."""
    tokens = defaultdict(list)
    for token, chosen in enumerate(choices):
        for place, expert in enumerate(chosen):
            tokens[expert].append((token, place))
    return tokens


class _Layer:
    """Expert e is on rank e mod ranks. Its inbox has a *cell* of slots for each rank."""

    def __init__(self, shape: Moe, job: Job) -> None:
        self._job, self._choices = job, shape.routing(job)
        tokens = max(map(len, self._choices))
        top_k = max(len(chosen) for own in self._choices for chosen in own)
        self._shape = shape = shape.model_copy(update={"tokens": tokens, "top_k": top_k})
        # A token's index and its experts tell an expert where its answer goes.
        self._header = struct.Struct(f"<{1 + top_k}H")
        if shape.dispatch_bytes < (least := self._header.size):
            raise ValueError(f"dispatch_bytes must be at least {least}, for a token's header")
        self._loads = [Counter(e for chosen in own for e in chosen) for own in self._choices]
        self._askers = [_tokens_by_expert(own) for own in self._choices]
        # Arrays are as large as this routing needs. For the worst case, 64 ranks would take 15 GB.
        self._cell_slots = max(max(load.values(), default=0) for load in self._loads)
        rows = Counter(e % job.ranks for load in self._loads for e in load.elements())
        cells = -(-shape.experts // job.ranks) * job.ranks

        self._tokens = job.slots(shape.tokens, shape.dispatch_bytes)
        self._inbox = job.slots(cells * self._cell_slots, shape.dispatch_bytes)
        self._rows = job.slots(max(rows.values()), shape.combine_bytes)
        self._answers = job.slots(shape.tokens * shape.top_k, shape.combine_bytes)
        self._counts, self._answered = job.flags(cells), job.flags(shape.experts)
        self._sent, self._rows_used = job.flags(shape.experts), job.flags(1)
        self._out = job.channel(self._tokens, self._inbox, self._counts)
        self._back = job.channel(self._rows, self._answers, self._answered)

    def moe(self, warp: Warp) -> Steps:
        yield from self._dispatch(warp)
        cells = yield from self._receive(warp)
        warp.mark("dispatch")
        yield from warp.sync()
        yield from warp.compute(self._shape.expert_ns)
        for expert, rank, slots in cells:
            yield from self._answer(warp, expert, rank, slots)
        yield from self._combine(warp)
        warp.mark("combine")

    def _dispatch(self, warp: Warp) -> Steps:
        ranks = self._job.ranks
        for token in warp.share(len(self._choices[warp.rank])):
            warp.write(self._tokens, token, self._token(warp.rank, token))
            for expert in self._choices[warp.rank][token]:
                first = self._cell(expert, warp.rank) * self._cell_slots
                slot = first + warp.add(self._sent, expert)
                yield from warp.put(self._out, expert % ranks, token, slot)
        yield from warp.sync()
        for expert in warp.share(self._shape.experts):
            # One more than the count, so that an expert without tokens hears too.
            count = warp.add(self._sent, expert, 0) + 1
            yield from warp.signal(self._out, expert % ranks, self._cell(expert, warp.rank), count)

    def _receive(self, warp: Warp) -> Steps:
        """Returns each of this warp's cells: its expert, its sender and its filled slots."""
        ranks, cells = self._job.ranks, []
        experts = range(warp.rank, self._shape.experts, ranks)
        for n in warp.share(len(experts) * ranks):
            expert, rank = experts[n // ranks], (warp.rank + n) % ranks
            cell = self._cell(expert, rank)
            count = (yield from warp.wait(self._counts, cell)) - 1
            what = f"rank {rank}'s count for expert {expert}"
            warp.check(count.to_bytes(4), self._loads[rank][expert].to_bytes(4), what)
            slots = range(cell * self._cell_slots, cell * self._cell_slots + count)
            for slot in slots:
                found = warp.read(self._inbox, slot)
                token = self._header.unpack_from(found)[0] % len(self._choices[rank])
                warp.check(found, self._token(rank, token), f"token {token} of rank {rank}")
            cells.append((expert, rank, slots))
        return cells

    def _answer(self, warp: Warp, expert: int, rank: int, slots: range) -> Steps:
        moves = []
        for slot in slots:
            token, *chosen = self._header.unpack_from(warp.read(self._inbox, slot))
            row = warp.add(self._rows_used, 0)
            warp.write(self._rows, row, self._output(expert, rank, token))
            moves.append((row, token * self._shape.top_k + chosen.index(expert)))
        yield from warp.scatter(self._back, rank, moves)
        yield from warp.signal(self._back, rank, expert, 1)

    def _combine(self, warp: Warp) -> Steps:
        for expert in warp.share(self._shape.experts):
            yield from warp.wait(self._answered, expert)
            for token, place in self._askers[warp.rank].get(expert, ()):
                found = warp.read(self._answers, token * self._shape.top_k + place)
                expected = self._output(expert, warp.rank, token)
                warp.check(found, expected, f"expert {expert}'s answer")

    def _cell(self, expert: int, rank: int) -> int:
        return expert - expert % self._job.ranks + rank

    def _token(self, rank: int, token: int) -> bytes:
        chosen = self._choices[rank][token]
        padding = [_NO_EXPERT] * (self._shape.top_k - len(chosen))
        header = self._header.pack(token, *chosen, *padding)
        return header + self._job.pattern(self._tokens.size - len(header), "token", rank, token)

    def _output(self, expert: int, rank: int, token: int) -> bytes:
        return self._job.pattern(self._rows.size, "output", expert, rank, token)
