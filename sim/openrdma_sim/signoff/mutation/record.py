"""The verdict on each mutant, kept in a file for each seed so that a run can stop and go on."""

import json
from collections import Counter
from pathlib import Path
from typing import TypedDict

from .mutants import KINDS, Mutant


class Verdict(TypedDict):
    kind: str
    block: str
    source: str
    what: str
    caught: bool
    test: str | None
    """The last to catch it, on this Verilog or an earlier one."""


class Record:
    """A catch holds for the Verilog that it was made on, and the tests and checkers that made it.

    `rtl` and `judges` are the digests of those two. If either has changed, every mutant is alive
    again, and the test that caught it is only a `hint` of what to try first. A run of a few tests
    cannot confirm the other tests' catches. It gives no `judges`, and the record keeps its own.
    """

    def __init__(
        self, path: Path, rtl: str, seed: int, sample: list[Mutant], judges: str | None = None
    ) -> None:
        self._path = path
        old = json.loads(path.read_text()) if path.exists() else {"rtl": None, "mutants": {}}
        holds = old["rtl"] == rtl and judges in (None, old.get("judges"))
        if judges is None and holds:
            judges = old.get("judges")
        self.hints = {name: m["test"] for name, m in old["mutants"].items() if m["test"]}
        self.mutants = {
            mutant.name: Verdict(
                kind=mutant.kind,
                block=mutant.block,
                source=mutant.source,
                what=mutant.what,
                caught=holds and old["mutants"].get(mutant.name, {}).get("caught", False),
                test=self.hints.get(mutant.name),
            )
            for mutant in sample
        }
        self.document = {"rtl": rtl, "judges": judges, "seed": seed, "mutants": self.mutants}

    @property
    def alive(self) -> list[str]:
        return [name for name, mutant in self.mutants.items() if not mutant["caught"]]

    def revive(self) -> None:
        for mutant in self.mutants.values():
            mutant["caught"] = False

    def catch(self, name: str, test: str) -> None:
        self.mutants[name] |= {"caught": True, "test": test}
        self.save()

    def save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(self.document, indent=1) + "\n")
        draft.replace(self._path)


def recorded(folder: Path) -> dict[str, Verdict]:
    """The mutants of every sample. One that several have drawn counts once."""
    samples = (json.loads(path.read_text())["mutants"] for path in sorted(folder.glob("*.json")))
    return {name: mutant for sample in samples for name, mutant in sample.items()}


def title(name: str, mutant: Verdict) -> str:
    return f"{name} {mutant['block']}, {mutant['source']}: {mutant['kind']}, {mutant['what']}"


def table(mutants: dict[str, Verdict]) -> str:
    """The figures, as the rows of a Markdown table."""
    drawn = Counter(m["kind"] for m in mutants.values())
    caught = Counter(m["kind"] for m in mutants.values() if m["caught"])
    rows = [f"| {kind.capitalize()} | {drawn[kind]} | {caught[kind]} |" for kind in KINDS]
    share = f"{caught.total()} ({caught.total() / drawn.total():.1%})"
    header = ["| Fault | Mutants | Caught |", "|---|---|---|"]
    return "\n".join([*header, *rows, f"| All | {drawn.total()} | {share} |"])
