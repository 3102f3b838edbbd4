import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from openrdma.abi.config import NicConfig
from openrdma_flow.cache import cached, digest
from openrdma_flow.design import Design


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENRDMA_CACHE", str(tmp_path / "cache"))


def test_builders_that_race_share_one_build():
    builds, together = [], threading.Barrier(4)

    def build(folder):
        builds.append(folder)
        (folder / "product").write_text("whole")

    def ask(_):
        together.wait()
        return (cached("kind", "key", build) / "product").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_a_failed_build_is_not_trusted():
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", "key", fail)
    folder = cached("kind", "key", lambda folder: (folder / "whole").touch())
    assert (folder / "whole").exists() and not (folder / "half").exists()


def test_only_old_entries_beyond_the_newest_are_removed():
    folders = [cached("kind", f"key{n}", lambda _: None) for n in range(40)]
    for n, folder in enumerate(folders[:5]):
        os.utime(folder, (n, n))
    cached("kind", "key0", lambda _: None)
    cached("kind", "new", lambda _: None)
    assert [n for n, folder in enumerate(folders) if not folder.exists()] == [1, 2, 3, 4]


def test_a_key_follows_content_and_not_place(tmp_path):
    files = [tmp_path / folder / "source.py" for folder in "abc"]
    for file, text in zip(files, ["same", "same", "other"], strict=True):
        file.parent.mkdir()
        file.write_text(text)
    first, moved, edited = (digest(1, files=[file]) for file in files)
    assert first == moved != edited
    assert first != digest(2, files=files[:1])


def test_a_hit_does_not_even_import_amaranth():
    built = Design(block="doorbell").verilog()
    program = """
import sys
from openrdma_sim.tools.design import Design
print(Design(block="doorbell").verilog(), "amaranth" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == f"{built} False\n"
    assert Design(NicConfig(contexts=16), "doorbell").verilog().read_text() != built.read_text()
