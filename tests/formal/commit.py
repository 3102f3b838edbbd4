"""Proofs that no flag precedes its data, and no ACK its data or its flag.

`commit` assumes two things of the `faults` block, and `write_faults` proves them.
"""

from typing import Any, NamedTuple

from amaranth import Array, Cat, Mux, Signal, Value

from openrdma.abi.causes import Cause
from openrdma.abi.records import CANCELLED_COMPLETION, COMPLETION
from openrdma.abi.wire import Syndrome
from openrdma_rtl.control.faults import Faults
from openrdma_rtl.layouts import ActionKind
from openrdma_rtl.lib.bits import assign, log2, shape_of, struct
from openrdma_rtl.lib.stream import fired
from openrdma_rtl.receive.commit import Commit

from .harness import implies
from .proof import TINY, Edit, Fault, Proof
from .streams import BLOCK_RAM
from .views import contents

_PAYLOADS, _STORES = 2, 8
"""The least depths that work. The second queue needs slack for the first one's stages."""
_COUNT = 5
_RECORD = struct(kind=3, qp=1, raw=1, issued=1, page_gone=1, ack=1, nak=1, last=1, watched=1)


class Place(NamedTuple):
    """One record of QP 0 is `watched`: any write or flag. All of that QP after it are `later`.

    Both tags ride in the low bits of the address and of the PSN.
    """

    valid: Any
    record: Any
    watched: Any
    later: Any
    issued: Any
    ours: Any

    @classmethod
    def of(cls, valid, record, tags):
        ours = (record.qp == 0) & ~record.raw
        return cls(valid, record, valid & tags[0], valid & tags[1], valid & record.issued, ours)


class Memory:
    """Answers each write in order, at any time, with or without an error."""

    def __init__(self, h, name, port, issued, watched):
        self.landed, self.issued = Signal(name=f"{name}_landed"), Signal(name=f"{name}_issued")
        self.outstanding = Signal(_COUNT, name=f"{name}_outstanding")
        self.ahead = Signal(_COUNT, name=f"{name}_ahead")
        """Responses to come, up to and with that of the watched write."""
        m, ahead = h.m, self.ahead
        h.source(f"{name}_error", port)
        h.assume(implies(port.valid, self.outstanding))
        after = self.outstanding + issued - port.valid
        m.d.sync += self.outstanding.eq(after)
        with m.If(issued & watched):
            m.d.sync += [ahead.eq(after), self.issued.eq(1)]
        with m.Elif(port.valid & ahead.any()):
            m.d.sync += [ahead.eq(ahead - 1), self.landed.eq((ahead == 1) & ~port.payload)]


class Half:
    """The places of a `Landing`, oldest first, with the lemmas that hold for both."""

    def __init__(self, h, inside, name, depth, tags):
        self._h, self._inside, self._name, self._depth = h, inside, name, depth
        self.failed = h.named(f"{name}_failed", inside.entry("errors", 0).write_failed)
        reporting, reported = inside("faults__valid"), inside("reported")
        held = reporting | reported
        records = [
            (inside("valid_2") | held, inside("record_2")),
            (inside("valid_1"), inside("record_1")),
            *contents(h, inside, "waiting", depth, f"{name}_"),
        ]
        self.places = [Place.of(valid, record, tags(record)) for valid, record in records]
        last, first = self.places[:2]
        broken, faulty = (
            [inside(f"{field}_{stage}") for stage in (2, 1)] for field in ("broken", "faulty")
        )
        found = [inside("qp_2").write_failed, inside.read("errors").write_failed]
        self.stages = list(zip((last, first), broken, found, strict=True))
        """Each stage's place, whether its record is broken, and what its lookup has found."""

        blocking = last.valid & faulty[0]
        h.lemma(f"{name}_reports_once", inside("valid_2") + reporting + reported <= 1)
        h.lemma(f"{name}_holds_its_fault", implies(held, inside("stops_qp")))
        h.lemma(f"{name}_pauses", inside("paused") == (blocking | first.valid & faulty[1]))
        h.lemma(f"{name}_lets_none_follow", implies(blocking, ~first.valid))
        h.lemma(f"{name}_fault_is_in", implies(reported & last.ours, self.failed))
        for n, (place, is_broken, has_failed) in enumerate(self.stages):
            true = implies(place.ours & has_failed, self.failed)
            own = faulty[n] == (is_broken & ~place.record.raw)
            h.lemma(f"{name}_stage_{n}_is_true", implies(place.valid, true, own))

    @property
    def holds_watched(self):
        return Cat(place.watched for place in self.places).any()

    def in_order(self, *coming):
        places = [*self.places, *coming]
        for n, place in enumerate(places):
            older = Cat(other.watched | other.later for other in places[:n]).any()
            ours = implies(place.watched | place.later, place.ours)
            first = implies(place.watched, ~older, ~place.later)
            self._h.lemma(f"{self._name}_{n}_in_order", ours & first)

    def paired(self, memory, *coming):
        """The nth response in the queue, or still to come, is that of the nth record with one."""
        h, name = self._h, self._name
        responses = contents(h, self._inside, "answers", 2 * self._depth, f"{name}_")
        come = h.named(f"{name}_come", sum(valid for valid, _ in responses)[:_COUNT])
        # Either of the queue's two registers may be empty.
        (output, _), (read, _) = responses[:2]
        errors = Array([0, *(error for _, error in responses), 0, 0])
        rank, waits = 0, 0
        for n, place in enumerate([*self.places[2:], *coming]):
            rank = h.named(f"{name}_rank_{n}", (rank + place.issued)[:_COUNT])
            at = Mux(output & (rank == 1), 1, rank + ~output + ~read)[:_COUNT]
            answered = (memory.ahead == 0) & (memory.landed == ~Value.cast(errors[at]))
            awaited = (memory.ahead == rank - come) & ~memory.landed
            state = memory.issued & Mux(rank <= come, answered, awaited)
            h.lemma(f"{name}_{n}_has_its_response", implies(place.watched & place.issued, state))
            waits |= place.watched & place.issued
        h.lemma(f"{name}_responses_add_up", rank == come + memory.outstanding)
        h.lemma(f"{name}_is_awaited", implies(memory.ahead, waits))
        h.lemma(f"{name}_lands_once_issued", implies(memory.landed, memory.issued))


def commit(h):
    """The promises are on what enters the queues before `flags` and `acks`, which only delay."""
    block = Commit(TINY)
    inside = h.add("commit", block)
    payloads = Half(h, inside.child("payload"), "payload", _PAYLOADS, lambda r: r.item.then.psn)
    stores = Half(h, inside.child("stores"), "flag", _STORES, lambda r: r.item.psn)
    failed = _faults(h, block, payloads, stores)
    for name in ("flags", "acks"):
        h.sink(name, getattr(block, name))
    is_write, seen = h.fixed("watched_is_write"), Signal(name="watched_taken")
    i = _records(h, block.i, is_write, seen)

    # Placement may start a write while its record still waits to be taken.
    new = h.fresh(i)
    payload = Memory(h, "payload", block.payload_responses, new & i.p.issued, i.p.watched)
    storing, store = inside("store__valid"), inside("store__payload")
    flag = Memory(h, "flag", block.flag_responses, storing, store.address[0])

    replying, ack = inside("due__valid"), inside("due__payload").ack
    covering_ack = replying & (ack.syndrome == Syndrome.ACK) & ack.psn[:2].any()
    later_flag = storing & store.address[1] & _is_good(store)
    h.promise("no_flag_before_its_data", implies(later_flag & is_write, payload.landed))
    h.promise("no_ack_before_its_data", implies(covering_ack & is_write, payload.landed))
    h.promise("no_ack_before_its_flag", implies(covering_ack & ~is_write, flag.landed))
    h.cover("flag_after_data", later_flag & is_write)
    h.cover("ack_after_flag", covering_ack & ~is_write)
    h.cover("nak_for_a_failed_write", replying & (ack.syndrome == Syndrome.OPERATION_ERROR))

    offered = Place.of(i.valid & ~new, i.p, block.i.p.then.psn)
    gone = h.named("left_first_half", seen & ~payloads.holds_watched)
    _first_half(h, payloads, offered, payload, is_write, seen)
    h.lemma("first_half_passed", implies(gone, failed | Mux(is_write, payload.landed, flag.issued)))
    _second_half(h, stores, gone, flag, is_write, Mux(is_write, payload.landed, flag.landed))
    inbound = sum(place.valid for place in [*payloads.places[:2], *stores.places[4:]])
    spare = inside.child("stores")("waiting_room")
    h.lemma("second_half_has_room", inbound + spare < _STORES)


def _is_good(store):
    """A cancelled completion only fills its slot."""
    entry = shape_of(COMPLETION)(store.data)
    return (store.size_bits != log2(COMPLETION.size)) | (entry.written != CANCELLED_COMPLETION)


def _stays_failed(errors, failed):
    return implies(
        errors.valid & (errors.index[: log2(TINY.qps)] == 0) & failed, errors.entry.write_failed
    )


def _is_recorded(fault, failed):
    return implies(fired(fault) & (fault.p.qp == 0) & (fault.p.cause == Cause.DMA_WRITE), failed)


def _faults(h, block, first, second):
    """Any block that keeps the two promises of `write_faults`. Returns QP 0's `write_failed`."""
    errors, failed = block.errors, first.failed
    for name in ("valid", "index", "entry"):
        port = getattr(errors, name)
        h.m.d.comb += port.eq(h.free(f"errors_{name}", port.shape()))
    h.assume(_stays_failed(errors, failed))
    for n, fault in enumerate(block.faults):
        h.sink(f"fault_{n}", fault)
        h.assume(_is_recorded(fault, failed))
    h.given(failed == second.failed)
    h.lemma("errors_agree", failed == second.failed)
    return failed


def write_faults(h):
    """A fault is taken only once a copy of `errors` has it, and only software takes it back."""
    faults = Faults(TINY, sources=2)
    inside = h.add("faults", faults)
    for name in ("events", "status_changed", "progress_changed"):
        h.sink(name, getattr(faults, name))
    errors, failed = faults.errors, Signal(name="failed")
    with h.m.If(errors.valid & (errors.index[: log2(TINY.qps)] == 0)):
        h.m.d.sync += failed.eq(errors.entry.write_failed)
    h.given(~inside.entry("errors", 0).write_failed)
    for n, source in enumerate(faults.i):
        h.source(f"fault_{n}", source)
        h.assume(source.p.qp < 2)
        h.promise(f"fault_{n}_is_recorded", _is_recorded(source, failed))
    h.promise("a_failure_stays", _stays_failed(errors, failed))
    h.cover("a_write_fails", fired(faults.i[0]) & failed)


def _is_watchable(kind, record, is_write):
    write = (kind == ActionKind.WRITE) & (record.issued ^ record.page_gone)
    return Mux(is_write, write, (kind == ActionKind.FLAG) & ~record.issued)


def _records(h, port, is_write, seen):
    i = h.new_source("record", _RECORD)
    record, ours = i.p, (i.p.qp == 0) & ~i.p.raw
    watchable = ours & _is_watchable(record.kind, record, is_write) & ~seen
    h.assume(implies(i.valid & record.watched, watchable))
    with h.m.If(fired(i) & record.watched):
        h.m.d.sync += seen.eq(1)
    tags = Cat(record.watched, seen & ours)
    syndrome = Mux(record.nak, Syndrome.INVALID_REQUEST, Syndrome.ACK)
    h.m.d.comb += [port.valid.eq(i.valid), i.ready.eq(port.ready)]
    h.m.d.comb += assign(port.p, record, address=tags)
    h.m.d.comb += assign(port.p.then, record, psn=tags, syndrome=syndrome)
    return i


def _first_half(h, half, offered, memory, is_write, seen):
    half.in_order(offered)
    half.paired(memory, offered)
    h.lemma("payload_not_yet", implies(~seen & ~(offered.watched & offered.issued), ~memory.issued))
    for n, place in enumerate(half.places):
        item = place.record.item
        watchable = _is_watchable(item.then.kind, place.record, is_write)
        h.lemma(f"payload_{n}_tags", implies(place.valid, item.address[:2] == item.then.psn[:2]))
        h.lemma(f"payload_{n}_was_taken", implies(place.watched | place.later, seen))
        h.lemma(f"payload_{n}_is_watchable", implies(place.watched, watchable))
    for n, (place, broken, found_failed) in enumerate(half.stages):
        h.lemma(f"write_{n}_has_landed", implies(place.watched & is_write, broken | memory.landed))
        stopped = found_failed | memory.landed
        h.lemma(f"later_flag_{n}_is_stopped", implies(place.later & is_write, stopped))


def _second_half(h, half, gone, memory, is_write, safe):
    half.in_order()
    half.paired(memory)
    h.lemma("flag_is_issued_as_it_leaves", implies(memory.issued, gone, ~is_write))
    for n, place in enumerate(half.places):
        h.lemma(f"flag_{n}_came_through", implies(place.watched | place.later, gone))
        h.lemma(f"flag_{n}_is_stored", implies(place.watched, place.issued == memory.issued))
    for n, (place, broken, found_failed) in enumerate(half.stages):
        h.lemma(f"flag_{n}_has_landed", implies(place.watched & place.issued, broken | safe))
        h.lemma(f"own_ack_{n}_is_stopped", implies(place.watched, broken | found_failed | safe))
        h.lemma(f"later_ack_{n}_is_stopped", implies(place.later, found_failed | safe))
    left = memory.issued & ~half.holds_watched
    h.lemma("second_half_passed", implies(left, memory.landed | half.failed))


def _fault(file, old, new, breaks):
    return Fault(Edit(file, old, new), breaks)


_COMMIT, _LANDING = "receive/commit.py", "receive/landing.py"

PROOFS = (
    Proof(
        commit,
        faults=(
            _fault(_COMMIT, "broken, record.qp_failed)", "broken, 0)", "no_flag_before_its_data"),
            _fault(_COMMIT, "issued=stored,", "issued=0,", "no_ack_before_its_flag"),
            _fault(_LANDING, "paused.eq(1)", "paused.eq(0)", "no_ack_before_its_data"),
        ),
        depth=20,
        induction=2,
        sizes=(
            Edit(_COMMIT, "_PAYLOADS = 512", f"_PAYLOADS = {_PAYLOADS}"),
            Edit(_COMMIT, "_STORES = 512", f"_STORES = {_STORES}"),
            BLOCK_RAM,
        ),
    ),
    Proof(
        write_faults,
        faults=(_fault("control/faults.py", "=before.write_failed | (", "=(", "a_failure_stays"),),
        depth=20,
    ),
)
