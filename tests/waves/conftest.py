import pytest

from .helpers import cli


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The README's run, in `out` of a folder that has a space in its name."""
    folder = tmp_path_factory.mktemp("the demo") / "out"
    cli("sim", "--waves", "--out", folder)
    return folder
