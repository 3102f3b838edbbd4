"""What the library parts hold, for the lemmas about the blocks that use them."""

from amaranth import Mux


def contents(h, inside, name, depth, prefix=""):
    """Each place of a queue in block RAM, oldest first: whether it has an item, and the item."""
    head, tail, full, empty = (inside(f"{name}_{n}") for n in ("head", "tail", "full", "empty"))
    h.lemma(f"{prefix}{name}_pointers", ((full | empty) == (head == tail)) & ~(full & empty))
    level = Mux(full, depth, (head - tail)[: len(head)])
    stored = [(n < level, inside.entry(f"{name}_queue", tail + n)) for n in range(depth)]
    read = inside(f"{name}_read"), inside.read(f"{name}_queue")
    return [(inside(f"{name}__valid"), inside(f"{name}_output")), read, *stored]
