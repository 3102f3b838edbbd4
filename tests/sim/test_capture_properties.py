"""Properties of the capture reader."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openrdma_sim.views.capture.reader import CaptureError, read

from .properties import damaged, many, peak_bytes, saved
from .test_captures import frames_of, pcap, pcapng, with_fcs

captures = st.lists(
    st.tuples(st.integers(0, (1 << 32) * 10**6 - 1), st.binary(min_size=1, max_size=80)), max_size=5
).map(lambda frames: [(1000 * micros, frame) for micros, frame in frames])
orders = st.sampled_from("<>")


@st.composite
def files(draw, frames):
    frames = with_fcs(frames)
    if draw(st.booleans()):
        return pcap(frames, draw(orders), draw(st.sampled_from([1, 1000])))
    cut = draw(st.integers(0, len(frames)))
    digits = st.sampled_from([6, 7, 9])
    return b"".join(
        pcapng(part, draw(orders), draw(digits)) for part in (frames[:cut], frames[cut:])
    )


@pytest.mark.covers("any-capture")
@many
@given(captures, st.booleans(), st.data())
def test_any_capture_is_read_back_in_any_format(tmp_path, frames, zipped, data):
    file = data.draw(files(frames))
    assert frames_of(saved(tmp_path, gzip.compress(file) if zipped else file)) == frames


def frames_before_any_damage(path):
    frames = []
    try:
        for captured in read(path):
            frames.append((captured.time_ns, captured.frame))
    except CaptureError as refusal:
        assert str(refusal).startswith(f"{path}: ")
    return frames


@pytest.mark.covers("any-capture")
@many
@given(captures, st.data())
def test_a_capture_that_is_cut_off_gives_only_whole_frames(tmp_path, frames, data):
    file = data.draw(files(frames))
    found = frames_before_any_damage(saved(tmp_path, file[: data.draw(st.integers(0, len(file)))]))
    assert found == frames[: len(found)]


@pytest.mark.covers("any-capture")
@settings(many, max_examples=400)
@given(damaged(captures.flatmap(files) | captures.flatmap(files).map(gzip.compress)))
def test_a_damaged_capture_is_read_or_refused_in_one_message(tmp_path, data):
    assert len(frames_before_any_damage(saved(tmp_path, data))) <= 10


@pytest.mark.covers("limits")
@pytest.mark.parametrize("make", [pcap, pcapng])
def test_a_long_capture_is_read_in_little_memory(tmp_path, make):
    empty, one = make([]), make([(0, bytes(9000))])
    path = saved(tmp_path, gzip.compress(empty + one[len(empty) :] * 2000, 1))
    numbers = []
    assert peak_bytes(lambda: numbers.append(max(it.number for it in read(path)))) < 1 << 20
    assert numbers == [2000]
