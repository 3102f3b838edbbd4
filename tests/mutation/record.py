"""The verdict on each mutant, kept in a file for each seed so that a run can stop and go on."""

import json
import tomllib
from collections import Counter
from pathlib import Path

from .mutants import KINDS

RESULTS = Path(__file__).with_name("results")
REASONS = Path(__file__).with_name("survivors.toml")


class Record:
    """A catch holds only for the RTL that it was made on. On other RTL, its test is a `hint`."""

    def __init__(self, path, rtl, seed, sample):
        self._path = path
        old = json.loads(path.read_text()) if path.exists() else {"rtl": None, "mutants": {}}
        self.hints = {name: m["test"] for name, m in old["mutants"].items() if m["test"]}
        self.mutants = {}
        for mutant in sample:
            before = old["mutants"].get(mutant.name, {})
            self.mutants[mutant.name] = {
                **{key: getattr(mutant, key) for key in ("kind", "block", "source", "what")},
                "caught": old["rtl"] == rtl and before.get("caught", False),
                "test": before.get("test"),
            }
        self.document = {"rtl": rtl, "seed": seed, "mutants": self.mutants}

    @property
    def alive(self):
        return [name for name, mutant in self.mutants.items() if not mutant["caught"]]

    def catch(self, name, test):
        self.mutants[name] |= {"caught": True, "test": test}
        self.save()

    def save(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(self.document, indent=1) + "\n")
        draft.replace(self._path)


def recorded():
    """The mutants of every sample. One that several have drawn counts once."""
    samples = (json.loads(path.read_text())["mutants"] for path in sorted(RESULTS.glob("*.json")))
    return {name: mutant for sample in samples for name, mutant in sample.items()}


def reasons():
    """Why each survivor cannot be, or is not, caught."""
    return tomllib.loads(REASONS.read_text("utf-8"))


def title(name, mutant):
    return f"{name} {mutant['block']}, {mutant['source']}: {mutant['kind']}, {mutant['what']}"


def table(mutants):
    """The figures, as the rows of a Markdown table."""
    drawn = Counter(m["kind"] for m in mutants.values())
    caught = Counter(m["kind"] for m in mutants.values() if m["caught"])
    rows = [f"| {kind.capitalize()} | {drawn[kind]} | {caught[kind]} |" for kind in KINDS]
    share = f"{caught.total()} ({caught.total() / drawn.total():.1%})"
    header = ["| Fault | Mutants | Caught |", "|---|---|---|"]
    return "\n".join([*header, *rows, f"| All | {drawn.total()} | {share} |"])
