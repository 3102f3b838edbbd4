"""The kernels compile for real GPUs, and each call costs what the manual says."""

import re
import subprocess
from pathlib import Path

import pytest

from openrdma_sim.tools import toolchain
from tests.gpu.examples import FOLDER

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ARCHITECTURES = ["sm_80", "sm_90"]
CUDA = "13.0"  # Register counts differ between releases.
OPCODES = {"stores": ("ST", "STG", "STL", "STS"), "atomics": ("ATOM", "ATOMG", "RED", "REDG")}
OPCODES |= {"fences": ("MEMBAR",)}


def run(name, *arguments):
    tool = toolchain.find(name, CUDA, [f"cuda-{name}={CUDA}"], exact=True)
    done = subprocess.run(
        [tool.program, *arguments], env=tool.environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def nvcc(include, source, architecture, output, *flags):
    strict = ["-std=c++17", "-Werror", "all-warnings", f"-I{include}", f"-arch={architecture}"]
    return run("nvcc", *strict, *flags, source, "-o", output)


def costs(include, architecture, folder):
    """By call: its registers, and the machine instructions of each kind."""
    cubin = folder / f"{architecture}.cubin"
    log = nvcc(include, HERE / "one_call.cu", architecture, cubin, "-cubin", "-Xptxas", "-v")
    registers = dict(re.findall(r"entry function 'only_(\w+)'.*?Used (\d+) registers", log, re.S))
    _, *parts = re.split(r"^\.text\.only_(\w+):$", run("nvdisasm", "-c", cubin), flags=re.M)
    found = {}
    for name, code in zip(parts[::2], parts[1::2], strict=True):
        instructions = re.findall(r"/\*\w{4}\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)", code)
        found[name] = {"registers": int(registers[name])} | {
            kind: [it for it in instructions if it.split(".")[0] in opcodes]
            for kind, opcodes in OPCODES.items()
        }
    return found


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("kernel", ["ping_pong", "moe_dispatch"])
def test_an_example_compiles(include, tmp_path, kernel, architecture):
    nvcc(include, FOLDER / f"{kernel}.cu", architecture, tmp_path / "kernel.o", "-c")
    assert kernel.encode() in (tmp_path / "kernel.o").read_bytes()


def test_every_call_compiles_for_the_oldest_gpu_that_this_nvcc_knows(include, tmp_path):
    nvcc(include, HERE / "calls.cu", "sm_75", tmp_path / "calls.cubin", "-cubin")
    assert b"calls" in (tmp_path / "calls.cubin").read_bytes()


def test_a_put_is_one_store_one_atomic_and_one_fence_as_the_manual_says(include, tmp_path):
    both = [costs(include, architecture, tmp_path) for architecture in ARCHITECTURES]
    rows = []
    for name in ("put", "put_signal", "signal", "put_warp", "wait_flag", "quiet"):
        [counts] = {tuple(len(it[name][kind]) for kind in OPCODES) for it in both}
        cells = [f"`{name}`", *counts, *(it[name]["registers"] for it in both)]
        rows.append(f"| {' | '.join(map(str, cells))} |")
    for found in both:
        for name in ("put", "signal", "put_warp"):
            [store], [_], [fence] = (found[name][kind] for kind in OPCODES)
            assert {"64", "MMIO", "SYS"} <= set(store.split(".")) and fence.endswith(".SYS")
    table = "\n".join(rows)
    assert table in (HERE.parents[1] / "docs" / "programming.md").read_text(), table
