"""The records of the samples, and the reasons for their survivors."""

import tomllib
from pathlib import Path

RESULTS = Path(__file__).with_name("results")


def reasons():
    """Why each survivor cannot be, or is not, caught."""
    return tomllib.loads(Path(__file__).with_name("survivors.toml").read_text("utf-8"))
