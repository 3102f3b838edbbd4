"""The page's markup, without a browser."""

from html.parser import HTMLParser

import pytest

from openrdma_sim.scenario import load, run
from openrdma_sim.views.report import render

MARKUP = "</script></title><img src=//example.invalid/x>&amp;$data"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def results():
    return run(load("tiles", ["tiles.count=3", "fabric.nodes=2", "fault.path=1"]))


def test_text_from_a_user_stays_text_and_nothing_is_linked(results):
    named = results | {
        "scenario": MARKUP,
        "errors": [MARKUP],
        "flows": [flow | {"error": MARKUP} for flow in results["flows"]],
        "faults": [{"kind": MARKUP}],
        "workloads": [{"name": MARKUP, MARKUP: 1}],
    }
    page = Page(render(named, MARKUP, None))
    assert page.tags.count("script") == 2 and "img" not in page.tags
    assert page.links == ["data:,", "#flow=0", "#flow=1"]
    assert page.text.count(MARKUP) == 9


def test_a_run_that_failed_while_setting_up_still_has_a_page(results):
    bare = {key: results[key] for key in ("scenario", "backend", "lockstep", "seed", "waves")}
    page = Page(render(bare | {"errors": ["no NIC"], "flows": [], "nodes": []}, "", None))
    assert "FAILED" in page.text and "no NIC" in page.text


def test_the_headline_figures_are_those_of_the_results(results):
    text = Page(render(results, "", None)).text
    assert "Delivered6 KiBin 2 flows" in text and "Packets12 writes" in text
