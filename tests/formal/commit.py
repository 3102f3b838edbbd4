"""Proof that no flag precedes its data, and no ACK its data or its flag."""

from typing import Any, NamedTuple

from amaranth import Array, Cat, Mux, Signal, Value

from openrdma.abi.causes import Cause
from openrdma.abi.records import CANCELLED_COMPLETION, COMPLETION
from openrdma.abi.wire import Syndrome
from openrdma_rtl.control.faults import Faults
from openrdma_rtl.layouts import ActionKind
from openrdma_rtl.lib.bits import assign, log2, shape_of, struct
from openrdma_rtl.lib.stream import fired, link
from openrdma_rtl.lib.table import publish
from openrdma_rtl.receive.commit import Commit

from .harness import implies
from .proof import TINY, Edit, Fault, Proof
from .streams import BLOCK_RAM
from .views import contents

_DEPTH = 2
_RECORD = struct(kind=3, qp=1, raw=1, issued=1, page_gone=1, nak=1, watched=1)


class Place(NamedTuple):
    """One record of QP 0 is `watched`: any write or flag. All of that QP after it are `later`.

    Both marks ride in the low bits of the address and of the PSN.
    """

    watched: Any
    later: Any
    asked: Any
    ours: Any

    @classmethod
    def of(cls, valid, record, asked):
        marks = record.psn
        return cls(
            valid & marks[0], valid & marks[1], valid & asked, (record.qp == 0) & ~record.raw
        )


class Memory:
    """Answers each write in order, at any time, with or without an error."""

    def __init__(self, h, name, port, issued, watched):
        self.landed, self.issued = Signal(name=f"{name}_landed"), Signal(name=f"{name}_issued")
        self.outstanding = Signal(3, name=f"{name}_outstanding")
        self.ahead = Signal(3, name=f"{name}_ahead")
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


def commit(h):
    """With the real `faults` block, which tells commit of a failed write."""
    block = Commit(TINY)
    inside = h.add("commit", block)
    failed = h.named("failed", inside.entry("errors", 0).write_failed)
    _faults(h, block, failed)
    for name in ("flags", "acks"):
        h.sink(name, getattr(block, name))
    is_write, seen = h.fixed("watched_is_write"), Signal(name="watched_taken")
    i = _records(h, block.i, is_write, seen)

    # Placement may start a write while its record still waits to be taken.
    new = h.fresh(i)
    payload = Memory(h, "payload", block.payload_responses, new & i.p.issued, i.p.watched)
    watched_flag, later_flag = block.flags.p.address[:2]
    flag = Memory(h, "flag", block.flag_responses, fired(block.flags), watched_flag)

    ack = block.acks.p
    later_ack = block.acks.valid & (ack.syndrome == Syndrome.ACK) & ack.psn[1]
    later_flag &= block.flags.valid & _vouches(block.flags.p)
    h.promise("no_flag_before_its_data", implies(later_flag & is_write, payload.landed))
    h.promise("no_ack_before_its_data", implies(later_ack & is_write, payload.landed))
    h.promise("no_ack_before_its_flag", implies(later_ack & ~is_write, flag.landed))
    h.cover("flag_after_data", later_flag & is_write)
    h.cover("ack_after_flag", later_ack & ~is_write)
    h.cover("nak_for_a_failed_write", block.acks.valid & (ack.syndrome == Syndrome.OPERATION_ERROR))

    offered = Place.of(i.valid & ~new, block.i.p.then, i.p.issued)
    first, gone = _first_half(h, inside, offered, payload, is_write, seen, failed)
    safe = Mux(is_write, payload.landed, flag.landed)
    h.lemma("first_half_passed", implies(gone, failed | Mux(is_write, payload.landed, flag.issued)))
    _second_half(h, inside, first, gone, flag, is_write, safe, failed)


def _vouches(store):
    """A cancelled completion only fills its slot."""
    entry = shape_of(COMPLETION)(store.data[: COMPLETION.bits])
    return (store.size_bits != log2(COMPLETION.size)) | (entry.written != CANCELLED_COMPLETION)


def _faults(h, block, failed):
    faults = Faults(TINY, sources=3)
    inside = h.add("faults", faults)
    h.source("other_faults", faults.i[2])
    publish(h.m, block.errors, faults.errors.index, faults.errors.entry, faults.errors.valid)
    for name in ("events", "status_changed", "progress_changed"):
        h.sink(name, getattr(faults, name))
    agree = failed == inside.entry("errors", 0).write_failed
    h.given(agree)
    h.lemma("errors_agree", agree & ~inside("errors_host_waiting"))
    fault, grant = inside("fault"), inside("grant")
    for n, source in enumerate(block.faults):
        link(h.m, source, faults.i[n])
        chosen = ~inside.at("CHOOSE") & grant[n]
        same = fault.as_value() == source.p.as_value()
        h.lemma(f"fault_{n}_is_held", implies(chosen, grant == 1 << n, source.valid, same))
    recorded = inside.at("ANSWER") & (fault.qp == 0) & (fault.cause == Cause.DMA_WRITE)
    h.lemma("fault_is_recorded", implies(recorded, failed))


def _is_watchable(kind, record, is_write):
    write = (kind == ActionKind.WRITE) & (record.issued ^ record.page_gone)
    return Mux(is_write, write, (kind == ActionKind.FLAG) & ~record.issued)


def _is_bare(kind, *accesses):
    """An ACK touches no memory."""
    return implies(kind == ActionKind.ACK, ~Cat(*accesses).any())


def _records(h, port, is_write, seen):
    i = h.new_source("record", _RECORD)
    record, ours = i.p, (i.p.qp == 0) & ~i.p.raw
    watchable = ours & _is_watchable(record.kind, record, is_write) & ~seen
    h.assume(implies(i.valid & record.watched, watchable))
    h.assume(_is_bare(record.kind, record.issued, record.page_gone))
    with h.m.If(fired(i) & record.watched):
        h.m.d.sync += seen.eq(1)
    marks = Cat(record.watched, seen & ours)
    syndrome = Mux(record.nak, Syndrome.INVALID_REQUEST, Syndrome.ACK)
    h.m.d.comb += [port.valid.eq(i.valid), i.ready.eq(port.ready)]
    h.m.d.comb += assign(port.p, record, address=marks)
    h.m.d.comb += assign(port.p.then, record, psn=marks, syndrome=syndrome)
    return i


def _any_watched(places):
    return Cat(place.watched for place in places).any()


def _in_order(h, name, places):
    for n, place in enumerate(places):
        older = Cat(other.watched | other.later for other in places[:n]).any()
        h.lemma(f"{name}_{n}_is_ours", implies(place.watched | place.later, place.ours))
        h.lemma(f"{name}_{n}_in_order", implies(place.watched, ~older, ~place.later))


def _paired(h, inside, name, places, memory, unissued=0):
    """The nth response in the queue, or still to come, is that of the nth record that asked."""
    responses = contents(h, inside, f"{name}_responses", 2 * _DEPTH)
    come = sum(valid for valid, _ in responses)
    errors = Array([0, *(error for _, error in responses), 0, 0])
    rank, waits = 0, 0
    for n, place in enumerate(places):
        rank = h.named(f"{name}_rank_{n}", (rank + place.asked)[:3])
        error = Value.cast(errors[(rank + ~responses[0][0])[:3]])
        answered = (memory.ahead == 0) & (memory.landed == ~error)
        awaited = (memory.ahead == rank - come) & ~memory.landed
        to_issue = rank == come + memory.outstanding + 1
        state = Mux(memory.issued, Mux(rank <= come, answered, awaited), to_issue)
        h.lemma(f"{name}_{n}_has_its_response", implies(place.watched & place.asked, state))
        waits |= place.watched & place.asked
    h.lemma(f"{name}_responses_add_up", rank == come + memory.outstanding + unissued)
    h.lemma(f"{name}_is_awaited", implies(memory.ahead, waits, memory.issued))
    h.lemma(f"{name}_lands_once_issued", implies(memory.landed, memory.issued))
    return waits


def _first_half(h, inside, offered, memory, is_write, seen, failed):
    """Returns the place of the last stage, and whether the watched record has left it."""
    queued = contents(h, inside, "payload_waiting", _DEPTH)
    records = [(inside("payload_valid_1"), inside("payload_record_1")), *queued]
    places = [Place.of(valid, record.then, record.issued) for valid, record in records]
    broken = inside("payload_broken_1")
    _in_order(h, "payload", [*places, offered])
    waits = _paired(h, inside, "payload", [*places[1:], offered], memory)
    h.lemma("payload_is_issued", implies(waits, memory.issued))
    h.lemma("payload_not_yet", implies(~seen & ~(offered.watched & offered.asked), ~memory.issued))
    for n, ((valid, record), place) in enumerate(zip(records, places, strict=True)):
        watchable = _is_watchable(record.then.kind, record, is_write)
        bare = _is_bare(record.then.kind, record.issued, record.page_gone, broken & (n == 0))
        h.lemma(f"payload_{n}_ack_is_bare", implies(valid, bare))
        h.lemma(f"payload_{n}_marks", implies(valid, record.address[:2] == record.then.psn[:2]))
        h.lemma(f"payload_{n}_was_taken", implies(place.watched | place.later, seen))
        h.lemma(f"payload_{n}_is_watchable", implies(place.watched, watchable))

    stage, served, out = places[0], inside("landed_served"), inside("vouched__payload")
    stopped = inside.read("errors").write_failed
    valid = records[0][0]
    h.lemma("first_fork_is_idle", implies(~valid, served == 0))
    h.lemma("first_read_is_true", implies(valid & stage.ours & stopped, failed))
    h.lemma("first_fault_is_in", implies(valid & stage.ours & served[1] & out.fails, failed))
    h.lemma("unbroken_has_landed", implies(stage.watched & is_write & ~broken, memory.landed))
    h.lemma("later_is_stopped", implies(stage.later & is_write, stopped | memory.landed))
    return stage, h.named("left_first_half", seen & ~_any_watched(places))


def _second_half(h, inside, first, gone, memory, is_write, safe, failed):
    # The fork stores a flag and queues its record in either order.
    served, out, busy = (
        inside("landed_served"),
        inside("vouched__payload"),
        inside("payload_valid_1"),
    )
    coming = Place.of(busy & ~served[2], out, out.stored & served[0])
    unissued = busy & served[2] & out.stored & ~served[0]
    queued = contents(h, inside, "flag_waiting", _DEPTH)
    records = [(inside("flag_valid_1"), inside("flag_record_1")), *queued]
    places = [*(Place.of(valid, record, record.stored) for valid, record in records), coming]
    _in_order(h, "flag", places)
    waits = _paired(h, inside, "flag", places[1:], memory, unissued)
    for n, place in enumerate(places):
        h.lemma(
            f"flag_{n}_came_through",
            implies(place.later, gone) & implies(place.watched, gone | first.watched),
        )
        h.lemma(f"flag_{n}_is_stored", implies(place.watched & memory.issued, place.asked))
    for n, (valid, record) in enumerate(records):
        h.lemma(f"flag_{n}_ack_is_bare", implies(valid & record.ack, ~record.stored, ~record.fails))
    stored = first.watched & out.stored
    h.lemma("flag_is_issued", implies(~gone, memory.issued == (stored & served[0])))
    h.lemma("flag_is_no_write", implies(memory.issued, ~is_write))
    h.lemma("flag_waits_for_its_store", (waits & ~memory.issued) == (first.watched & unissued))

    stage, valid, error = places[0], records[0][0], inside("flag_error_1")
    stopped, taken = inside.read("errors", 1).write_failed, inside("stored_served")
    h.lemma("only_stores_fail", implies(valid & error, stage.asked))
    h.lemma("second_fork_is_idle", implies(~valid, taken == 0))
    h.lemma("second_read_is_true", implies(valid & stage.ours & stopped, failed))
    h.lemma("second_fault_is_in", implies(valid & stage.ours & taken[1] & error, failed))
    h.lemma(
        "flag_has_landed",
        implies(stage.watched & stage.asked, memory.issued, memory.landed | error),
    )
    h.lemma(
        "second_half_passed", implies(memory.issued & ~_any_watched(places), memory.landed | failed)
    )
    h.lemma("later_ack_is_stopped", implies(stage.later, stopped | safe))


PROOFS = (
    Proof(
        commit,
        faults=(
            Fault(
                Edit("receive/commit.py", "raw_broken, p.qp.write_failed)", "raw_broken, 0)"),
                "no_flag_before_its_data",
            ),
            Fault(
                Edit("receive/commit.py", "stored=stores,", "stored=0,"), "no_ack_before_its_flag"
            ),
        ),
        depth=20,
        induction=2,
        sizes=(Edit("receive/commit.py", "_DEPTH = 512", f"_DEPTH = {_DEPTH}"), BLOCK_RAM),
    ),
)
