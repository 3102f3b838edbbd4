"""The conformance page names only tests that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
PAGE = TESTS.parent / "docs" / "conformance.md"


def folders_of_tests():
    return {
        name: file.parent.name
        for file in TESTS.rglob("test_*.py")
        for name in re.findall(r"^(?:async )?def (\w+)", file.read_text(), re.MULTILINE)
    }


def test_every_test_that_the_page_names_exists_where_it_says():
    folders = folders_of_tests()
    named = re.findall(r"`([a-z0-9]+(?:_[a-z0-9]+){3,}|test_\w+)`(?: \((\w+)\))?", PAGE.read_text())
    assert len(named) > 100
    assert not {name for name, _ in named} - folders.keys()
    for name, mark in named:
        assert folders[name] in ([mark] if mark else ["system", "rtl", "sim"]), name
