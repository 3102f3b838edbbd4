"""What the library parts hold, for the lemmas about the blocks that use them."""

from amaranth import Mux

from .harness import differ, implies


class StateOf:
    """Of a `QpState`: `stored` is QP 0's entry in the RAM, `current` the up-to-date one."""

    def __init__(self, h, inside, *fields):
        self.now, self.qp, self.busy = inside("state"), inside("qp"), ~inside("idle")
        self.dirty, held, layout = inside("dirty"), inside("held"), self.now.shape()
        self.stored = inside.entry("states", 0)
        ours = self.qp == 0
        self.working = ours & self.busy
        self.current = h.named("current", layout(Mux(ours & self.dirty, self.now, self.stored)))
        agrees = ~differ(self.now, self.current, *fields)
        h.lemma("dirty_state_is_held", implies(self.dirty, held))
        h.lemma("held_state_is_current", implies(ours & (held | self.busy), agrees))
        h.lemma("software_is_quiet", ~inside("qp_start_waiting"))


def contents(h, inside, name, depth, prefix=""):
    """Each place of a queue in block RAM, oldest first: whether it has an item, and the item."""
    head, tail, full, empty = (inside(f"{name}_{n}") for n in ("head", "tail", "full", "empty"))
    h.lemma(f"{prefix}{name}_pointers", ((full | empty) == (head == tail)) & ~(full & empty))
    level = Mux(full, depth, (head - tail)[: len(head)])
    stored = [(n < level, inside.entry(f"{name}_queue", tail + n)) for n in range(depth)]
    read = inside(f"{name}_read"), inside.read(f"{name}_queue")
    return [(inside(f"{name}__valid"), inside(f"{name}_output")), read, *stored]
