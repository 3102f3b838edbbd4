"""Writes the record of the installed tree. `scripts/record-release` runs it in a checkout."""

import sys
from pathlib import Path

from .topics import TOPICS

release = Path(sys.argv[1])
for topic in TOPICS:
    topic.write(release)
