"""The packages: what an old module path leads to, and what the card's commands load."""

import subprocess
import sys
from importlib import import_module

import pytest

from openrdma.moved import MOVED


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_an_old_path_gives_the_module_itself(old, new):
    module = import_module(old)
    assert module is import_module(new) and module.__spec__.name == new


def test_a_module_of_a_moved_package_is_loaded_once_whichever_path_comes_first():
    run = python(
        "import openrdma_sim.tools.cache as old, openrdma_flow.cache as new\n"
        "from openrdma_sim.tools import cache\n"
        "from openrdma.recovery import service\n"
        "from openrdma import driver, qp, verbs\n"
        "assert old is new is cache\n"
        "assert (driver.Driver, qp.QueuePair) == (verbs.Driver, verbs.QueuePair)"
    )
    assert run.returncode == 0, run.stderr


def test_a_path_that_never_was_is_not_found():
    with pytest.raises(ModuleNotFoundError, match=r"openrdma_sim\.tools\.nothing"):
        import_module("openrdma_sim.tools.nothing")


def test_the_cards_commands_load_no_hardware_tool():
    run = python(
        "import sys\n"
        "from openrdma_cli import app\n"
        "app(['card', 'info', '--device', 'none'], standalone_mode=False)\n"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    assert "no OpenRDMA card" in run.stderr
    tools = {"amaranth", "cocotb", "cocotbext", "openrdma_rtl", "openrdma_sim"}
    assert "openrdma" in run.stdout.split() and tools.isdisjoint(run.stdout.split())
