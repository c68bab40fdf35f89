"""The page as people use it, in Chromium and in Firefox."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.support.ui import WebDriverWait

from bench.processes import ROOT, run
from bench.view_browser import chromium, firefox
from tests.system.fabric import require
from tests.system.page import Page
from tests.system.viewing import capture, ops_in, view

GECKODRIVER = ROOT / "build/browser/bin/geckodriver"
AXE = ROOT / "build/axe/node_modules/axe-core/axe.min.js"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request: pytest.FixtureRequest) -> Iterator[WebDriver]:
    if request.param == "firefox":
        require(GECKODRIVER.exists() and bool(shutil.which("firefox-esr")), "Firefox's driver")
    with chromium() if request.param == "chromium" else firefox(GECKODRIVER) as started:
        yield started


@pytest.fixture(scope="module")
def pages(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the page of each capture."""
    folder = tmp_path_factory.mktemp("pages")
    for file in capture("uc").parent.glob("*.pcap"):
        view(file, "-o", folder / f"{file.stem}.html")
    return folder


def until(browser: WebDriver, condition: Any) -> None:
    WebDriverWait(browser, 30, 0.02).until(lambda _: condition())


def number_shown(page: Page) -> int:
    return int(page.text("#heading a")[1:])


def whole_view(page: Page) -> list[Any]:
    return [page.text("#heading"), page.text("#position"), page.text("#caption"), page.arrows(),
            page.each("#inspector", "it.hidden"), page.each("#filters select", "it.value")]


def test_a_compare_and_swap_that_does_not_match_changes_nothing(browser: WebDriver,
                                                                pages: Path) -> None:
    for number, words, writes in ((2, "compares and swaps", True), (3, "is unchanged", False)):
        page = Page(browser, pages / "rc-atomics.html", f"#op={number}")
        assert words in page.text("#timing .arrow.side-0 .reaction")
        at_responder = [moment for moment in page.step_through() if not moment["requester"]]
        assert any("dma>buffers" in moment["pcie"] for moment in at_responder) == writes


def test_a_send_behind_a_failure_meets_a_failed_qp(browser: WebDriver, pages: Path) -> None:
    text = Page(browser, pages / "rc-nak-access.html", "#op=3").all_text()
    assert "the QP has failed" in text and "missing" not in text


def test_a_folded_run_shows_that_it_was_dropped(browser: WebDriver, pages: Path) -> None:
    page = Page(browser, pages / "rc-loss-request.html", "#op=2")
    row = page.each("#timing .folded", "it.dataset.row")[0]
    assert "drops it" in page.text(f'#timing .row[data-row="{row}"] .reaction')
    while page.each("#timing .row.current", "it.dataset.row") != [row]:
        page.press(Keys.ARROW_RIGHT)
    assert "dropped" in page.text("#caption.warn") and page.moment()["caught"] == ["1", "rx"]


# For each operation, with every run unfolded: the rows' words, and each step's caption.
STORIES = """
  const key = (name) => document.dispatchEvent(new KeyboardEvent("keydown", { key: name }));
  const text = (it) => it?.textContent.replace(/\\s+/g, " ").trim() ?? "";
  document.getElementById("show-all").click();
  return Array.from({ length: arguments[0] }, () => {
    const captions = [];
    key("Home");
    for (let step = 0; step <= Number(document.getElementById("slider").max); step++) {
      key("u");
      captions.push(text(document.getElementById("caption")));
      key("ArrowRight");
    }
    const rows = [...document.querySelectorAll("#timing .row")].map((row) => ({
      side: row.matches(".side-0") ? 0 : 1,
      words: text(row.querySelector(".reaction") ?? row.querySelector(".words")),
      isArrow: row.matches(".arrow"),
    }));
    key("ArrowDown");
    return { captions: captions.join(" "), rows };
  });"""


def test_every_story_agrees_with_its_outcome(browser: WebDriver, pages: Path) -> None:
    for file in sorted(capture("uc").parent.glob("*.pcap")):
        ops = ops_in(file)
        Page(browser, pages / f"{file.stem}.html", "#op=1")
        for op, story in zip(ops, browser.execute_script(STORIES, len(ops)), strict=True):
            where = (file.stem, op, story["rows"])
            words = " | ".join(row["words"] for row in story["rows"])
            assert not re.search("undefined|NaN", words + story["captions"]), where
            if op.kind.startswith("CM "):
                was_refused = re.search(r"rejects|Reason|resets|Terminate", story["captions"])
                assert bool(was_refused) == (op.status == "failed"), where
                continue
            # The payload arrives at the requester of a READ or an atomic.
            carrier = 0 if re.search("SEND|WRITE", op.kind) else 1
            written = sum(int(size) for row in story["rows"]
                          if row["isArrow"] and row["side"] == carrier
                          for size in re.findall(r"writes (\d+) B", row["words"]))
            size = int(op.details.split()[0])
            receives = sum(row["side"] == 1 and row["words"] == "writes a CQE"
                           for row in story["rows"])
            assert ("refuses" in words) == (op.status == "failed"), where
            assert ("flushed" in words) == (op.status == "flushed"), where
            if op.status == "ok":
                assert written == size and "CQE:" not in words, where
                assert receives == bool(re.search("SEND|immediate", op.kind)), where
                assert len(re.findall("adds to|compares", words)) == bool(
                    re.search("FETCH|COMPARE", op.kind)), where
            else:
                assert written == receives == 0, where
            if "still missing" in story["captions"] or "lost" in words:
                assert "retransmission" in op.findings, where


def click_on_the_highest_bar(page: Page, plot: str) -> None:
    chart = page.browser.find_element(By.CSS_SELECTOR, f'[data-plot="{plot}"] svg')
    bars = re.findall(r"M([\d.e-]+) 48v(\S+?)h([\d.]+)",
                      page.each(f'[data-plot="{plot}"] path', "it.getAttribute('d')")[0])
    left, _, width = map(float, min(bars, key=lambda bar: float(bar[1])))
    offset = ((left + width / 2) / 400 - 0.5) * chart.rect["width"]
    ActionChains(page.browser, duration=0).move_to_element_with_offset(
        chart, round(offset), 0).click().perform()


def test_a_spike_opens_the_operation_that_caused_it(browser: WebDriver, pages: Path) -> None:
    for name in ("rc-loss-request", "rc-loss-response"):
        lines = [line.split("  ") for line in view("--text", capture(name)).splitlines()
                 if line.startswith("op ")]
        seconds = [float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]
                   for number, unit in (line[-2].split() for line in lines)]
        page = Page(browser, pages / f"{name}.html", f"#op={len(lines)}")
        click_on_the_highest_bar(page, "Latency")
        assert number_shown(page) == seconds.index(max(seconds)) + 1
        page.press(Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ARROW_DOWN)
        click_on_the_highest_bar(page, "Retransmits")
        assert "retransmission" in page.text("#heading")


def test_a_link_gives_the_same_view(browser: WebDriver, pages: Path) -> None:
    page = Page(browser, pages / "rc-send-long.html")
    label = browser.find_element(By.CSS_SELECTOR, "#timing .folded .label")
    ActionChains(browser, duration=0).move_to_element(label).click().perform()
    page.press(*[Keys.ARROW_RIGHT] * 20, "h")
    until(browser, lambda: browser.current_url.endswith("headers"))
    before, link = whole_view(page), browser.current_url
    assert whole_view(Page(browser, pages / "rc-send-long.html", link[link.index("#"):])) == before


def test_back_returns_to_the_view_before(browser: WebDriver, pages: Path) -> None:
    page = Page(browser, pages / "rc-loss-request.html")
    page.choose("kind", "WRITE")
    page.click("#forward")
    views = [whole_view(page)]
    page.press("f")
    assert number_shown(page) == 3 and page.listed() == [1, 3]
    page.click("#show-all")
    page.click('.entry[href="#op=5"]')
    until(browser, lambda: number_shown(page) == 5)
    page.press(Keys.ARROW_RIGHT)
    views.append(whole_view(page))
    click_on_the_highest_bar(page, "Latency")
    assert number_shown(page) != 5
    for steps, earlier in ((1, views[1]), (2, views[0])):
        browser.execute_script("history.go(-arguments[0])", steps)
        until(browser, lambda: whole_view(page) == earlier)


def test_everything_works_by_keyboard(browser: WebDriver, pages: Path) -> None:
    def tab_to(selector: str) -> int:
        for presses in range(1, 60):
            page.press(Keys.TAB)
            if browser.execute_script("return document.activeElement.matches(arguments[0])",
                                      selector):
                return presses
        pytest.fail(f"the Tab key never reaches {selector}")

    page = Page(browser, pages / "rc-loss-response.html", "#op=5")
    tab_to("#ops")
    page.press(Keys.ARROW_DOWN)
    assert number_shown(page) == 6 and tab_to('[data-plot="Latency"] svg') <= 3
    page.press(Keys.ENTER)
    highest = number_shown(page)
    page.press(Keys.END, Keys.ENTER)
    assert highest == 2 and number_shown(page) > 2
    tab_to("#forward")
    page.press(Keys.SPACE, Keys.ENTER)
    assert page.text("#position").startswith("3 /")
    tab_to("#timing-view")
    tab_to('[data-block="keyTable"]')
    page.press(Keys.ARROW_RIGHT, Keys.ENTER)
    assert "protection domain" in page.text("#block-job")
    assert tab_to('[data-side="1"][data-block="keyTable"]') < 15


# What cannot be read: text that is cut off, too small, or outside its box or its diagram.
UNREADABLE = """
  const found = [];
  const box = (it) => it.getBoundingClientRect();
  if (document.documentElement.scrollWidth > innerWidth) found.push("the page is too wide");
  for (const it of document.querySelectorAll(
    "h1, header, .entry span, figcaption, .axis, .findings, #notes, #caption, #player, .bar, " +
      ".bar > span, #block-job",
  )) {
    if (it.scrollWidth > it.clientWidth + 1 || it.scrollHeight > it.clientHeight + 2)
      found.push(`cut off: ${it.textContent}`);
  }
  for (const it of document.querySelectorAll(".diagram text")) {
    const frame = box(it.closest(".block, .lifeline")?.querySelector("rect") ?? it.ownerSVGElement);
    if (box(it).left < frame.left - 1 || box(it).right > frame.right + 1)
      found.push(`overruns: ${it.textContent}`);
    const isMinor = it.matches(".time, .hint, .part *, .bus-name");
    const pixels = parseFloat(getComputedStyle(it).fontSize) * it.getScreenCTM().a;
    if (!isMinor && pixels < 8) found.push(`${pixels} pixels: ${it.textContent}`);
  }
  const [first, second] = [...document.querySelectorAll(".lifeline line")].map(box);
  for (const it of document.querySelectorAll(".label text, .part rect")) {
    if (box(it).left < first.left - 2 || box(it).right > second.right + 2)
      found.push(`crosses a lifeline: ${it.textContent}`);
  }
  const band = box(document.querySelector(".band.current"));
  const view = box(document.querySelector("#timing-view"));
  if (band.top < view.top - 1 || band.bottom > view.bottom + 1) found.push("the step is hidden");
  if (innerWidth > 1150 && band.bottom > innerHeight) found.push("the step is below the window");
  return found;"""


@pytest.mark.parametrize("width,height", [(1280, 720), (800, 900), (390, 800)])
def test_all_is_readable_in_a_small_window(browser: WebDriver, pages: Path, width: int,
                                           height: int) -> None:
    # A browser's own window cannot be so narrow.
    holder = pages / "holder.html"
    for name, number in (("rc-loss-request", 2), ("rc-nak-access", 2), ("rc-write-imm", 3),
                         ("rc-ipv6", 3), ("rc-atomics", 3), ("iwarp-terminate", 3)):
        holder.write_text(f'<body style="margin: 0"><iframe src="{name}.html#op={number}" '
                          f'width={width} height={height} style="border: 0"></iframe>')
        browser.get(holder.as_uri())
        browser.switch_to.frame(0)
        for _ in range(2):
            assert browser.execute_script(UNREADABLE) == [], name
            browser.execute_script("document.dispatchEvent(new KeyboardEvent('keydown', "
                                   "{key: 'End'}))")
        browser.switch_to.default_content()


def test_a_cm_message_shows_its_fields(browser: WebDriver, pages: Path) -> None:
    def fields() -> dict[str, str]:
        return dict(page.each("#message tr", "[...it.children].map((it) => it.textContent)"))

    page = Page(browser, pages / "cm-reject-consumer.html", "#op=1&step=1&headers")
    names = {"QP": "localqpn", "Starting PSN": "startpsn", "Retry count": "retrcount",
             "Responder resources": "responderres", "Initiator depth": "initdepth",
             "RNR retry count": "rnrretrcount", "Hop limit": "prim_hoplim"}
    theirs = run(["tshark", "-r", capture("cm-reject-consumer"), "-c", "1", "-T", "fields",
                  *(f"-einfiniband.cm.req.{name}" for name in names.values())]).splitlines()[-1]
    assert [int(fields()[name], 0) for name in names] == [int(it, 0) for it in theirs.split()]
    assert fields()["Path MTU"] == "1024" and fields()["Destination"] == "10.79.0.2"
    page.press(Keys.END)
    assert fields()["Reason"] == "28: the program rejected it"
    assert "Reason 28" in page.text("#caption")


def test_an_export_keeps_the_highlight_and_a_reload_the_theme(browser: WebDriver,
                                                              pages: Path) -> None:
    page = Page(browser, pages / "rc-write.html", "#op=2&step=5")
    browser.execute_script("URL.createObjectURL = (blob) => { window.saved = blob; return '#'; };"
                           "HTMLAnchorElement.prototype.click = () => {};")
    page.click("#save-timing")
    saved = browser.execute_async_script("window.saved.text().then(arguments[0])")
    assert re.findall(r'<rect class="(band[^"]*)" data-row="(\d+)"', saved) == [
        ("band current", *page.each("#timing .row.current", "it.dataset.row"))]

    for _ in range(2):
        before = page.each("html", "it.dataset.theme")
        page.click("#theme")
        browser.refresh()
        assert page.each("html", "it.dataset.theme") != before


def test_axe_finds_nothing_serious(browser: WebDriver, pages: Path) -> None:
    require(AXE.exists(), "axe-core")
    run([ROOT / "build/release/bin/urnic", "tour", "-o", pages / "tour.html"])
    for name, fragment, keys in (("rc-loss-request", "#op=2&step=5&headers", ""),
                                 ("cm-reject-consumer", "", "t"), ("tour", "", "t"),
                                 ("rc-nak-access", "", "?")):
        page = Page(browser, pages / f"{name}.html", fragment)
        page.press(keys)
        browser.execute_script(AXE.read_text())
        violations = browser.execute_async_script(
            "axe.run().then(({ violations }) => arguments[0](violations))")
        assert [(each["id"], [node["html"] for node in each["nodes"]][:3]) for each in violations
                if each["impact"] in ("serious", "critical")] == [], name
