"""On-chip RAM, counted without a synthesis: for each further QP, and for a card."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

from openrdma.abi.config import NicConfig
from openrdma.abi.records import PACKET
from openrdma_flow.boards.budget import ram_budget
from openrdma_flow.boards.catalog import boards, load_card
from openrdma_flow.design import Design

from .rows import Effort, Row, Source

_WINDOW, _FLAGS, _TOKENS = 128, 4, 16
_FEW, _MANY = 512, 4096
_TIMER_BYTES = 8
"""A deadline, a smoothed round trip and the counts of retries."""
_LEAST_RECORD = 8 + 2 + 2 + 1 + 1
"""A packet's token, context, send time, path and retries."""


def memory_bits(component: Any) -> dict[str, int]:
    """By the memory's path. One with several read ports counts once for each."""
    from amaranth.hdl import Fragment, MemoryInstance

    def walk(fragment: Any, path: tuple[str, ...]) -> Iterator[tuple[str, int]]:
        if isinstance(fragment, MemoryInstance):
            width = max(len(port._data) for port in fragment._read_ports)
            yield ".".join(path), width * fragment._data.depth * len(fragment._read_ports)
        for n, (inner, name, _) in enumerate(fragment.subfragments):
            yield from walk(inner, (*path, name or str(n)))

    return dict(walk(Fragment.get(component, None), ()))


def _bits_with(qps: int) -> dict[str, int]:
    sizes = {"window_packets": _WINDOW * qps, "flags": _FLAGS * qps, "tokens": _TOKENS * qps}
    return memory_bits(Design(NicConfig(qps=qps, **sizes)).component())  # type: ignore[arg-type]


def added_bits(few: dict[str, int], many: dict[str, int]) -> dict[str, int]:
    """By table, the most first. A table that grows may split into banks, or move to other RAM."""
    added: Counter[str] = Counter()
    for sign, memories in ((-1, few), (1, many)):
        for name, bits in memories.items():
            added[re.sub(r"_bank\d+$", "", name)] += sign * bits
    return {name: bits for name, bits in added.most_common() if bits}


@cache
def _bytes_per_qp() -> dict[str, float]:
    added = added_bits(_bits_with(_FEW), _bits_with(_MANY))
    return {name: bits / (_MANY - _FEW) / 8 for name, bits in added.items()}


def qp_bytes(effort: Effort) -> list[Row]:
    """On-chip bytes for each QP, at a 128-packet window, 4 flags and 16 tokens."""
    parts = _bytes_per_qp()
    return [
        Row(
            "qp-bytes",
            "On-chip bytes per QP",
            sum(parts.values()),
            "B",
            Source.COUNTED,
            must=560,
            goal=256,
            less_is_better=True,
            parts=parts,
        )
    ]


def ram_budgets(effort: Effort) -> list[Row]:
    """The block RAM and UltraRAM of each card's build, as a share of one die's."""
    cards = [load_card(folder) for folder in boards().values()]
    return [
        Row(
            f"ram-budget/{card.name}-{budget.kind.lower()}",
            f"{card.spec.title}: {budget}",
            100 * budget.used / budget.die,
            "%",
            Source.COUNTED,
            must=100,
            less_is_better=True,
            parts={"core": budget.core, "shell": budget.shell},
        )
        for card in cards
        if card.spec.die
        for budget in ram_budget(card.spec.die, NicConfig(ports=len(card.spec.port)))
    ]


def hardware_recovery(effort: Effort) -> list[Row]:
    """Modelled: on-chip bytes for each QP, were timers and resend state kept in hardware."""
    ours = sum(_bytes_per_qp().values())
    cases = (("least", "the least", _LEAST_RECORD), ("log", "the send log's", PACKET.size))
    return [
        Row(
            f"hardware-recovery/{name}",
            f"Bytes per QP with timers and {what} {record} B a packet on chip",
            ours + _TIMER_BYTES + _WINDOW * record,
            "B",
            Source.MODELLED,
        )
        for name, what, record in cases
    ]
