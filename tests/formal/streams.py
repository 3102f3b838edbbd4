"""Proofs of the stream parts and the queues."""

from amaranth import Cat, Mux, Signal

from openrdma_rtl.lib import stream
from openrdma_rtl.lib.fifo import queue, slack_queue
from openrdma_rtl.lib.pipeline import Pipeline
from openrdma_rtl.lib.stream import fired, new_stream, pulses

from .harness import implies
from .proof import Edit, Fault, Proof

BLOCK_RAM = Edit("lib/fifo.py", "_LUT_RAM = 32", "_LUT_RAM = 0")
"""Builds even a short queue the way that the long ones are built."""

_DATA = 2
"""These parts never look at their payload, so two bits stand for any width."""


def in_order(h, name, enters, data, leaves, offered, result, capacity):
    """Promises that what is `offered` is the oldest item that entered and has not left.

    Returns how many items are inside.
    """
    m = h.m
    count = Signal(range(capacity + 2), name=f"{name}_count")
    held = [Signal(len(data), name=f"{name}_item_{n}") for n in range(capacity + 1)]
    items = [Mux(count == n, data, item) for n, item in enumerate(held)]
    m.d.sync += count.eq(count + enters - leaves)
    for item, same, next_one in zip(held, items, [*items[1:], 0], strict=True):
        m.d.sync += item.eq(Mux(leaves, next_one, same))
    h.promise(f"{name}_in_order", implies(offered, count.any() | enters, result == items[0]))
    h.promise(f"{name}_within_capacity", count <= capacity)
    return count


def carries(h, name, i, o, capacity, latency):
    """`o` gives each item of `i` once, in order and in time, under any stalls."""
    h.sink(name, o)
    h.steady(name, o)
    count = in_order(h, name, fired(i), i.p, fired(o), o.valid, o.p, capacity)
    h.within(f"{name}_offers_in_time", latency, count.any() & ~o.valid)
    h.within(f"{name}_takes_when_empty", 0, ~count.any() & ~i.ready)
    full = h.past(count == capacity)
    h.cover(f"{name}_leaves_when_full", full & fired(o))
    return count


def handshakes(h):
    i = h.new_source("skid", _DATA)
    carries(h, "skid", i, stream.skid(h.m, "skid", i), capacity=1, latency=0)
    _merge(h)
    _fork(h)
    _answered(h)
    _priority(h)


def _merge(h):
    sources = [h.new_source(f"merge_{n}", _DATA) for n in range(3)]
    o = stream.merge(h.m, "merge", sources)
    taken = h.named("merge_taken", Cat(fired(source) for source in sources))
    h.promise("merge_takes_one", (taken & (taken - 1)) == 0)
    i = new_stream(_DATA, "merged")
    h.m.d.comb += [i.valid.eq(taken.any()), i.ready.eq(sources[0].ready | taken.any())]
    h.m.d.comb += i.p.eq(Mux(taken[0], sources[0].p, Mux(taken[1], sources[1].p, sources[2].p)))
    carries(h, "merge", i, o, capacity=1, latency=0)
    h.cover("merge_takes_the_last", taken[2])


def _fork(h):
    i = h.new_source("fork", 2)
    outputs = [new_stream(0, f"fork_{n}") for n in range(2)]
    stream.fork(h.m, "fork", i, *zip(outputs, i.p, strict=True))
    had = Signal(2, name="fork_had")
    has = had | Cat(fired(o) for o in outputs)
    h.m.d.sync += had.eq(Mux(fired(i), 0, has))
    for n, o in enumerate(outputs):
        h.sink(f"fork_{n}", o)
        h.promise(f"fork_{n}_offered_once", o.valid == (i.valid & i.p[n] & ~had[n]))
    h.promise("fork_taken_when_all_have_it", implies(i.valid, i.ready == (has == i.p)))
    h.cover("fork_serves_apart", fired(i) & (had == 1) & (has == 3))


def _answered(h):
    requests, responses = h.new_source("requests", _DATA), h.new_source("responses", 1)
    asked = requests.p[0]
    o = stream.await_response(h.m, "answered", requests, asked, responses)
    carries_on = fired(o) == fired(requests)
    h.sink("answered", o)
    h.steady("answered", o)
    h.promise("answered_in_pairs", carries_on & (fired(responses) == (fired(o) & asked)))
    h.cover("answered_after_a_wait", fired(responses) & h.past(requests.valid & ~o.valid))


def _priority(h):
    first, second, taken = (h.free(f"priority_{name}") for name in ("first", "second", "taken"))
    run = 3
    turn = stream.bounded_priority(h.m, "priority", first, second, taken, run)
    passed_over = Signal(range(run + 2), name="passed_over")
    with h.m.If(taken):
        h.m.d.sync += passed_over.eq(Mux(turn & second, passed_over + 1, 0))
    h.promise("priority_starves_nobody", (passed_over <= run) & implies(first & ~second, turn))
    h.cover("priority_yields", first & second & ~turn)


def pipelines(h):
    for name, elastic in (("plain", False), ("elastic", True)):
        i, o = h.new_source(name, _DATA), new_stream(_DATA, f"{name}_out")
        p = Pipeline(h.m, i, name, elastic=elastic)
        p.data = i.p
        for _ in range(3):
            p.step()
        h.m.d.comb += o.p.eq(p.data)
        p.finish(o)
        carries(h, name, i, o, capacity=3, latency=2)
        if elastic:
            h.promise("elastic_at_full_rate", implies(o.ready, i.ready))


def lut_queue(h):
    i = h.new_source("queue", _DATA)
    count = carries(h, "queue", i, queue(h.m, "queue", i, 4), capacity=4, latency=0)
    h.promise("queue_takes_until_full", i.ready == (count < 4))


def block_queue(h):
    i = h.new_source("queue", _DATA)
    count = carries(h, "queue", i, queue(h.m, "queue", i, 4), capacity=6, latency=2)
    h.promise("queue_takes_until_full", implies(count < 4, i.ready))


def slack_queues(h):
    """Items that are started while there is room, and come up to `in_flight` cycles later, fit."""
    depth, in_flight = 8, 2
    i = pulses(1).create(path=("late",))
    o, room = slack_queue(h.m, "slack", i, depth, in_flight)
    coming = h.free("start") & room
    for _ in range(in_flight):
        coming = h.past(coming)
    h.m.d.comb += [i.valid.eq(coming), i.payload.eq(h.free("data"))]
    h.sink("slack", o)
    count = in_order(h, "slack", coming, i.payload, fired(o), o.valid, o.p, depth)
    h.within("slack_loses_nothing", 0, count.any() & ~o.valid)
    h.cover("slack_fills", ~room & (count == depth - 1))


PROOFS = (
    Proof(
        handshakes,
        faults=(
            Fault(Edit("lib/stream.py", "with m.If(~parked):", "with m.If(1):"), "skid_in_order"),
            Fault(Edit("lib/stream.py", " & ~served[n])", ")"), "fork_0_offered_once"),
        ),
        depth=8,
    ),
    Proof(
        pipelines,
        faults=(Fault(Edit("lib/pipeline.py", " | valid & ~ready)", ")"), "elastic_in_order"),),
        depth=12,
    ),
    Proof(
        lut_queue,
        faults=(
            Fault(
                Edit("lib/fifo.py", "(next_head == tail)", "(head == tail)"),
                "queue_takes_until_full",
            ),
        ),
        depth=10,
    ),
    Proof(
        block_queue,
        faults=(Fault(Edit("lib/fifo.py", "read(tail, pop)", "read(tail)"), "queue_in_order"),),
        depth=10,
        sizes=(BLOCK_RAM,),
    ),
    Proof(
        slack_queues,
        faults=(
            Fault(Edit("lib/fifo.py", "in_flight - 2)", "in_flight)"), "slack_within_capacity"),
        ),
        depth=16,
    ),
)
