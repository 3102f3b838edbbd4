"""Handshakes, written once. `valid` never waits for `ready`."""

from collections.abc import Sequence
from typing import TypeAlias

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import stream

from .bits import any_of, lowest, named

Stream: TypeAlias = stream.Interface


def pulses(shape: ShapeLike) -> stream.Signature:
    """A stream that cannot be stalled."""
    return stream.Signature(shape, always_ready=True)


def stallable(port: Stream) -> bool:
    return isinstance(getattr(port, "ready", None), Signal)


def new_stream(shape: ShapeLike, name: str) -> Stream:
    return stream.Signature(shape).create(path=(name,))


def new_pulses(shape: ShapeLike, name: str) -> Stream:
    return pulses(shape).create(path=(name,))


def fired(port: Stream) -> Value:
    return port.valid & port.ready


def free(o: Stream) -> Value:
    """Whether a registered output can be loaded in this cycle."""
    return ~o.valid | o.ready


def drain(m: Module, *outputs: Stream) -> None:
    """Lower the `valid` of registered outputs once taken. Later statements may raise it again."""
    for o in outputs:
        with m.If(o.ready):
            m.d.sync += o.valid.eq(0)


def link(m: Module, source: Stream, sink: Stream) -> None:
    m.d.comb += [sink.valid.eq(source.valid), sink.payload.eq(source.payload)]
    if stallable(source):
        m.d.comb += source.ready.eq(sink.ready)


def skid(m: Module, name: str, i: Stream) -> Stream:
    """Register `ready`, to cut a stall path. Full rate, latency 0."""
    o = new_stream(i.payload.shape(), name)
    parked = Signal(name=f"{name}_parked")
    spare = Signal.like(i.payload, name=f"{name}_spare", reset_less=True)
    m.d.comb += [
        i.ready.eq(~parked),
        o.valid.eq(i.valid | parked),
        o.payload.eq(Mux(parked, spare, i.payload)),
    ]
    m.d.sync += parked.eq(o.valid & ~o.ready)
    with m.If(~parked):
        m.d.sync += spare.eq(i.payload)
    return o


def merge(m: Module, name: str, sources: Sequence[Stream]) -> Stream:
    """The first source with something to give goes into a register. Latency 1."""
    o = new_stream(sources[0].payload.shape(), name)
    grant = named(m, f"{name}_grant", lowest(Cat(source.valid for source in sources)))
    for n, source in enumerate(sources):
        m.d.comb += source.ready.eq(free(o) & ~Cat(s.valid for s in sources[:n]).any())
    with m.If(free(o)):
        m.d.sync += o.valid.eq(grant.any())
        with m.If(grant.any()):
            m.d.sync += o.payload.eq(
                any_of([Mux(grant[n], Value.cast(s.payload), 0) for n, s in enumerate(sources)])
            )
    return o


def fork(m: Module, name: str, i: Stream, *branches: tuple[Stream, ValueLike]) -> None:
    """Offer `i` to each (stream, wanted) at once; it is taken when all that want it have it.

    The caller drives the payloads.
    """
    served = Signal(len(branches), name=f"{name}_served")
    done = Signal(len(branches), name=f"{name}_done")
    for n, (o, wanted) in enumerate(branches):
        m.d.comb += o.valid.eq(i.valid & wanted & ~served[n])
        m.d.comb += done[n].eq(served[n] | o.ready | (Value.cast(wanted) == 0))
    m.d.comb += i.ready.eq(done.all())
    m.d.sync += served.eq(Mux(i.valid & ~i.ready, done, 0))


def bounded_priority(
    m: Module, name: str, first: Value, second: Value, taken: Value, run: int
) -> Value:
    """An arbiter: whether `first` wins, which it does up to `run` times while `second` waits."""
    streak = Signal(range(run + 1), name=f"{name}_streak")
    spent = Signal(name=f"{name}_spent")
    grant = named(m, f"{name}_grant", first & ~(second & spent))
    with m.If(taken):
        m.d.sync += streak.eq(Mux(grant & second, streak + 1, 0))
        m.d.sync += spent.eq(grant & second & (streak == run - 1))
    return grant


def await_response(
    m: Module, name: str, requests: Stream, asked: Value, responses: Stream
) -> Stream:
    """Hold each request that `asked` until the next response is there, and take both together."""
    o = new_stream(requests.payload.shape(), name)
    m.d.comb += [
        o.valid.eq(requests.valid & (responses.valid | ~asked)),
        o.payload.eq(requests.payload),
        requests.ready.eq(fired(o)),
        responses.ready.eq(fired(o) & asked),
    ]
    return o
