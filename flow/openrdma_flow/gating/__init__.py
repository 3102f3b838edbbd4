"""Has a Verilated design evaluate, at each clock edge, only the logic whose inputs have changed.

Verilator runs all of a design in every cycle, though most of a NIC is idle in any one. Here its
statements are kept as they are, and sorted into clusters. A cluster is due once a variable that it
touches has changed. Running any other would change nothing, so every signal has the value that
Verilator alone would give it, in every cycle.
"""

from pathlib import Path

from .clusters import cluster
from .source import CannotGate, Source
from .writer import Files, write

__all__ = ["FLAGS", "SOURCES", "CannotGate", "Files", "gate"]

FLAGS = [
    *("--inline-mult", "0", "--output-split", "0", "--output-split-cfuncs", "0"),
    *("-fno-inline-cfuncs", "-fno-merge-cond", "-fno-reloop", "-CFLAGS", "-DVM_GATED=1"),
]
"""With these, Verilator writes the edge as one function of small statements."""
SOURCES = sorted(path for path in Path(__file__).parent.iterdir() if path.is_file())


def gate(folder: Path) -> Files:
    """Adds Vtop__gated.h to Verilator's output. Its `GatedClock` takes the place of `eval`."""
    source = Source(folder)
    files = write(source, cluster(source.edge), folder)
    source.remove_edge()
    return files
