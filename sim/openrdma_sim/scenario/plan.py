"""Checks a scenario as a whole, and fits its flows to the NIC's capacities."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openrdma.abi.config import NicConfig
from openrdma.abi.records import TICK_NS
from openrdma.abi.registers import NSCC_BASE_RTT
from openrdma.abi.tables import MPR_PACKETS

from ..world.cluster import base_rtt_ns
from ..world.memory import PAGE_SIZES
from .reader import KeyFault
from .schema import MAX_FLOW_BYTES, Document, Flow

MAX_MESSAGES = 1 << 20
"""A token's indices have 20 bits."""
MAX_TOTAL_BYTES = 2 << 30
MAX_LENGTH = (1 << 20) - 1

_MAX_UNIT = (1 << 24) - 1
_MAX_RTT_NS = TICK_NS * ((1 << NSCC_BASE_RTT.bits) - 1)


@dataclass(frozen=True)
class FlowPlan:
    """One QP's traffic. `settings` has the depths that fit."""

    settings: Flow
    size: int
    file: Path | None
    mtu: int

    @property
    def messages(self) -> int:
        return max(1, -(-self.size // self.settings.message))

    @property
    def flags(self) -> int:
        return 1 if self.settings.slots else -(-self.messages // self.settings.signal_every)

    @property
    def destination_size(self) -> int:
        return min(self.size, (self.settings.slots or self.messages) * self.settings.message)

    def length(self, message: int) -> int:
        return min(self.settings.message, self.size - message * self.settings.message)


@dataclass(frozen=True)
class Scenario:
    name: str
    document: Document
    config: NicConfig
    flows: list[FlowPlan]
    notes: list[str]
    """What was shrunk to fit."""


def unit_for(length: int) -> int | None:
    """A context's unit with which a token can give this length."""
    if length <= MAX_LENGTH:
        return 1
    counts = range(-(-length // _MAX_UNIT), MAX_LENGTH + 1)
    return next((length // count for count in counts if length % count == 0), None)


def make_config(nic: Any) -> NicConfig:
    try:
        config: NicConfig = nic.nic_config()
    except ValueError as error:
        key, _, cause = str(error).partition(" ")
        raise KeyFault(f"nic.{key}", cause) from None
    return config


def plan(name: str, document: Document, folder: Path) -> Scenario:
    config = make_config(document.nic)
    if not document.flow:
        raise KeyFault("flow", 'none is given; add a [[flow]] with, say, bytes = "1 MiB"')
    if document.host.page_size not in (None, *PAGE_SIZES):
        raise KeyFault("host.page_size", "must be a power of two from 4 KiB to 2 MiB")
    if (rtt := base_rtt_ns(document.fabric, document.host)) > _MAX_RTT_NS:
        cause = f"with skew and DMA, a round trip takes {rtt} ns; the NIC's limit is {_MAX_RTT_NS}"
        raise KeyFault("fabric.latency_ns", cause)
    _check_faults(document, config)
    flows = [
        _plan_flow(f"flow.{n}", flow, document, config, folder)
        for n, flow in enumerate(document.flow)
    ]
    total = sum(flow.size * flow.settings.count for flow in flows)
    if total > MAX_TOTAL_BYTES:
        raise KeyFault("flow.bytes", f"the flows move {total} bytes in all; the limit is 2 GiB")
    return Scenario(name, document, config, *_fit(flows, config))


def _check_faults(document: Document, config: NicConfig) -> None:
    fabric = document.fabric
    limits = {
        "path": ("fabric.paths", fabric.paths),
        "port": ("nic.ports", config.ports),
        "node": ("fabric.nodes", fabric.nodes),
    }
    for n, fault in enumerate(document.fault):
        for key, (setting, limit) in limits.items():
            _check_index(f"fault.{n}.{key}", getattr(fault, key) or 0, setting, limit)


def _check_index(key: str, value: int, setting: str, limit: int) -> None:
    if value >= limit:
        raise KeyFault(key, f"{value} does not exist: {setting} is {limit}, and they count from 0")


def _plan_flow(at: str, flow: Flow, document: Document, nic: NicConfig, folder: Path) -> FlowPlan:
    for key in ("src", "dst"):
        _check_index(f"{at}.{key}", getattr(flow, key), "fabric.nodes", document.fabric.nodes)
    if flow.src == flow.dst:
        raise KeyFault(f"{at}.dst", f"is {flow.dst}, the same node as src")
    mtu = nic.mtu if flow.mtu is None else flow.mtu
    if mtu > nic.mtu:
        raise KeyFault(f"{at}.mtu", f"{mtu} is above nic.mtu, which is {nic.mtu}")
    if not getattr(nic, flow.envelope, True):
        raise KeyFault(f"{at}.envelope", f"needs nic.{flow.envelope} = true")
    if flow.slots and flow.placement != "ordered":
        raise KeyFault(f"{at}.slots", 'puts that overlap need placement = "ordered"')
    planned = FlowPlan(flow, *_source(at, flow, folder), mtu)
    if planned.messages > MAX_MESSAGES:
        cause = f"makes {planned.messages} puts; a flow has at most {MAX_MESSAGES}"
        raise KeyFault(f"{at}.message", cause)
    for length in (planned.length(0), planned.length(planned.messages - 1)):
        if unit_for(length) is None:
            cause = f"no token can give a put of {length} bytes; use a message below 16 MiB"
            raise KeyFault(f"{at}.message", cause)
    return planned


def _source(at: str, flow: Flow, folder: Path) -> tuple[int, Path | None]:
    if flow.file is None:
        if flow.bytes is None:
            raise KeyFault(f"{at}.bytes", 'is required: give a size such as "1 MiB", or a file')
        return flow.bytes, None
    if flow.bytes is not None:
        raise KeyFault(f"{at}.file", "give either bytes or file, not both")
    try:
        path = folder / Path(flow.file).expanduser()
        if path.exists() and not path.is_file():
            raise KeyFault(f"{at}.file", f"{path} is not a regular file")
        with path.open("rb") as file:
            size = file.seek(0, 2)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise KeyFault(f"{at}.file", f"cannot read {folder / flow.file}: {cause}") from None
    if size > MAX_FLOW_BYTES:
        raise KeyFault(f"{at}.file", f"{path} has {size} bytes; the limit is 1 GiB")
    return size, path


def _share(capacity: int, takers: int) -> int:
    """The largest power of two that each can have."""
    return 1 << (capacity // takers).bit_length() >> 1


def _fit(flows: list[FlowPlan], nic: NicConfig) -> tuple[list[FlowPlan], list[str]]:
    qps: Counter[int] = Counter()
    ordered: Counter[int] = Counter()
    for flow in (flow.settings for flow in flows):
        qps.update({flow.src: flow.count, flow.dst: flow.count})
        ordered[flow.dst] += flow.count * (flow.placement == "ordered")
    _check_room(max(qps.values()), max(ordered.values()), nic)
    fitted, notes = [], []
    for plan in flows:
        flow = plan.settings
        both = max(qps[flow.src], qps[flow.dst])
        window = _share(nic.window_packets, both)
        if flow.placement == "ordered":
            window = min(window, _share(nic.reorder_pages, ordered[flow.dst]))
        depths = {
            "queue_depth": min(flow.queue_depth, _share(nic.tokens, qps[flow.src])),
            "mpr": min(flow.mpr, window // MPR_PACKETS),
            "max_wimm": min(flow.max_wimm, _share(nic.flags, both)),
        }
        for key, depth in depths.items():
            if depth != getattr(flow, key):
                notes.append(f"{key} is {depth}, not {getattr(flow, key)}, to fit the NIC")
        fitted += [
            FlowPlan(flow.model_copy(update=depths), plan.size, plan.file, plan.mtu)
        ] * flow.count
    return fitted, list(dict.fromkeys(notes))


def _check_room(qps: int, ordered: int, nic: NicConfig) -> None:
    needs = {
        "qps": qps,
        "tokens": 2 * qps,
        "flags": qps,
        "window_packets": MPR_PACKETS * qps,
        "reorder_pages": MPR_PACKETS * ordered,
    }
    for setting, need in needs.items():
        if need > getattr(nic, setting):
            cause = f"is {getattr(nic, setting)}, but one node's flows need {need}"
            raise KeyFault(f"nic.{setting}", cause)
