"""The Python examples run as their headers say."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path):
    def run(name):
        command = [sys.executable, EXAMPLES / name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_all_gather_checks_every_block(example, tmp_path):
    assert f"'checked_bytes': {4 * 3 * 32_768}" in example("all_gather.py")
    assert "<h1>all-gather</h1>" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_users_policy_takes_the_place_of_the_default(example):
    rows = re.findall(r"(\w+): ([\d.]+) Gb/s, (\d+) resent", example("recovery_policy.py"))
    assert [name for name, _, resent in rows if int(resent)] == ["SelectiveRepeat", "TimeoutOnly"]
    assert float(rows[0][1]) > 2 * float(rows[1][1]) > 0


@pytest.mark.slow
def test_a_users_testbench_passes_on_the_rtl(example):
    assert "TESTS=2 PASS=2" in example("own_testbench.py")


def test_a_users_block_matches_its_model(example):
    assert "TESTS=2 PASS=2" in example("own_block.py")
