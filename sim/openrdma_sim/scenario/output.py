"""The folder that a run writes to."""

import json
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from openrdma_flow import files
from openrdma_flow.inputs import InputError

from ..cluster import Cluster
from ..cluster.node import FrameTap
from ..ports import wire_time
from ..views.capture import dissector
from ..views.capture.appender import Appender
from ..views.capture.writer import Capture, PcapWriter
from ..world.kernel import NS

_WRITTEN_BY_A_RUN = (
    r"results\.json|report\.html|mrc\.lua|waves\.(fst|gtkw|json|names)"
    r"|(node\d+-[tr]x|tx)\.pcap|(flow|region)\d+\.bin|completions\d+\.csv"
)


def _is_written(path: Path, also: str) -> bool:
    return re.fullmatch(f"{_WRITTEN_BY_A_RUN}|{also}", path.name) is not None


def check_inputs(folder: Path, inputs: Iterable[Path], also: str = "") -> None:
    for path in inputs:
        real = path.resolve()
        if real.parent == folder.resolve() and _is_written(real, also):
            raise InputError(f"--out {folder}: the run would replace its input, {path}")


class Output(ExitStack):
    """For a folder that the run has claimed. Leaving the `with` block completes the files."""

    def __init__(self, folder: Path, inputs: Iterable[Path] = (), also: str = "") -> None:
        """Removes an earlier run's files, which could be taken for this one's.

        `also` matches the names of further files that this kind of run writes.
        """
        super().__init__()
        self.folder = folder
        check_inputs(folder, inputs, also)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / "results.json").exists():
                for path in folder.iterdir():
                    if path.name == "waves.names":
                        shutil.rmtree(path)
                    elif _is_written(path, also):
                        path.unlink()
            self.results({"ok": False, "errors": ["the run did not finish"]})
        except OSError as error:
            raise InputError(f"--out {folder}: {error.strerror}") from None
        files.write(folder / dissector.FILE_NAME, dissector.lua())

    def capture(self, name: str, cluster: Cluster) -> FrameTap:
        """A tap that writes a pcap file, whose time 0 is now."""
        origin, board = cluster.kernel.now, cluster.board
        # Ports hand over frames out of order by at most the depth of a MAC's queue.
        disorder = wire_time(2 * board.port_queue_bytes, board.link_gbps) // NS
        writer = PcapWriter(self.folder / name, disorder)
        self.callback(writer.close)
        return Capture(writer, origin).tap

    def appender(self, name: str) -> Callable[[bytes], None]:
        file = Appender(self.folder / name)
        self.callback(file.flush)
        return file.append

    def results(self, results: dict[str, Any]) -> None:
        """Write them last: until then they say that the run did not finish."""
        files.replace(self.folder / "results.json", json.dumps(results, indent=1) + "\n")
