"""How a difference between a NIC and the model is found and told."""

from collections.abc import Mapping
from typing import Any

from ...model.codec import DecodeError, decode, describe
from ...model.serial import unwrap


class Mismatch(Exception):
    """`model` is what the model has or allows, and `nic` what the NIC did."""

    def __init__(self, field: str, model: object, nic: object) -> None:
        super().__init__(field, model, nic)
        self.field, self.model, self.nic = field, model, nic
        self.node = self.time = self.cycle = 0

    def __str__(self) -> str:
        return (
            f"lock step: at {self.time / 1000:.0f} ns (cycle {self.cycle}), node {self.node}, "
            f"{self.field}: the model has {_show(self.model)}, the NIC {_show(self.nic)}"
        )


class Unsupported(Mismatch):
    """The NIC dropped or refused frames for want of room, and does not say which."""

    def __str__(self) -> str:
        return (
            f"lock step cannot follow a run with {self.field}: node {self.node} counted "
            f"{self.nic} by {self.time / 1000:.0f} ns. Raise nic.rx_buffer_bytes or lower the load"
        )


def _show(value: object) -> str:
    return f"{value} ({value:#x})" if type(value) is int and value > 9 else str(value)


def same(field: str, model: object, nic: object) -> None:
    if model != nic:
        raise Mismatch(field, model, nic)


def within(field: str, low: int, high: int, nic: int, bits: int) -> int:
    """Checks a counter that wraps at `bits`, and returns it unwrapped."""
    value, mask = unwrap(nic, high, bits), (1 << bits) - 1
    if not low <= value <= high:
        raise Mismatch(field, f"{low & mask} to {high & mask}" if low < high else low & mask, nic)
    return value


def same_fields(what: str, model: Mapping[str, Any], nic: Mapping[str, Any]) -> None:
    for name, value in model.items():
        if isinstance(value, Mapping):
            same_fields(f"{what} {name}", value, nic.get(name, {}))
        else:
            same(f"{what}.{name}", value, nic.get(name))


def same_bytes(what: str, model: bytes, nic: bytes) -> None:
    if model == nic:
        return
    same(f"{what} length", len(model), len(nic))
    for at, (ours, theirs) in enumerate(zip(model, nic, strict=True)):
        same(f"{what} byte {at}", ours, theirs)


def same_frame(what: str, model: bytes, nic: bytes) -> None:
    """Names a field where it can, and a cause before the lengths and sums that follow from it."""
    if model == nic:
        return
    try:
        ours, theirs = decode(model, range(1 << 16), ()), decode(nic, range(1 << 16), ())
    except DecodeError:
        return same_bytes(what, model, nic)
    headers = [(name, value) for name, value in describe(ours).items() if "_hex" not in name]
    same_fields(what, {"bth": dict(headers)["bth"]}, describe(theirs))
    same_bytes(f"{what} payload", ours.payload, theirs.payload)
    same_fields(what, dict(reversed(headers)), describe(theirs))
    same_bytes(what, model, nic)
