"""What the property tests of the readers share."""

import tracemalloc

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

many = settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def saved(folder, data):
    (folder / "file").write_bytes(data)
    return folder / "file"


def damaged(originals):
    """One of these, with some runs of bytes replaced by others of any length."""

    def edit(data, edits):
        for place, cut, inserted in edits:
            at = place % (len(data) + 1)
            data = data[:at] + inserted + data[at + cut :]
        return data

    overwrite = st.binary(min_size=1, max_size=4).map(lambda new: (len(new), new))
    splice = st.tuples(st.integers(0, 9), st.binary(max_size=9))
    one = st.builds(lambda at, it: (at, *it), st.integers(0, 999), overwrite | splice)
    return st.builds(edit, originals, st.lists(one, min_size=1, max_size=3))


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
