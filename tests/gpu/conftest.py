import pytest

from openrdma.gpu import write_headers


@pytest.fixture(scope="session")
def include(tmp_path_factory):
    """A folder with the headers."""
    folder = tmp_path_factory.mktemp("include")
    write_headers(folder)
    return folder
