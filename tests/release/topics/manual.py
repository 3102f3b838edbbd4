"""What the docs and examples name, in the checkout that is the current folder."""

import re
from pathlib import Path

# What the docs name without its module, or hand to a program as a result or an attribute.
IN_PROSE = """
    openrdma.abi.config.NicConfig
    openrdma.frames.endpoint.Endpoint
    openrdma.paths.profiles.Profile
    openrdma_sim.cluster.node.Node
    openrdma_sim.world.fabric.Fabric
    openrdma_sim.world.faults.Fault
    openrdma_sim.world.watchdog.NoProgress
""".split()  # noqa: SIM905


def code():
    """The examples, and all that the docs set as code."""
    pages = "\n".join(page.read_text() for page in [Path("README.md"), *Path("docs").glob("*.md")])
    spans = re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL)
    return "\n".join([*spans, *(file.read_text() for file in Path("examples").rglob("*.py"))])


def dotted_names(text):
    """Those that the text imports or spells out. Some are files, such as `openrdma.bit`."""
    found = set(re.findall(r"\bopenrdma\w*(?:\.\w+)+", text))
    for module, names in re.findall(r"^from (openrdma\S*) import (\([^)]*|.*)", text, re.MULTILINE):
        found |= {f"{module}.{name}" for name in re.findall(r"\w+", names)}
    return found
