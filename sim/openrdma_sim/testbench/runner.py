"""Runs the cocotb tests of a module on one block."""

import json
import subprocess
import tempfile
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from ..tools import cocotb_sim, verilate
from ..tools.design import Design

SETUP_VARIABLE = "OPENRDMA_BENCH"


class BenchFailed(AssertionError):
    pass


def run_bench(module: str, design: Design, seed: int, waves: Path | None = None) -> None:
    """cocotb's log goes to standard output. Raises unless some tests ran and all passed."""
    top = design.top
    sources = {f"{top}.v": verilate.scrambled(design.verilog())}
    visible = f'public_flat_rw -module "{top}" -port "*"'
    simulator = cocotb_sim.build(top, sources, visible, waves=waves is not None)
    setup = {"config": asdict(design.config), "seed": seed, "pins": design.ports()}
    if waves:
        waves.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="openrdma-") as scratch:
        results = Path(scratch) / "results.xml"
        environment = cocotb_sim.environment(top, module, results, seed)
        environment[SETUP_VARIABLE] = json.dumps(setup)
        command = cocotb_sim.command(simulator, waves, seed)
        status = subprocess.run(command, cwd=scratch, env=environment).returncode
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    failures = [
        f"{case.get('name')}: {fault.get('message') or fault.get('error_msg')}"
        for case in cases
        for fault in case
        if fault.tag in ("failure", "error")
    ]
    if failures:
        raise BenchFailed("\n".join([f"{top} with seed {seed}:", *failures]))
    if status or not cases:
        raise BenchFailed(f"{top} with seed {seed}: {len(cases)} tests ran, exit status {status}")
