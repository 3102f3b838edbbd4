"""What a release offered, as facts that every later tree must keep.

A topic's record is a text file with one fact on each line: `subject: value`. Later trees may add
facts, but may not remove or change one. `scripts/record-release` writes them; never edit one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"), key=lambda folder: int(folder.name[1:]))
"""One folder for each format version."""

Facts = dict[str, str]


def allows_as_much(released, now):
    """Values must be equal, but for limits, which may loosen."""
    match released.split(), now.split():
        case ["from", low, "to", high], ["from", new_low, "to", new_high]:
            return float(new_low) <= float(low) and float(new_high) >= float(high)
        case ["requires", *old], ["requires", *new]:
            return set(new) - {"nothing"} <= set(old)
    return released == now


def requires(names):
    return " ".join(["requires", *(names or ["nothing"])])


@dataclass(frozen=True)
class Topic:
    name: str
    survey: Callable[[Path], Facts]
    """The facts of the tree that is installed. It is given a release's folder, for its files."""
    look_up: Callable[[str], str | None] | None = None
    """One fact of that tree, for a topic whose survey depends on what the release's docs said."""
    keeps: Callable[[str, str], bool] = allows_as_much
    """Whether a program written for the first value works with the second."""

    def write(self, release):
        lines = (f"{subject}: {value}\n" for subject, value in self.survey(release).items())
        (release / f"{self.name}.txt").write_text("".join(lines))

    def read(self, release):
        lines = (release / f"{self.name}.txt").read_text().splitlines()
        return dict(line.split(": ", 1) for line in lines)

    def breaks(self, release):
        """One line for each fact of the release that no longer holds."""
        look_up, found = self.look_up or self.survey(release).get, []
        for subject, released in self.read(release).items():
            now = look_up(subject)
            if now is None:
                found.append(f"{subject} is gone")
            elif not self.keeps(released, now):
                found.append(f"{subject} was {released}, and is now {now}")
        return found
