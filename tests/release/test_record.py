"""This tree keeps all that each release offered."""

import pytest

from .record import RELEASES
from .topics import TOPICS


@pytest.mark.parametrize("topic", TOPICS, ids=lambda topic: topic.name)
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_nothing_released_is_gone_or_changed(release, topic):
    assert topic.read(release), "the record is empty"
    if breaks := topic.breaks(release):
        pytest.fail("\n".join([f"Since release {release.name}:", *breaks]), pytrace=False)
