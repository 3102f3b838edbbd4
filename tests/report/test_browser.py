"""The report in Chromium, opened from a file as a user would."""

import json
import re

import pytest
from playwright.sync_api import expect

from openrdma_sim.scenario import load, run
from openrdma_sim.views.capture import reader
from openrdma_sim.views.report import recorder, render
from openrdma_sim.views.report.trace import NOT_ARRIVED, FlowTrace, Kind, Trace
from openrdma_sim.world.frames import peek

from . import chromium

pytestmark = pytest.mark.slow
browser, visit = chromium.browser, chromium.visit

CHARTS = ["packets", "paths", "goodput", "depth", "window", "flags"]
PIXELS_OF_COLOUR = """([id, name]) => {
    const canvas = document.querySelector(`#${id} canvas`);
    const colour = getComputedStyle(canvas).getPropertyValue(name).trim().split(" ")[0];
    const [r, g, b] = [1, 3, 5].map(at => parseInt(colour.slice(at, at + 2), 16));
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let n = 0; n < data.length; n += 4)
        count += Math.abs(data[n] - r) + Math.abs(data[n + 1] - g) + Math.abs(data[n + 2] - b) < 9;
    return count;
}"""
COUNT_MARKS = """() => {
    const pen = CanvasRenderingContext2D.prototype;
    window.marks = 0;
    for (const name of ["fillRect", "lineTo", "arc"]) {
        const draw = pen[name];
        pen[name] = function (...args) { marks++; return draw.apply(this, args); };
    }
}"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo on the RTL, and from its captures a lost PSN, its send and its resend in ns."""
    out = tmp_path_factory.mktemp("demo")
    assert run(load("demo"), "native", out)["ok"]
    sent, arrived = (
        [(each.time_ns, h) for each in reader.read(out / name) if (h := peek(each.frame)).is_write]
        for name in ("node0-tx.pcap", "node1-rx.pcap")
    )
    firsts = {headers.psn for _, headers in arrived if not headers.resent}
    psn = next(headers.psn for _, headers in sent if headers.psn not in firsts)
    return out, psn, *[time for time, headers in sent if headers.psn == psn][:2]


def find(page, text):
    page.fill("#psn", text)
    page.press("#psn", "Enter")


def span(page):
    return page.evaluate("[explorer.view.from, explorer.view.to]")


def place(page, time_ns, psn):
    """Where on the screen the PSN chart has this point."""
    box = page.locator("#packets canvas").bounding_box()
    x, y = page.evaluate(
        "([time, psn]) => [explorer.charts[0].x(time), explorer.charts[0].y(psn)]", [time_ns, psn]
    )
    return box["x"] + x, box["y"] + y


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_chart_is_drawn(visit, demo, scheme):
    page = visit(demo[0])
    page.emulate_media(color_scheme=scheme)
    page.click("#zoom-all")
    assert [each.get_attribute("id") for each in page.locator("figure").all()] == CHARTS
    colours = ["--loss", "--warn", "--accent", "--accent", "--accent", "--accent"]
    for chart, colour in zip(CHARTS, colours, strict=True):
        assert page.evaluate(PIXELS_OF_COLOUR, [chart, colour]) > 10, chart
    (flow,) = json.loads((demo[0] / "results.json").read_text())["flows"]
    expect(page.locator("#losses tbody tr")).to_have_count(flow["lost"])
    expect(page.locator("#tables")).to_contain_text("tx_resent")


@pytest.mark.parametrize("way", ["decimal", "hex", "address", "list", "next", "click"])
def test_a_lost_packet_and_its_resend_are_found_at_their_times_in_the_capture(visit, demo, way):
    out, psn, sent, resent = demo
    page = visit(out, f"#psn={psn}" * (way == "address"))
    if way in ("decimal", "hex"):
        find(page, f" {psn} " if way == "decimal" else hex(psn))
    elif way == "list":
        page.locator("#losses tbody tr").first.click()
    elif way == "next":
        page.click("#next")
    elif way == "click":
        page.mouse.click(*place(page, sent, psn))
    expect(page.locator("#story h3")).to_have_text(f"PSN {psn}")
    steps = page.locator("#story li").all_inner_texts()
    assert re.fullmatch(rf"Sent on path \d .* and dropped\n{sent / 1000:.3f} µs", steps[0])
    assert re.fullmatch(rf"Resent on path \d .*\n{resent / 1000:.3f} µs", steps[1])
    assert "landed" in steps[-1].lower() and f"mrc.bth.psn == {psn} " in page.inner_text("code")
    assert page.url.endswith(f"#flow=0&psn={psn}")
    assert span(page)[0] <= sent < resent < span(page)[1]


@pytest.mark.parametrize(
    ("text", "answer"),
    [("99999", "No write with PSN 99999"), ("<b>x", "“<b>x” is not a PSN"), ("", "is not a PSN")],
)
def test_a_psn_that_is_not_there_is_said_so(visit, demo, text, answer):
    page = visit(demo[0], "#flow=length")
    find(page, text)
    expect(page.locator("#story")).to_contain_text(answer)


def test_a_full_report_claims_nothing_about_what_it_left_out(visit, demo, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WRITES", demo[1] + 1)
    run(load("demo"), "native", tmp_path)
    page = visit(tmp_path)
    expect(page.locator("#extent")).to_contain_text("The charts hold the first")
    expect(page.locator("#losses")).to_contain_text("not recorded")
    find(page, str(demo[1] + 1))
    expect(page.locator("#story")).to_contain_text("before the charts end")


def test_zooming_panning_and_pointing(visit, demo):
    page = visit(demo[0])
    whole = span(page)
    page.mouse.move(*place(page, 10_000, 20))
    page.mouse.down()
    page.mouse.move(*place(page, 20_000, 20))
    page.mouse.up()
    assert span(page) == pytest.approx([10_000, 20_000], abs=100)
    page.keyboard.down("Shift")
    page.mouse.move(*place(page, 15_000, 40))
    page.mouse.down()
    page.mouse.move(*place(page, 12_000, 40))
    page.mouse.up()
    page.keyboard.up("Shift")
    assert span(page) == pytest.approx([13_000, 23_000], abs=100)
    for chart, unit in (("paths", "writes"), ("goodput", "Gb/s"), ("window", "KiB")):
        page.locator(f"#{chart} canvas").hover()
        expect(page.locator("#tip")).to_contain_text(unit)
    page.locator("#depth canvas").dblclick()
    assert span(page) == whole


def test_names_from_a_users_file_stay_text(visit, tmp_path):
    text = "</script><img src=x onerror=alert(1)><!-- $data &amp; é"
    name = tmp_path / "<img src=y onerror=alert(2)>&lt;$title.toml"
    name.write_text(f"description = '{text}'\n[[flow]]\nbytes = 0", "utf-8")
    run(load(name), out=tmp_path)
    page = visit(tmp_path)
    assert (page.inner_text("h1"), page.inner_text("#description")) == (str(name), text)
    assert page.title().startswith(str(name)) and not page.locator("img").count()


def test_a_failed_run_shows_its_cause_and_what_was_sent(visit, tmp_path):
    run(load("lossy", ["fabric.loss=1", "flow.bytes=1", "flow.start_psn=0xFFFFFF"]), out=tmp_path)
    page = visit(tmp_path, "#psn=0")
    expect(page.locator("header")).to_contain_text("FAILED")
    expect(page.locator("#errors")).to_contain_text("RETRY_EXCEEDED")
    expect(page.locator("#story")).to_contain_text("A flag from node 0")


def test_each_flow_of_a_workload_can_be_chosen(visit, tmp_path):
    found = run(load("all-reduce", ["all_reduce.bytes=64KiB", "nic.ports=2"]), out=tmp_path)
    page = visit(tmp_path)
    for n, flow in enumerate(found["flows"]):
        page.click(f"#tables a[href='#flow={n}']")
        expect(page.locator("#flow")).to_have_value(str(n))
        find(page, "0")
        expect(page.locator("#story")).to_contain_text(f"from node {flow['src']} to QP")
    expect(page.locator("#tables")).to_contain_text("all_reduce")


def test_a_flow_that_sent_nothing_has_empty_charts(visit, tmp_path):
    found = run(load("tiles", ["tiles.count=1"]), out=tmp_path)
    assert found["flows"][1]["packets"] == 0
    page = visit(tmp_path, "#flow=1&psn=0")
    for chart in CHARTS:
        page.locator(f"#{chart} canvas").click()
    expect(page.locator("#story")).to_contain_text("No write with PSN 0")
    expect(page.locator("#loss-count")).to_have_text("Nothing lost")


def million_writes(lost_every=100):
    """Made up, since simulating them takes minutes. Each lost one is resent 20 µs later."""
    flow, numbers = FlowTrace(0), range(1_000_000)
    writes = flow.writes
    for n in numbers:
        entropy = 0xC000 + n * n // 7 % 128
        writes.add(336 * n, n, entropy % 8, entropy, 4096, 0, 2000 + 286 * (entropy % 8), 0)
    for n in numbers[::lost_every]:
        writes.set(n, "kind", Kind.DROPPED)
        writes.set(n, "flight", NOT_ARRIVED)
        writes.add(336 * n + 20_000, n, 1, 0xC001, 4096, Kind.RESENT, 2286, 0)
        flow.windows.add(336 * n, 170_000 - n % 9000)
        flow.health.add(336 * n, n // lost_every % 8, n % 3, 16)
    for n in numbers[16::17]:
        flow.flags.add(336 * n + 25_000, n, 30_000 + n % 1000)
    flow.finish()
    return Trace(0, 4000, 1, 8, 100, [flow])


def test_a_million_packets_cost_no_more_marks_than_the_screen_has_room_for(visit, demo, tmp_path):
    page = render(json.loads((demo[0] / "results.json").read_text()), "", million_writes())
    (tmp_path / "report.html").write_text(page, "utf-8")
    assert len(page) < 8 << 20
    page = visit(tmp_path)
    page.evaluate(COUNT_MARKS)
    page.click("#zoom-all")
    assert 5000 < page.evaluate("marks") < 50_000 and page.locator("*").count() < 2000
    find(page, "987,600")
    expect(page.locator("#story")).to_contain_text("Resent on path 1 (EV 0xc001)331,853.600 µs")
    expect(page.locator("#loss-count")).to_have_text("Loss 9,877 of 10,000")
