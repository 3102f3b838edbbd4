"""What the docs and examples name, in the checkout that is the current folder.

Bring the lists up to date before recording a release. The tests do not read them.
"""

import re
from pathlib import Path

IN_PROSE = [
    "openrdma.abi.config.NicConfig",
    "openrdma.device.DmaBuffer",
    "openrdma.recovery.policy.Decision",
    "openrdma.recovery.policy.Limits",
    "openrdma.recovery.policy.Missing",
    "openrdma.recovery.policy.Suspect",
    "openrdma.recovery.policy.TailProbe",
    "openrdma.recovery.policy.Window",
    "openrdma_sim.model.codec.Malformed",
    "openrdma_sim.model.codec.NotMrc",
    "openrdma_sim.world.settings.Fault",
    "openrdma_sim.world.settings.HostSettings",
    "openrdma_sim.world.watchdog.NoProgress",
]
"""What the docs name or describe without its module. These are kept as if exported."""

HANDED_OUT = {
    "openrdma.card.dma.HostBuffer": "address page_size pages read size write",
    "openrdma.frames.endpoint.Endpoint": "announce_ports probe",
    "openrdma.frames.endpoint.Request": "answered done rtt_ns",
    "openrdma.paths.profiles.Profile": "allow deny states",
    "openrdma_sim.cluster.node.Endpoint": "context qp queue",
    "openrdma_sim.cluster.node.Node": (
        "buffer bus driver gpu index memory open pd regions reset rx_taps tx_taps"
    ),
    "openrdma_sim.model.codec.Packet": "bth ev icrc_ok",
    "openrdma_sim.model.headers.Bth": "psn",
    "openrdma_sim.testbench.streams.Sink": "cycles",
    "openrdma_sim.testbench.streams.Source": "cycles send",
    "openrdma_sim.world.bus.Bus": "read_tags write_delay_ns write_watchers",
    "openrdma_sim.world.fabric.Fabric": "configure hooks inject",
    "openrdma_sim.world.frames.Headers": "is_write resent",
    "openrdma_sim.world.gpu.Gpu": "launch",
    "openrdma_sim.world.gpu.Thread": "fence post result ring store wait_flag",
    "openrdma_sim.world.memory.Buffer": "address key page_size pages read size word write",
    "openrdma_sim.world.memory.Memory": "poison",
    "openrdma_sim.world.switch.Transit": "bad delay_ns drop frame headers replace",
}
"""The classes of results and attributes, each with the members that the docs use."""

NEVER_MADE = [
    "openrdma.verbs.Context",
    "openrdma.verbs.QueuePair",
    "openrdma.verbs.Region",
    "openrdma.verbs.Work",
    "openrdma_sim.scenario.Scenario",
    "openrdma_sim.workloads.Channel",
    "openrdma_sim.workloads.Warp",
]
"""Exported classes that only the product makes, so their constructors are free to change."""

_IMPORT = re.compile(r"^from (openrdma\S*) import (\([^)]*|.*)", re.MULTILINE)
_BLOCK = re.compile(r"```(\w*)(.*?)```", re.DOTALL)


def dotted_names():
    """Those that are imported or spelled out. Some are files, such as `openrdma.bit`."""
    text = _programs() + _spans()
    found = set(re.findall(r"\bopenrdma\w*(?:\.\w+)+", _IMPORT.sub("", text)))
    for module, names in _IMPORT.findall(text):
        found |= {f"{module}.{name}" for name in re.findall(r"\w+", names)}
    return found


def words():
    """All that may be the name of a member."""
    return {*re.findall(r"\.(\w+)", _programs()), *re.findall(r"\w+", _spans())}


def _pages():
    return "\n".join(page.read_text() for page in [Path("README.md"), *Path("docs").glob("*.md")])


def _programs():
    blocks = [text for language, text in _BLOCK.findall(_pages()) if language == "python"]
    return "\n".join([*blocks, *(file.read_text() for file in Path("examples").rglob("*.py")), ""])


def _spans():
    return "\n".join(re.findall(r"`[^`]+`", _BLOCK.sub("", _pages())))
