import pytest
from hypothesis import given
from hypothesis import strategies as st

from openrdma.driver.allocator import Slices, Slots
from openrdma.errors import CapacityError


@given(st.lists(st.tuples(st.integers(1, 70), st.booleans(), st.booleans()), max_size=40))
def test_slices_never_overlap_and_merge_back(requests):
    ram, held = Slices("tokens", "tokens", 256), []
    for count, aligned, free_oldest in requests:
        if free_oldest and held:
            ram.free(held.pop(0))
        try:
            run = ram.allocate_aligned(count) if aligned else ram.allocate(count)
        except CapacityError:
            continue
        assert len(run) >= count and run.stop <= 256
        assert not aligned or run.start % len(run) == 0
        assert not any(set(run) & set(other) for other in held)
        held.append(run)
    for run in held:
        ram.free(run)
    assert ram.allocate(256) == range(256)


def test_small_slices_fill_gaps_before_they_split_a_large_one():
    ram = Slices("tokens", "tokens", 256)
    runs = [ram.allocate_aligned(count) for count in (16, 64, 16, 32, 128)]
    assert [run.start for run in runs] == [0, 64, 16, 32, 128]


def test_slots_reuse_the_lowest_and_name_their_setting():
    slots = Slots("qps", "QPs", 3)
    for holder in "abc":
        slots.fill(slots.vacancy(), holder)
    with pytest.raises(CapacityError, match="`qps`"):
        slots.vacancy()
    slots.free(1)
    assert slots.vacancy() == 1
