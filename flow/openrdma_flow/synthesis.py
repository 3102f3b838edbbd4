"""Area and logic depth for UltraScale+, from Yosys."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from . import depth, netlist, toolchain
from .cache import cached, digest
from .design import Design
from .netlist import REGISTER, Netlist
from .progress import step

_FIGURES = ("logic_luts", "ram_luts", "srl_luts", "ffs", "bram36", "uram", "dsps", "latches")
_FLOW = "synth_xilinx -family xcup -top {top} -flatten -noiopad -noclkbuf -uram"
_DUMP = "opt_clean; hierarchy -purge_lib; blackbox =A:whitebox; attrmap -remove src; write_json"

# The full flow trades depth for area, so depth comes from a second mapping that does not.
_SCRIPT = f"""
read_verilog design.v
hierarchy -top {{top}}
proc -norom
setattr -set {REGISTER} 1 t:$dff %x:+[Q] w:* %i
{_FLOW} -run :map_luts
design -save unmapped
abc -lut 6
{_DUMP} depth.json
design -load unmapped
{_FLOW} -run map_luts:
{_DUMP} area.json
"""


def synthesize(design: Design) -> dict[str, Any]:
    """What `openrdma synth --json` prints."""
    tool, verilog = toolchain.yosys(), design.verilog()
    script = _SCRIPT.format(top=design.top)

    def run_yosys(folder: Path) -> None:
        (folder / "design.v").write_bytes(verilog.read_bytes())
        (folder / "synth.ys").write_text(script)
        with step(f"Synthesizing {design.top}"):
            toolchain.run([tool.program, "synth.ys"], folder / "yosys.log", tool.environment())

    key = digest(tool.version, script, files=[verilog])

    def measure(folder: Path) -> None:
        report = _report(cached("netlists", key, run_yosys), design.top)
        head = {"top": design.top, "tool": f"Yosys {tool.version}"}
        (folder / "report.json").write_text(json.dumps(head | report))

    readers = [Path(str(file)) for file in (__file__, netlist.__file__, depth.__file__)]
    folder = cached("synthesis", digest(key, files=readers), measure)
    return json.loads((folder / "report.json").read_text())


def _report(folder: Path, top: str) -> dict[str, Any]:
    source, log = ((folder / name).read_text() for name in ("design.v", "yosys.log"))
    blocks = set(re.findall(rf"^module \\{top}\.([^. ]+) ", source, re.M))

    def block_of(name: str) -> str:
        first, inside, _ = name.partition(".")
        return first if inside and first in blocks else top

    used: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in Netlist(folder / "area.json", top).cells:
        used[block_of(cell.owner)].update(cell.cost)
    paths = depth.survey(Netlist(folder / "depth.json", top))
    levels: Counter[str] = Counter()
    for path in paths["lut_runs"]:
        levels[block_of(path.owner)] = max(levels[block_of(path.owner)], path.luts)
    return {
        **_figures(sum(used.values(), Counter()), max(levels.values(), default=0)),
        "lut_levels_whole": max((path.luts for path in paths["whole"]), default=0),
        "unmapped_memories": sorted(set(re.findall(r"^Mapping memory \\?(\S+) in", log, re.M))),
        "blocks": {name: _figures(used[name], levels[name]) for name in sorted(used)},
        "paths": {kind: [path.describe() for path in found[:100]] for kind, found in paths.items()},
    }


def _figures(used: Counter[str], levels: int) -> dict[str, float]:
    luts = used["logic_luts"] + used["ram_luts"] + used["srl_luts"]
    return {"luts": luts, **{name: used[name] for name in _FIGURES}, "lut_levels": levels}
