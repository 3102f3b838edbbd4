import re
from pathlib import Path

import pytest

from openrdma_sim.testbench import runner
from openrdma_sim.tools.design import Design


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="seed of the block benches")
    parser.addoption("--waves", action="store_true", help="write each bench's waves to out/waves")


@pytest.fixture
def run_bench(request):
    """Runs the cocotb tests of the calling module on a block."""

    def run(block, config, maker=None):
        waves = None
        if request.config.getoption("--waves"):
            name = re.sub(r"\W+", "-", request.node.name.removeprefix("test_")).strip("-")
            waves = Path("out/waves") / f"{name}.fst"
        seed = request.config.getoption("--seed")
        try:
            runner.run_bench(request.module.__name__, Design(config, block, maker), seed, waves)
        except runner.BenchFailed as failure:
            raise pytest.fail.Exception(str(failure), pytrace=False) from None

    return run
