import pytest

from .helpers import cli


@pytest.fixture(scope="session")
def demo(tmp_path_factory, once):
    """The README's run, in `out` of a folder that has a space in its name."""

    def run():
        folder = tmp_path_factory.mktemp("the demo") / "out"
        cli("sim", "--waves", "--out", folder)
        return folder

    return once("demo", run)
