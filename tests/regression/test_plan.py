"""The test plan is true."""

import re

from openrdma.abi.registers import COUNTERS
from openrdma_sim.signoff.regression.points import ALL_POINTS, POINTS
from tests.system.test_conformance import TESTS, folders_of_tests

PLAN = (TESTS.parent / "docs" / "verification.md").read_text()


def named_tests(text):
    return set(re.findall(r"`(test_\w+)`", text))


def section(title):
    return PLAN.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def test_the_plan_names_only_tests_that_exist():
    assert len(named_tests(PLAN)) > 100 and not named_tests(PLAN) - folders_of_tests().keys()


def test_each_fault_of_other_stacks_has_a_test_on_the_rtl():
    rows = [
        row for row in section("Faults that other RDMA stacks have had").splitlines()[5:] if row
    ]
    folders = folders_of_tests()
    assert len(rows) == 17
    assert all({folders[name] for name in named_tests(row)} == {"system"} for row in rows)


def test_the_plan_has_every_group_of_points_and_every_excluded_counter():
    excluded = [name for name in COUNTERS if f"counter.{name}" not in ALL_POINTS]
    text = section("Functional coverage")
    assert [name for name in (*POINTS, *excluded) if f"`{name}`" not in text] == []
