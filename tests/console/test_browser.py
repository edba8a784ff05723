"""The console and the report in headless Chromium."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from sinks.store import Store, queries
from tests.console.browser import DESKTOP, PHONE, chromium
from tests.kafka_fixtures import launcher, wait_until
from tests.sinks.made_up import AWKWARD, START, incident, status, verdicts
from tests.support import floodmark
from wire.times import SECOND, format_time

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """A page that notes what it loads and asks. A script error or a breach of the security policy fails the test."""
    tab = SimpleNamespace(page=browser.new_page(viewport=DESKTOP), urls=[], questions=[])
    errors = []
    tab.page.on("request", lambda request: tab.urls.append(request.url))
    tab.page.on("dialog", lambda dialog: (tab.questions.append(dialog.message), dialog.accept()))
    tab.page.on("pageerror", lambda error: errors.append(error))
    tab.page.on("console", lambda line: errors.extend(re.findall(".*Content Security Policy.*", line.text)))
    yield tab
    tab.page.close()
    assert errors == []


def open_console(start, *options, env=None):
    console = start("console", "--listen", "127.0.0.1:0", *options, env=env)
    console.wait_for("http://")
    return console, re.search(r"http://\S+", console.output)[0]


def syn_flood(path, hour):
    """Three seconds at 5,000 packets a second, as a flow log."""
    lines = (
        {"start": format_time(START + hour * 3600 * SECOND + n * 200), "src": f"198.18.{n >> 8}.{n & 255}"}
        | {"dst": "192.168.1.20", "src_port": 1024 + n, "dst_port": 80, "protocol": 6, "tcp_flags": 2, "bytes": 60}
        for n in range(15_000)
    )
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_from_the_fleet_to_benign_and_the_worker_learns_it(tab, brokers, start, tmp_path):
    page, central = tab.page, ("--brokers", brokers, "--store", tmp_path / "s.db")

    def replay(site, hour):
        floodmark("replay", syn_flood(tmp_path / "flood.jsonl", hour), "--site", site, "--speed", "max", *central)

    start("worker", "--brokers", brokers)
    start("sink", *central)
    page.goto(open_console(start, *central)[1])
    expect(page.get_by_role("heading", name="No sites yet")).to_be_visible()
    replay(AWKWARD, hour=0)
    page.get_by_role("row").filter(has_text="Ended").get_by_role("link").click(timeout=120_000)  # it came by itself
    expect(page.locator("pre")).to_contain_text("ip daddr 192.168.1.20")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator(".heading")).to_contain_text("acknowledged")
    page.get_by_role("button", name="This was benign").click()
    expect(page.get_by_role("status")).to_contain_text("Published for the workers")
    assert len(tab.questions) == 1

    page.get_by_role("link", name=AWKWARD).click()
    expect(page.locator("h1")).to_have_text(AWKWARD)
    for site in (AWKWARD, "untaught"):
        replay(site, hour=1)
    expect(page.get_by_role("row").filter(has_text="as benign")).to_contain_text("applied")
    with Store(tmp_path / "s.db") as store:
        later = queries.Search(since=format_time(START + 3600 * SECOND), state="ended")
        wait_until(lambda: sum((site.time or "") >= later.since for site in queries.fleet(store)) == 2)
        found = wait_until(lambda: list(queries.all_incidents(store, later)))
    assert [each.site for each in found] == ["untaught"]


def test_on_a_phone_with_a_token_and_then_without_the_console(tab, tmp_path):
    page, token, long = tab.page, "a token that is long enough", "w" * 128
    with Store(tmp_path / "s.db") as store:
        events = [
            incident(site=AWKWARD),
            incident("b2", True, site=long, host="fd00:1234:5678:9abc:def0:1234:5678:9abc"),
        ]
        store.write([*events, *(status(f"site {n}") for n in range(40))], [verdicts(site=AWKWARD)])
    page.set_viewport_size(PHONE)
    with launcher(tmp_path) as start:
        console, url = open_console(start, "--store", "s.db", env={"FLOODMARK_CONSOLE_TOKEN": token})
        page.goto(url)
        page.get_by_label("Token").fill(token)
        page.get_by_role("button").click()
        page.locator(".site.under-attack").click()
        expect(page.locator("h1")).to_have_text(AWKWARD)
        for path in ("", "incidents/a1", "incidents/b2", f"site?name={long}", "incidents"):
            page.goto(url + path)
            assert page.evaluate("() => document.documentElement.scrollWidth") == PHONE["width"], path
        page.get_by_label("Site").fill(AWKWARD)
        page.get_by_role("button", name="Filter").click()
        expect(page.locator(".where")).to_have_text([AWKWARD])
        console.stop()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert tab.questions == [] and all(each.startswith(url) for each in tab.urls)


def test_a_scans_report_is_one_file_and_its_expectation_gates(tab, tmp_path):
    (expected := tmp_path / "expected.txt").write_text("192.168.1.20 inbound udp_flood\n")
    flood, report = syn_flood(tmp_path / "<b>flood.jsonl", hour=0), tmp_path / "report.html"
    scan = floodmark("scan", flood, "--site", AWKWARD, "--report", report, "--expect", expected, status=1)
    assert "- missing     192.168.1.20 inbound udp_flood" in scan.stderr
    tab.page.goto(report.as_uri())
    expect(tab.page.locator(".heading")).to_contain_text("<b>flood.jsonl")
    expect(tab.page.locator(".where")).to_have_text([AWKWARD])
    expect(tab.page.locator(".packet_rate .line")).to_be_visible()
    assert tab.page.evaluate("() => getComputedStyle(document.querySelector('main')).display") == "grid"
    assert (tab.urls, tab.questions) == ([report.as_uri()], [])
