"""Sorts statements into clusters that are likely to be busy in the same cycles.

Any order that keeps each variable's reads and writes in order is correct. The rest only decides
how much is skipped: a cone of logic stays whole, and a cluster has cones of one module that share
variables.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from .source import Statement

_CONE_SIZE = 250
_LEAST_SIZE, _MOST_SIZE = 100, 550
"""A smaller cluster costs more to call than it saves, and a larger one is due too often."""
_DECORATION = re.compile(r"^(vlSelfRef\.)?(__Vdly[A-Za-z0-9]*__)?")


@dataclass(eq=False)
class _Cone:
    """A statement, and those before it whose results nothing else uses."""

    position: int
    statements: list[Statement] = field(default_factory=list)
    size: int = 0
    variables: set[str] = field(default_factory=set)
    followers: dict["_Cone", None] = field(default_factory=dict)
    """The cones that must run after it. As a dict, they keep their order from run to run."""


def cluster(statements: list[Statement]) -> list[list[Statement]]:
    return [part for batch in _batches(_cones(statements)) for part in _divide(batch)]


def _dependencies(statements: list[Statement]) -> tuple[list[set[int]], list[set[int]]]:
    """For each statement, those that use or change its result, and all that must follow it."""
    users: list[set[int]] = [set() for _ in statements]
    overwriters: list[set[int]] = [set() for _ in statements]
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    for n, statement in enumerate(statements):
        for name in statement.touches & writer.keys():
            users[writer[name]].add(n)
        for name in statement.writes:
            writer[name] = n
            for reader in readers.pop(name, ()):
                overwriters[reader].add(n)
        for name in statement.reads - statement.writes:
            readers[name].append(n)
    return users, [own | more for own, more in zip(users, overwriters, strict=True)]


def _cones(statements: list[Statement]) -> list[_Cone]:
    """Each runs in the place of its last statement."""
    users, followers = _dependencies(statements)
    cone_of: dict[int, _Cone] = {}
    for n, statement in reversed(list(enumerate(statements))):
        cone, later = _Cone(n), [cone_of[it] for it in sorted(followers[n])]
        if len(only := {cone_of[it] for it in users[n]}) == 1:
            (user,) = only
            is_part = any(statement.writes & statements[it].writes for it in users[n])
            is_part |= any(name.startswith("__Vtemp") for name in statement.writes)
            fits = is_part or user.size + statement.size <= _CONE_SIZE
            if fits and all(it.position >= user.position for it in later):
                cone = user
        cone_of[n] = cone
        cone.statements.insert(0, statement)
        cone.size += statement.size
        cone.variables |= statement.touches - {"vlSelfRef.rst"}
        cone.followers |= {it: None for it in later if it is not cone}
    return sorted(set(cone_of.values()), key=lambda cone: cone.position)


def _module(cone: _Cone) -> str:
    """By the last of its signals that has a name. The top's own go by their first word."""
    for statement in reversed(cone.statements):
        for variable in *sorted(statement.writes), *sorted(statement.reads):
            if not (name := _DECORATION.sub("", variable)).startswith("__V"):
                *path, signal = name.split("__DOT__")
                return ".".join(path[1:]) or f"/{signal.partition('_')[0]}"
    return ""


def _batches(cones: list[_Cone]) -> Iterator[list[_Cone]]:
    """As much of one module as can run, beginning with the module that has the least left after."""
    module = {cone: _module(cone) for cone in cones}
    left = Counter(module.values())
    waits = Counter(follower for cone in cones for follower in cone.followers)
    ready: dict[str, list[_Cone]] = defaultdict(list)
    for cone in cones:
        if not waits[cone]:
            ready[module[cone]].append(cone)
    while ready:
        name, batch = max(ready, key=lambda name: (len(ready[name]) / left[name], name)), []
        while ready[name]:
            batch.append(cone := ready[name].pop())
            for follower in _freed_by(cone, waits):
                ready[module[follower]].append(follower)
        left[name] -= len(batch)
        del ready[name]
        yield batch


def _divide(batch: list[_Cone]) -> Iterator[list[Statement]]:
    """A cluster grows by the cone that shares the most with it."""
    members = set(batch)
    waits = Counter(follower for cone in batch for follower in cone.followers)
    ready = [cone for cone in batch if not waits[cone]]
    grown = _Cone(0)

    def shared(cone: _Cone) -> tuple[float, int]:
        return len(cone.variables & grown.variables) / max(1, len(cone.variables)), -cone.position

    while ready:
        ready.remove(cone := max(ready, key=shared))
        is_new_subject = grown.size > _LEAST_SIZE and not shared(cone)[0]
        if grown.size and (is_new_subject or grown.size + cone.size > _MOST_SIZE):
            yield grown.statements
            grown = _Cone(0)
        grown.statements += cone.statements
        grown.size += cone.size
        grown.variables |= cone.variables
        ready += [it for it in _freed_by(cone, waits) if it in members]
    yield grown.statements


def _freed_by(cone: _Cone, waits: Counter[_Cone]) -> list[_Cone]:
    waits.subtract(cone.followers.keys())
    return [follower for follower in cone.followers if not waits[follower]]
