"""Each kind of thing that a release promises to keep.

They reach the product only by the first release's names, so they work on every release.
"""

from . import commands, modules, names

TOPICS = [modules.TOPIC, names.TOPIC, commands.TOPIC]
