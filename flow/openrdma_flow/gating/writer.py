"""Writes each cluster as a function that also makes due the clusters which its changes concern."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

from .source import MEMBER, ROOT, Source, Statement

_HEADER = "Vtop__gated.h"
_FILE_BYTES = 200_000
_MOST_WATCHED = 300
_IN_RESET = f"if ({MEMBER}rst)"
_STARTS_STATEMENT = r"(^|[{};] )"


class Files(NamedTuple):
    control: list[Path]
    datapath: list[Path]
    """These run in most cycles of a transfer, and gain the most from an optimizer."""


def write(source: Source, clusters: list[list[Statement]], folder: Path) -> Files:
    concerned: dict[str, set[int]] = defaultdict(set)
    for number, statements in enumerate(clusters):
        for name in _touched(statements):
            concerned[name].add(number)
    # It costs less to run these in every cycle than to watch all that they read.
    restless = {n for n, own in enumerate(clusters) if len(_touched(own)) > _MOST_WATCHED}
    kept = sorted((min(concerned[it]), it) for it in source.locals if len(concerned[it]) > 1)
    private = source.locals - {name for _, name in kept}
    for numbers in concerned.values():
        numbers -= restless
    functions: tuple[list[str], list[str]] = [], []
    for number, statements in enumerate(clusters):
        is_datapath = any(statement.is_datapath for statement in statements)
        function = _Function(source, number, statements, concerned, private)
        functions[is_datapath].append(function.text())
    outside = [name for name in (*source.inputs, *sorted(source.settled)) if concerned[name]]
    header = Template(files(__package__).joinpath("gated.h").read_text("utf-8")).substitute(
        root=ROOT,
        settle=_lines(f"{{ {block} }}" for block in source.settle),
        constants="\n".join(source.constants),
        count=len(clusters),
        kept=_lines(f"{source.types[name]} {name}{{}};" for _, name in kept),
        clusters=_lines(f"DECLARE_CLUSTER({n})" for n in range(len(clusters))),
        table=_lines(f"cluster{n}," for n in range(len(clusters))),
        seen=_lines(f"{source.types[name]} {_seen(name)}{{}};" for name in outside),
        restless=_make_due({"true": restless}),
        look=_lines(
            f"if (differs({name}, {_seen(name)})) "
            f"{{ {_seen(name)} = {name}; {_make_due({'true': concerned[name]})} }}"
            for name in outside
        ),
        remember=_lines(f"{_seen(name)} = {name};" for name in outside if name in source.settled),
    )
    (folder / _HEADER).write_text(header, "utf-8")
    return Files(_save(functions[0], folder / "control"), _save(functions[1], folder / "datapath"))


class _Function:
    def __init__(
        self,
        source: Source,
        number: int,
        statements: list[Statement],
        concerned: dict[str, set[int]],
        private: set[str],
    ) -> None:
        """`private` are Verilator's locals that only one cluster has."""
        self._source, self._number = source, number
        self._texts = {statement: statement.text for statement in statements}
        self._before: list[str] = []
        self._after: list[str] = []
        self._flags: dict[frozenset[int], str] = {}
        """For the clusters that some variables concern: a word that is not 0 if one has changed."""
        for name in sorted({name for statement in statements for name in statement.writes}):
            uses = [statement for statement in statements if name in statement.touches]
            if name in private:
                zeroed = "" if name.startswith("__Vtemp") else "{}"  # As Verilator has it.
                self._before.append(f"{source.types[name]} {name}{zeroed};")
            elif due := concerned[name] - (set() if _needs_old_value(name, uses) else {number}):
                flag = self._flags.setdefault(frozenset(due), f"changed{len(self._flags)}")
                self._watch(name, [it for it in uses if name in it.writes], flag, number in due)

    def text(self) -> str:
        resets = self._movable_resets()
        body = [
            *(f"QData {flag} = 0;" for flag in self._flags.values()),
            *self._before,
            *(text for statement, text in self._texts.items() if statement not in resets),
            f"if (VL_UNLIKELY({MEMBER}rst)) {{ {' '.join(self._texts[it] for it in resets)} }}",
            *self._after,
            _make_due({flag: due for due, flag in self._flags.items()}),
        ]
        return f"CLUSTER({self._number}) {{\n{_lines(body)}\n}}\n"

    def _watch(self, name: str, writers: list[Statement], flag: str, feeds_back: bool) -> None:
        """It may flag a change that is none. If that fed back, the cluster would never rest."""
        source, target = self._source, re.escape(name)
        assignment = rf"{_STARTS_STATEMENT}{target} = ([^;]*);"
        running = " ".join(it.text for it in writers if not it.text.startswith(_IN_RESET))
        is_enabled = all(it.text.startswith("if ") for it in writers) and not feeds_back
        if source.is_memory(name) or (source.is_bus(name) and is_enabled):
            write = rf"{_STARTS_STATEMENT}(?=(VL_\w+\(( ?\d+,)* ?)?{target}\b)"
            self._edit(writers, write, rf"\1{flag} = 1; ")
        elif not source.is_wide(name) and len(re.findall(assignment, running)) == 1:
            self._edit(writers, assignment, rf"\1{flag} |= update({name}, \2);")
        else:
            old = f"old{len(self._after)}"
            self._before.append(f"const {source.types[name]} {old} = {name};")
            self._after.append(f"{flag} |= differs({name}, {old});")

    def _edit(self, statements: list[Statement], pattern: str, replacement: str) -> None:
        for statement in statements:
            self._texts[statement], count = re.subn(pattern, replacement, self._texts[statement])
            assert count, f"{pattern} is not in {statement.text}"

    def _movable_resets(self) -> list[Statement]:
        """They can all go behind one test at the end."""
        movable: list[Statement] = []
        touched: set[str] = set()
        for statement in reversed(self._texts):
            is_reset = statement.text.startswith(_IN_RESET) and statement.text.count("{") == 1
            if is_reset and statement.reads == {f"{MEMBER}rst"} and not statement.writes & touched:
                movable.insert(0, statement)
            else:
                touched |= statement.touches
        return movable


def _touched(statements: list[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.touches}


def _needs_old_value(name: str, uses: list[Statement]) -> bool:
    """Whether a second run of the cluster could differ, because the first changed this variable."""
    last_write = max(n for n, statement in enumerate(uses) if name in statement.writes)
    return uses[0].overwrites != name and any(name in it.reads for it in uses[: last_write + 1])


def _make_due(clusters_by_condition: Mapping[str, Iterable[int]]) -> str:
    masks: dict[int, Counter[str]] = defaultdict(Counter)
    for condition, clusters in clusters_by_condition.items():
        for number in sorted(clusters):
            masks[number // 64][condition] |= 1 << number % 64
    terms = {
        word: " | ".join(f"only_if({condition}, {mask:#x}ULL)" for condition, mask in own.items())
        for word, own in masks.items()
    }
    return " ".join(f"due_[{word}] |= {term};" for word, term in terms.items())


def _seen(name: str) -> str:
    return f"seen_{name.removeprefix(MEMBER)}"


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _save(functions: list[str], stem: Path) -> list[Path]:
    """In several files, so that several cores can compile them."""
    count = -(-sum(map(len, functions)) // _FILE_BYTES)
    paths = [stem.with_name(f"{stem.name}{n}.cpp") for n in range(count)]
    for n, path in enumerate(paths):
        path.write_text(f'#include "{_HEADER}"\n' + "".join(functions[n::count]), "utf-8")
    return paths
