"""A cache or a virtual environment may lie where make and the shell cannot name it."""

import os
import subprocess

import pytest
from cocotb_tools import config

from openrdma_flow import cocotb_sim, toolchain
from openrdma_flow.cache import cache_root

AWKWARD = """a b $x #1:(é) "c'd",e;f"""


@pytest.fixture(autouse=True)
def links(tmp_path, monkeypatch):
    monkeypatch.setattr("openrdma_flow.aliases._LINKS", tmp_path / "links")
    return tmp_path / "links"


def test_a_build_takes_any_cache_and_any_place_of_cocotb(tmp_path, monkeypatch):
    toolchain.verilator()
    cache, runtime = tmp_path / AWKWARD, cache_root() / "runtime"
    for folder in cache, runtime:
        folder.mkdir(parents=True, exist_ok=True)
    (cache / "runtime").symlink_to(runtime)  # It takes long to compile.
    (cache / "libs").symlink_to(config.libs_dir)
    monkeypatch.setattr(config, "libs_dir", cache / "libs")
    monkeypatch.setenv("OPENRDMA_CACHE", str(cache))
    built = cocotb_sim.build("tiny", {"tiny.v": b"module tiny; endmodule"}, "", waves=False)
    assert built.is_relative_to(cache)
    environment = cocotb_sim.environment("tiny", "module", tmp_path / "results.xml", 1)
    started = subprocess.run([built, "--help"], env=environment, capture_output=True, text=True)
    assert started.returncode == 0 and "usage:" in started.stderr


@pytest.mark.parametrize("name", ["a b", "a$b", "a#b", "a:b", "a'b", 'a"b', "a(b)", "a,b", "é"])
def test_a_tool_is_installed_in_the_cache_under_a_plain_name(tmp_path, monkeypatch, name):
    prefixes = []
    monkeypatch.setenv("OPENRDMA_CACHE", str(tmp_path / name))
    monkeypatch.setattr(toolchain, "_install", lambda packages, prefix: prefixes.append(prefix))
    tool = toolchain.find("absent", "1.0", ["absent=1.0"])
    assert prefixes == [tool.prefix] and name not in str(tool.program)
    assert tool.prefix.resolve().is_relative_to(tmp_path / name)
    assert tool.environment()["PATH"].split(os.pathsep)[0] == str(tool.program.parent)


def test_links_that_others_could_change_are_not_used(tmp_path, monkeypatch, links):
    links.mkdir()
    links.chmod(0o777)
    monkeypatch.setenv("OPENRDMA_CACHE", str(tmp_path / "a b"))
    monkeypatch.setattr(toolchain, "_install", lambda packages, prefix: None)
    with pytest.raises(OSError, match=r"the build tools cannot .* others can write.*a b"):
        toolchain.find("absent", "1.0", ["absent=1.0"])


def test_a_simulator_in_another_folder_finds_a_relative_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENRDMA_CACHE", "cache")
    environment = cocotb_sim.environment("top", "module", tmp_path / "results.xml", 1)
    assert environment["OPENRDMA_CACHE"] == str(tmp_path / "cache")
