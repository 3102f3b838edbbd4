"""AXI signatures, seen from the manager, with the signal names that vendor tools look for."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

OKAY = 0
SLVERR = 2
INCR = 1


def _channel(prefix: str, flow: wiring.Flow, **widths: int) -> dict[str, wiring.Member]:
    members = {prefix + name: flow(width) for name, width in widths.items()}
    return members | {f"{prefix}valid": flow(1), f"{prefix}ready": flow.flip()(1)}


def axi4(address: int, data: int, ids: int) -> wiring.Signature:
    request = {"id": ids, "addr": address, "len": 8, "size": 3, "burst": 2}
    return wiring.Signature(
        _channel("aw", Out, **request)
        | _channel("w", Out, data=data, strb=data // 8, last=1)
        | _channel("b", In, id=ids, resp=2)
        | _channel("ar", Out, **request)
        | _channel("r", In, id=ids, data=data, resp=2, last=1)
    )


def axi4_half(address: int, data: int, ids: int, *, write: bool) -> wiring.Signature:
    """The write channels or the read channels alone."""
    members = axi4(address, data, ids).members
    return wiring.Signature(
        {name: members[name] for name in members if name.startswith(("aw", "w", "b")) == write}
    )


def axi4_lite(address: int) -> wiring.Signature:
    return wiring.Signature(
        _channel("aw", Out, addr=address)
        | _channel("w", Out, data=32, strb=4)
        | _channel("b", In, resp=2)
        | _channel("ar", Out, addr=address)
        | _channel("r", In, data=32, resp=2)
    )


def tx_stream(data: int) -> wiring.Signature:
    return wiring.Signature(_channel("t", Out, data=data, keep=data // 8, last=1, dest=3, user=1))


def rx_stream(data: int) -> wiring.Signature:
    """There is no tready: a MAC cannot be stalled."""
    members = _channel("t", Out, data=data, keep=data // 8, last=1, id=3, user=1)
    del members["tready"]
    return wiring.Signature(members)
