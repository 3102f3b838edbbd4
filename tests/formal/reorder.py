"""Proofs that the reorder window accepts each PSN once, all the way round the circle, and that
it places only what it accepts.
"""

from itertools import pairwise

from amaranth import Cat, Mux, Signal

from openrdma.abi.tables import MPR_PACKETS
from openrdma_rtl.layouts import ActionKind, ArrivalKind
from openrdma_rtl.lib.bits import any_of, delayed, minus
from openrdma_rtl.receive.reorder.accept import Accept
from openrdma_rtl.receive.reorder.payloads import BIT, NEAR
from openrdma_rtl.receive.reorder.window import Window

from .harness import implies
from .proof import TINY, Edit, Fault, Proof

_QUARTER = 1 << 22
_STAGES = 4


def _current(h, inside, table, index):
    """An entry of a table, with the write that is still in its register."""
    stored = inside.entry(table, index)
    coming = inside(f"{table}_write_valid") & (inside(f"{table}_write_index") == index)
    entry = Mux(coming, inside(f"{table}_write_entry"), stored)
    return stored.shape()(h.named(f"current_{table}", entry))


def reorder(h):
    """Two QPs with windows of 128 PSNs. `psn` is any one PSN of the first."""
    block = Window(TINY)
    inside, psn = h.add("window", block), h.fixed("psn", 24)
    state = _current(h, inside, "states", 0)
    _surroundings(h, block, inside, state)

    verdict, ours = block.o.p, block.o.valid & (block.o.p.qp == 0)
    watched = ours & verdict.first & (verdict.psn == psn)
    accepts = h.named("accepts", watched & verdict.new & inside("op_3").sound)

    # A PSN comes round again, so it is forgotten while cack is on the far side of the circle.
    before = Signal(name="accepted_before", reset_less=True)
    ahead = h.named("ahead", (psn - state.expected.as_value())[:24])
    behind, far = ahead[-1], ahead[-2:].xor()
    accepted = h.named("accepted", before | accepts)
    h.given(before == behind)
    h.m.d.sync += before.eq(Mux(far, behind, accepted))

    h.promise("each_psn_once", ~(accepts & before))
    covered = ours & ((verdict.expected.as_value() + ~psn)[:24] < _QUARTER // 2)
    h.promise("cack_covers_only_accepted", implies(covered, accepted))
    stops_here = ours & ~verdict.more & (verdict.expected == psn)
    h.promise("cack_stops_only_at_a_hole", implies(stops_here, ~accepted))
    in_window = watched & (ahead < MPR_PACKETS)
    h.promise("no_false_duplicate", implies(in_window & verdict.duplicate, before))
    h.promise("window_is_whole", implies(in_window, verdict.new | verdict.duplicate))

    h.cover("duplicate_in_window", in_window & verdict.duplicate)
    h.cover("hole_filled_across_wrap", covered & ~verdict.first & (psn == 0))
    _window_lemmas(h, inside, state, psn, ahead, before)


def _surroundings(h, block, inside, state):
    """Any candidates, any reads for SACKs, and room at any time."""
    candidate = h.source("candidate", block.i).p
    window = candidate.window
    h.assume(implies(1, candidate.qp < 2, window.base == 2 * candidate.qp, window.bits == 1))
    h.assume(candidate.mpr_dest == 1)
    h.source("read", block.reads)
    h.m.d.comb += block.room.eq(h.free("room"))
    for row in range(2):
        h.given(inside.entry("bitmaps", row).as_value() == 0)
    h.given(state.top == state.expected[BIT:NEAR])


def _window_lemmas(h, inside, state, psn, ahead, before):
    ops = [inside(f"op_{n}") for n in range(_STAGES)]
    valid = [inside("issued__valid"), *(inside(f"valid_{n}") for n in range(1, _STAGES))]
    live = [v & ~op.reads for v, op in zip(valid, ops, strict=True)]
    serving, expected = inside("serving"), state.expected.as_value()
    h.lemma("software_is_quiet", ~inside("bitmaps_host_waiting") & ~inside("states_host_waiting"))
    h.lemma("even_distance", ~any_of([a & b for a, b in pairwise([*live, live[0]])]))

    in_loop = (inside("tickets") - serving)[:2]
    h.lemma("tickets_count_the_loop", in_loop == sum(live))
    for n, op in enumerate(ops):
        sliced = op.qp < 2, op.base == 2 * op.qp, op.mask == 1, op.mpr_dest == 1
        waits = (op.ticket - serving)[:2]
        alone = ~live[n - 2] | (ops[n - 2].ticket != op.ticket)
        h.lemma(f"op_{n}_is_sane", implies(live[n], *sliced, waits < in_loop, alone))
        goes_on = waits == 0, op.sound, op.psn[:BIT] == 0
        h.lemma(f"op_{n}_goes_on_first", implies(live[n] & op.continues, *goes_on))
    for n in 2, 3:
        word = _current(h, inside, "bitmaps", ops[n].psn[BIT])
        entries = {"word": word, "state": state}
        fresh = (inside(f"{it}_{n}").as_value() == entries[it].as_value() for it in entries)
        h.lemma(f"stage_{n}_is_fresh", implies(live[n] & (ops[n].qp == 0), *fresh))

    word = _current(h, inside, "bitmaps", psn[BIT])
    bit = (word.last | word.other).bit_select(psn[:BIT], 1)
    h.lemma("bit_means_accepted", implies(ahead < MPR_PACKETS, bit == before))
    beyond = (ahead >= MPR_PACKETS) & (ahead < 3 * _QUARTER // 2)
    h.lemma("none_beyond_window", implies(beyond, ~before))
    h.lemma("all_behind_cack", implies(ahead >= 5 * _QUARTER // 2, before))
    top = minus(state.top, expected[BIT:NEAR])
    h.lemma("top_is_near", (top >= -1) & (top <= 2))
    below_top = minus(state.top, psn[BIT:NEAR]) >= 0
    h.lemma("none_above_top", implies((ahead < MPR_PACKETS) & before, below_top))
    resumes = [op.continues & (op.qp == 0) & (op.psn == psn) for op in ops]
    going_on = (Cat(live) & Cat(resumes)).any()
    h.lemma("run_is_taken_up", implies((ahead == 0) & before, going_on))


def refusals(h):
    """Any verdicts, with any arrivals."""
    block = Accept(TINY)
    inside, m = h.add("accept", block), h.m
    verdict, admitted = h.source("verdict", block.i), h.free("admitted", block.arrivals.p.shape())
    m.d.comb += [block.arrivals.p.eq(admitted), block.time.eq(h.free("time", 32))]
    m.d.comb += block.settings.sack_bytes.eq(h.free("sack_bytes", 16))
    arrival = admitted.arrival
    h.assume(~(verdict.valid & h.past(verdict.valid)))
    h.assume((arrival.qp == verdict.p.qp) & (arrival.qp < TINY.qps))
    h.assume(~(verdict.p.new & verdict.p.duplicate))

    def earlier(name, value):
        return delayed(m, name, value, 3)

    write = (arrival.kind == ArrivalKind.WRITE) & (admitted.qp.cause == 0)
    allowed = earlier("allowed", write & verdict.p.new & ~arrival.invalid & ~arrival.denied)
    duplicate = earlier("duplicate", write & verdict.p.duplicate)
    expected = earlier("expected", verdict.p.expected.as_value())

    decided, decision = block.decisions.valid, block.decisions.p
    acts = (decision.kind != ActionKind.NONE) | ~decision.single
    places = h.named("places", decided & ~decision.raw & acts | block.jobs.valid)
    acks = decided & decision.ack
    h.promise("refused_is_not_placed", implies(places, allowed))
    names_cack = decision.psn + 1 == expected
    h.promise("ack_names_cack", implies(acks, allowed | duplicate, names_cack))

    ours, refused = decision.qp == 0, Signal(name="refused_before")
    m.d.sync += refused.eq(refused | decided & ours & decision.refuses)
    h.promise("nothing_follows_a_refusal", ~(refused & ours & (places | acks)))
    h.cover("request_after_a_refusal", refused & ours & decided & allowed)

    h.lemma("software_is_quiet", ~inside("states_host_waiting"))
    h.lemma("refusal_is_kept", implies(refused, _current(h, inside, "states", 0).refused))


def _fault(file, old, new, breaks):
    return Fault(Edit(f"receive/reorder/{file}.py", old, new), breaks)


PROOFS = (
    Proof(
        reorder,
        faults=(
            _fault("window", "~ahead[-1] & p.below_end", "~ahead[-1]", "cack_covers_only_accepted"),
            _fault("window", "p.row, bypass=True", "p.row", "each_psn_once"),
            _fault("window", "& (op.ticket == serving) ", "", "cack_stops_only_at_a_hole"),
        ),
        depth=14,
        induction=4,
    ),
    Proof(
        refusals,
        faults=(
            _fault("accept", "~invalid & ~arrival.denied)", "~invalid)", "refused_is_not_placed"),
            _fault("accept", "_before | state.refused", "_before", "nothing_follows_a_refusal"),
        ),
        depth=9,
        induction=5,
    ),
)
