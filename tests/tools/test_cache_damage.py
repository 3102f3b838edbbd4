"""A cache entry that is no longer what was built is built again."""

import json
import os
import shutil
import zlib

import pytest

from openrdma_flow import toolchain
from openrdma_flow.cache import cached
from tests.common import cli

WHOLE = b"whole" * 100


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENRDMA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["small", "large"])
def entry(request, monkeypatch):
    """Looks an entry up. A large one is not read unless its files' times have changed."""
    if request.param == "large":
        monkeypatch.setattr("openrdma_flow.manifest._LARGE_BYTES", 1)

    def build(folder):
        look_up.builds += 1
        (folder / "bin").mkdir()
        (folder / "bin/product").write_bytes(WHOLE)
        (folder / "bin/product").chmod(0o755)
        os.utime(folder / "bin/product", (1, 1))
        (folder / "link").symlink_to("bin/product")

    def look_up():
        return cached("kind", "key", build)

    look_up.builds = 0
    return look_up


DAMAGE = {
    "truncated": lambda folder: os.truncate(folder / "bin/product", 7),
    "emptied": lambda folder: os.truncate(folder / "bin/product", 0),
    "overwritten": lambda folder: (folder / "bin/product").write_bytes(bytes(len(WHOLE))),
    "missing": lambda folder: (folder / "bin/product").unlink(),
    "not a program": lambda folder: (folder / "bin/product").chmod(0o644),
    "no link": lambda folder: (folder / "link").unlink(),
    "no subfolder": lambda folder: shutil.rmtree(folder / "bin"),
    "short manifest": lambda folder: os.truncate(folder / ".complete", 9),
    "other manifest": lambda folder: (folder / ".complete").write_text('{"link": 3}'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_rebuilt_with_a_note(entry, capsys, damage):
    entry()
    DAMAGE[damage](folder := entry())
    assert entry() == entry() == folder and entry.builds == 2
    assert (folder / "link").read_bytes() == WHOLE
    (note,) = capsys.readouterr().err.splitlines()
    assert note.startswith(f"note: {folder}/") and "again" in note


@pytest.mark.parametrize("entry", ["small"], indirect=True)
def test_bytes_that_a_crash_lost_are_found_although_size_and_time_are_right(entry):
    product = entry() / "bin/product"
    product.write_bytes(bytes(len(WHOLE)))
    os.utime(product, (1, 1))
    assert (entry() / "link").read_bytes() == WHOLE


def test_new_files_and_new_times_are_no_damage_and_a_file_is_read_once(entry, monkeypatch):
    folder = entry()
    (folder / "added later").write_text("kept")
    os.utime(folder / "bin/product", (2, 2))
    entry()
    monkeypatch.delattr(zlib, "crc32")
    assert (entry() / "added later").exists() and entry.builds == 1


def test_an_entry_of_the_release_has_no_manifest_and_is_not_trusted(entry):
    folder = entry()
    (folder / ".complete").write_text("")
    os.truncate(folder / "bin/product", 7)
    assert (entry() / "link").read_bytes() == WHOLE


@pytest.mark.parametrize(("kept", "installs"), [(len(WHOLE), 1), (7, 2)])
def test_tools_of_the_release_are_installed_again_only_if_damaged(monkeypatch, kept, installs):
    prefixes = []

    def install(packages, prefix):
        prefixes.append(prefix)
        (prefix / "program").write_bytes(WHOLE)
        (prefix / "conda-meta").mkdir()
        paths = [{"_path": "program", "path_type": "hardlink", "size_in_bytes": len(WHOLE)}]
        (prefix / "conda-meta/absent.json").write_text(json.dumps({"paths_data": {"paths": paths}}))

    monkeypatch.setattr(toolchain, "_install", install)
    prefix = toolchain.find("absent", "1.0", ["absent=1.0"]).prefix
    (prefix / ".complete").write_text("")
    os.truncate(prefix / "program", kept)
    toolchain.find("absent", "1.0", ["absent=1.0"])
    assert len(prefixes) == installs and (prefix / "program").read_bytes() == WHOLE


def test_a_file_in_place_of_an_entry_is_replaced(entry, root):
    (root / "kind").mkdir(parents=True)
    (root / "kind/key").touch()
    assert (entry() / "link").read_bytes() == WHOLE


def test_a_file_in_place_of_the_cache_is_named_and_kept(root, tmp_path):
    root.write_text("mine")
    said = cli("generate", "--block", "doorbell", "--out", tmp_path / "out", status=2).stderr
    assert said.startswith(f"error: {root}: cannot hold the cache") and "OPENRDMA_CACHE" in said
    assert root.read_text() == "mine"
