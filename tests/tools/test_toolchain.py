import pytest

from openrdma_flow import toolchain
from openrdma_flow.toolchain import ToolError


@pytest.fixture
def installs(tmp_path, monkeypatch):
    """PATH has only what a test puts there, and installing is only recorded."""
    calls = []
    monkeypatch.setenv("OPENRDMA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(toolchain, "_install", lambda packages, prefix: calls.append(packages))
    return calls


def program(folder, script):
    (folder / "verilator").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "verilator").chmod(0o755)
    return folder / "verilator"


@pytest.mark.parametrize("version", ["5.036", "5.100", "10.002"])
def test_a_recent_tool_on_path_is_used(installs, tmp_path, version):
    path = program(tmp_path, f"echo Verilator {version} 2025-04-27")
    assert toolchain.find("verilator", "5.036", ["verilator=5.052"]) == toolchain.Tool(
        path, version
    )
    assert not installs


@pytest.mark.parametrize(
    ("script", "says"),
    [("echo Verilator 5.006", "verilator 5.006 is on PATH"), (None, "no verilator on PATH")],
)
def test_otherwise_one_is_installed_once_and_the_user_is_told(
    installs, tmp_path, capsys, script, says
):
    if script:
        program(tmp_path, script)
    tools = [toolchain.find("verilator", "5.036", ["verilator=5.052"]) for _ in range(2)]
    assert installs == [["verilator=5.052"]]
    assert tools[0] == tools[1] and tools[0].program.is_relative_to(tmp_path / "cache")
    assert capsys.readouterr().err.count(says) == 1


def test_a_failure_shows_the_end_of_the_log(tmp_path):
    path = program(tmp_path, "echo the cause >&2; exit 3")
    with pytest.raises(ToolError, match=r"(?s)verilator failed.*run\.log.*the cause"):
        toolchain.run([path], tmp_path / "run.log", {})
    with pytest.raises(ToolError, match="cannot run absent"):
        toolchain.run([tmp_path / "absent"], tmp_path / "run.log", {})
