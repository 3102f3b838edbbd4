"""This tree keeps all that each release offered."""

import pytest

from . import checksums
from .record import RELEASES
from .topics import TOPICS


@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.name)
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_nothing_released_is_gone_or_changed(release, topic):
    assert topic.read(release), "the record is empty"
    if breaks := topic.breaks(release):
        pytest.fail("\n".join([f"Since release {release.name}:", *breaks]), pytrace=False)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_releases_folder_is_as_it_was_recorded(release):
    recorded = (release / checksums.FILE).read_text()
    edited = set(recorded.splitlines()) ^ set(checksums.of(release).splitlines())
    names = sorted({line.split(maxsplit=1)[1] for line in edited})
    assert not names, f"only scripts/record-release may change {release.name}: restore {names}"
