"""Proof that the reorder window accepts each PSN once, all the way round the circle."""

from amaranth import Mux, Signal, Value

from openrdma.abi.tables import MPR_PACKETS, WINDOW_WORD
from openrdma.abi.wire import Syndrome
from openrdma_rtl.layouts import ActionKind, ArrivalKind
from openrdma_rtl.lib.bits import log2, struct
from openrdma_rtl.receive.reorder import ReorderWindow

from .harness import implies
from .proof import TINY, Edit, Fault, Proof
from .views import StateOf

_BIT = log2(WINDOW_WORD)
_QUARTER = 1 << 22
_NOTE = struct(watched=1, refusable=1)
"""Rides in `release`, which the first action of each arrival repeats."""


def reorder(h):
    """Two QPs with windows of 128 PSNs. `psn` is any one PSN of the first."""
    block = ReorderWindow(TINY)
    inside, psn = h.add("reorder", block), h.fixed("psn", 24)
    state = StateOf(h, inside, "cack")
    _surroundings(h, block, inside, psn)

    action, new = block.actions.p, h.fresh(block.actions)
    note, kind = _NOTE(action.release[:2]), action.then.kind
    first = new & action.releases
    accepts = first & ~action.then.raw & ((kind == ActionKind.WRITE) | (kind == ActionKind.PARK))
    watched = first & note.watched

    # A PSN comes round again, so it is forgotten while cack is on the far side of the circle.
    before = Signal(name="accepted_before", reset_less=True)
    ahead = (psn + ~state.current.cack)[:24]
    behind, far = ahead[-1], ahead[-2:].xor()
    accepted = h.named("accepted", before | accepts & note.watched)
    h.given(before == behind)
    h.m.d.sync += before.eq(Mux(far, behind, accepted))

    h.promise("each_psn_once", ~(accepts & note.watched & before))
    h.promise("refused_is_not_placed", ~(accepts & note.refusable))
    ack = new & (kind == ActionKind.ACK) & (action.then.syndrome == Syndrome.ACK)
    covered = ack & (action.then.qp == 0) & ((action.then.psn - psn)[:24] < _QUARTER // 2)
    h.promise("ack_covers_only_accepted", implies(covered, accepted))
    in_window = (psn + ~action.then.psn)[:24] < MPR_PACKETS
    h.promise(
        "no_false_duplicate", implies(watched & in_window & block.counts.rx_duplicates, before)
    )
    h.promise("window_is_whole", ~(watched & in_window & block.counts.rx_out_of_window))

    h.cover("duplicate_in_window", watched & in_window & block.counts.rx_duplicates)
    early = Signal(name="accepted_before_wrap")
    with h.m.If(accepts & note.watched & (action.then.psn == 0xFFFFFE)):
        h.m.d.sync += early.eq(1)
    h.cover("hole_filled_across_wrap", covered & early & (psn == 0))
    _lemmas(h, inside, state, psn, accepted)


def _note(arrival, psn):
    watched = (arrival.qp == 0) & (arrival.psn == psn) & (arrival.kind == ArrivalKind.WRITE)
    noted = arrival.release[:2] == (watched | (arrival.invalid | arrival.denied) << 1)
    return noted & (Value.cast(arrival.kind) <= ArrivalKind.RAW.value)


def _sliced(attributes, qp):
    return implies(
        1, attributes.window_base == 2 * qp, attributes.window_bits == 1, attributes.mpr_dest == 1
    )


def _surroundings(h, block, inside, psn):
    """Any arrivals, stalls, errors and settings; any attributes but the windows' slices."""
    arrival = h.source("arrival", block.i).p
    h.assume((arrival.qp < 2) & _note(arrival, psn))
    for name in ("actions", "answers", "faults"):
        h.sink(name, getattr(block, name))
    for name, port in (("settings", block.settings), ("error", block.errors.entry)):
        h.m.d.comb += port.eq(h.free(name, port.shape()))
    h.m.d.comb += block.errors.valid.eq(h.free("error_valid"))
    for qp in range(2):
        h.assume(_sliced(inside.entry("qp_table", qp), qp))
        h.given(inside.entry("window", qp).as_value() == 0)


def _lemmas(h, inside, state, psn, accepted):
    at, packet, facts, word = inside.at, inside("packet"), inside("facts"), inside("word")
    counts, held = inside("run_counts"), inside("_held")
    in_ram = inside.entry("window", held)
    h.lemma(
        "acceptable_is_sound",
        implies(
            at("DECIDE") & facts.acceptable,
            ~packet.release[1],
            packet.kind == ArrivalKind.WRITE.value,
        ),
    )
    h.lemma("state_exists", at(*inside.states))
    h.lemma("window_not_cleared", ~inside("window_waiting"))
    h.lemma(
        "turn_is_loaded",
        implies(
            state.busy,
            state.qp < 2,
            packet.qp == state.qp,
            _note(packet, psn),
            _sliced(inside("attributes"), state.qp),
            held[1:] == state.qp,
        ),
    )

    # The first PSN whose bit has not been cleared. In ADVANCE, cack has yet to catch up.
    run = Mux(state.working & at("ADVANCE"), sum(counts[f"arrived{n}"] for n in range(4)), 0)
    front = h.named("front", (state.current.cack + 1 + run)[:24])
    ahead = h.named("ahead_of_front", (psn - front)[:24])
    own = inside.entry("window", psn[_BIT])
    bit = (own.last | own.other).bit_select(psn[:_BIT], 1)
    h.lemma("bit_means_accepted", implies(ahead < MPR_PACKETS, bit == accepted))
    beyond = (ahead >= MPR_PACKETS) & (ahead < 3 * _QUARTER // 2)
    h.lemma("none_beyond_window", implies(beyond, ~accepted))
    h.lemma("all_behind_front", implies(ahead >= 5 * _QUARTER // 2, accepted))

    def when(name, states, *holds):
        h.lemma(name, implies(state.working & at(*states), *holds))

    arrived, offset = word.last | word.other, (packet.psn - front)[:24]
    when("arrival_word", ["CLASSIFY", "DECIDE"], held[0] == packet.psn[_BIT])
    when("word_is_fresh", ["DECIDE", "FIND_RUN", "TAKE_RUN"], word == in_ram)
    when(
        "facts_are_true",
        ["DECIDE"],
        facts.in_window == (offset < MPR_PACKETS),
        implies(facts.acceptable, facts.in_window),
        facts.next == (offset == 0),
        facts.bit == 1 << packet.psn[:_BIT],
        facts.seen == arrived.bit_select(packet.psn[:_BIT], 1),
    )
    advancing = ["FETCH_WORD", "KEEP_WORD", "FIND_RUN", "TAKE_RUN", "ADVANCE"]
    when("run_is_bounded", ["ADVANCE"], run <= WINDOW_WORD)
    when("word_before_front", ["FETCH_WORD"], held[0] != front[_BIT])
    when("advance_is_kept", advancing, state.dirty)
    when("front_word", advancing[1:4], held[0] == front[_BIT])
    when("front_starts_word", advancing[:3], front[:_BIT] == 0)
    when(
        "run_starts_at_front",
        ["TAKE_RUN"],
        inside("run") == arrived & ~(arrived + (1 << front[:_BIT])),
    )
    when(
        "run_ends_word",
        ["ADVANCE"],
        implies(inside("runs_on"), front[:_BIT] == 0, held[0] != front[_BIT]),
    )


PROOFS = (
    Proof(
        reorder,
        faults=(
            Fault(
                Edit("receive/reorder/accept.py", "ahead[7:13] < turn", "ahead[7:13] <= turn"),
                "ack_covers_only_accepted",
            ),
            Fault(
                Edit("lib/table.py", "Mux(same, self.now, ram.read(next_qp))", "ram.read(next_qp)"),
                "each_psn_once",
            ),
        ),
        depth=18,
        induction=2,
    ),
)
