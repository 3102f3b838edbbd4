"""report.html: a run in pictures, as one page with no outside parts."""

from .document import render
from .recorder import Recorder

__all__ = ["Recorder", "render"]
