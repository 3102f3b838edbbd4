"""Records the installed tree. `scripts/record-release` runs this in a checkout of the release."""

import shutil
import sys
from pathlib import Path

from . import checksums, make
from .record import RELEASES
from .topics import TOPICS

release, commit = Path(sys.argv[1]), sys.argv[2]
if not (release / "stored").exists():
    # The files written by hand start as the last release's. Add its new keys, and record again.
    last = [other for other in RELEASES if other != release][-1]
    shutil.copytree(last / "stored", release / "stored", ignore=shutil.ignore_patterns(*make.MADE))
shutil.rmtree(release / "examples", ignore_errors=True)
shutil.copytree("examples", release / "examples")
make.make_all(release / "stored")
for topic in TOPICS:
    topic.write(release)
(release / "commit").write_text(f"{commit}\n")
(release / checksums.FILE).write_text(checksums.of(release))
