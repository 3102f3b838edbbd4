"""Lemmas about the turns and jobs in the scheduler's pipeline. They follow QP 0."""

from typing import NamedTuple

from amaranth import Array, C, Mux, Value

from openrdma_rtl.submit.scheduler import STAGES

from .harness import differ, implies

_QP_BITS = 2
_FIELDS = "tail", "consumed", "signal_next"


def is_ours(qp):
    return qp[:_QP_BITS] == 0


class Stage(NamedTuple):
    valid: Value
    qp: Value
    last: Value
    """Nothing more of its turn comes after it."""

    @property
    def ours(self):
        return self.valid & is_ours(self.qp)


class SchedulerView:
    """`stored` is QP 0's state in the RAM, and `current` has the writes on their way there too."""

    def __init__(self, h, inside):
        self.h = h
        self.arbiter, self.reader, self.segmenter = arbiter, reader, segmenter = [
            inside.child(name) for name in ("arbiter", "reader", "segmenter")
        ]
        self.stored = current = reader.entry("states", 0)
        for port, owner in (("states_writes", reader), ("states", segmenter)):
            writes = owner(f"{port}__valid") & is_ours(owner(f"{port}__index"))
            current = self.stored.shape()(Mux(writes, owner(f"{port}__entry"), current))
        self.current = h.named("current", current)
        h.lemma("software_is_quiet", ~reader("states_host_waiting"))

        self.cursor = cursor = reader("at")
        self.turns = [
            Stage(arbiter("turns__valid"), arbiter("turns__payload").qp, C(1)),
            *(Stage(reader(f"turn_valid_{n}"), reader(f"turn_turn_{n}").qp, C(1)) for n in (1, 2)),
        ]
        self.walk = Stage(reader("cursor__valid"), cursor.turn.qp, C(1))
        self.jobs = [
            Stage(reader(f"job_valid_{n}"), reader(f"job_at_{n}").turn.qp, reader(f"job_last_{n}"))
            for n in (1, 2, 3)
        ]
        # A plan lasts one cycle, so the induction sees where it came from. It needs no lemmas.
        self.between_packets = ~segmenter("sending")
        self.serving = Stage(segmenter("begun"), segmenter("ended__payload").qp, C(0))

    def turns_do_not_overlap(self):
        """The arbiter's record is of the turns in the pipeline, and no two are of one QP."""
        h, arbiter, segmenter = self.h, self.arbiter, self.segmenter
        under_way, candidate = arbiter("under_way"), arbiter("candidate").qp[:_QP_BITS]
        owners = [self.turns[0].qp[:_QP_BITS], *(arbiter(f"owner_{n}") for n in range(1, STAGES))]
        ended = Stage(segmenter("ended__valid"), self.serving.qp, C(1))
        count, reading, facts = C(0, 4), C(0), []
        for stage in (*self.turns, self.walk, *self.jobs, self.serving, ended):
            place = h.named("place", (count - ~stage.last)[:3])
            facts.append(implies(stage.valid, Array(owners)[place] == stage.qp[:_QP_BITS]))
            facts.append(implies(stage.valid & ~stage.last, reading))
            count = h.named("turns", (count + (stage.valid & stage.last))[:4])
            if not any(stage is turn for turn in self.turns):
                reading = reading | stage.valid
        counted = under_way == ((C(1, STAGES + 1) << count) - 1)[:STAGES]
        h.lemma("record_is_true", implies(self.between_packets, counted, *facts))
        pairs = [(a, b) for b in range(STAGES) for a in range(b)]
        distinct = [implies(under_way[b], owners[a] != owners[b]) for a, b in pairs]
        h.lemma("owners_differ", implies(1, *distinct))
        absent = [implies(under_way[n], owners[n] != candidate) for n in range(STAGES)]
        h.lemma("cleared_candidate_is_new", implies(arbiter("cleared"), *absent))
        steps = "checking", "cleared", "express_retry__valid", "regular_retry__valid"
        h.lemma("one_candidate", sum(map(arbiter, steps)) == arbiter("occupied"))
        h.lemma("cursor_is_vacant_or_not", self.reader("vacant") != self.walk.valid)
        h.lemma("over_has_begun", implies(segmenter("over"), self.serving.valid, ~ended.valid))
        h.lemma("ended_is_not_begun", ~(ended.valid & self.serving.valid))

    def lookups_are_current(self, depth):
        """Whatever a stage has read of QP 0 is what its tables still hold."""
        h, reader, current = self.h, self.reader, self.current
        heads = reader.entry("heads", 0)
        stored = reader.read("heads"), reader("turn_queue_2_stored_2")
        places = reader.read("places"), reader("turn_place_2")
        attributes = reader.read("qp_table"), reader("turn_qp_2")
        for n, stage in enumerate(self.turns[1:]):
            hit, newer = (reader(f"turn_queue_2_{name}_{n + 1}") for name in ("hit", "newer"))
            facts = [
                reader(f"turn_queue_2_index_{n + 1}") == 0,
                Mux(hit, newer, stored[n]) == heads.as_value(),
                places[n].tail == current.tail,
                attributes[n].queue_base == 0,
                1 << attributes[n].queue_bits == depth,
            ]
            h.lemma(f"turn_{n + 1}_is_current", implies(stage.ours, *facts))
        cursor = self.cursor
        facts = [cursor.queue == h.past(heads), cursor.queue_base == 0]
        facts += [
            cursor.queue_mask == depth - 1,
            cursor.next_position == (cursor.position + 1)[:16],
        ]
        h.lemma("cursor_is_current", implies(self.walk.ours, *facts))

        def agrees(state):
            return ~differ(state, current, *_FIELDS)

        states = reader.read("states"), reader("job_state_3")
        facts = [implies(job.ours, agrees(s)) for job, s in zip(self.jobs[1:], states, strict=True)]
        unbegun = self.between_packets & ~self.serving.ours
        h.lemma("first_job_is_current", implies(unbegun, *facts))
        going_on = self.between_packets & self.serving.ours & ~self.segmenter("over")
        h.lemma("held_state_is_current", implies(going_on, agrees(self.segmenter("states__entry"))))

    def jobs_follow_the_queue(self, queued, is_token):
        """Until the turn is over, QP 0's jobs are the `queued` tokens from its tail on, in order.

        `is_token(n, op, destination)` says whether these are of the nth.
        """
        h, reader, tail = self.h, self.reader, self.current.tail
        live = self.between_packets & ~(self.serving.ours & self.segmenter("over"))
        h.lemma("token_is_kept", reader("job_token_reading") != self.jobs[0].valid)
        first = reader.read("queues")
        second = first.shape()(reader("job_token_3_stored_2"))
        third = reader("token")
        tokens = (
            (None, first.destination),
            (reader.read("ops").op, second.destination),
            (third.op, third.destination),
        )
        ahead = C(0, 2)
        for n in (3, 2, 1):
            job, has_token = self.jobs[n - 1], reader(f"job_has_token_{n}")
            facts = [ahead < queued, is_token(ahead, *tokens[n - 1])]
            if n == 1:
                facts.append(reader("job_slot_1") == (tail + ahead)[:2])
            holds = implies(has_token, *facts) & (has_token | job.last)
            h.lemma(f"job_{n}_is_next", implies(live & job.ours, holds))
            ahead = h.named("ahead", (ahead + job.ours)[:2])
        cursor = self.cursor
        known = (cursor.queue.head - tail)[:16]
        facts = cursor.position == (tail + ahead)[:16], ahead <= known, known <= queued
        h.lemma("cursor_is_next", implies(live & self.walk.ours, *facts))
