"""The page, in headless Chromium."""

import re
import struct
import xml.etree.ElementTree as ElementTree
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from selenium.webdriver import Chrome
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import WebDriverWait

from bench.processes import run
from bench.view_browser import chromium
from tests.system.capture_forms import pcap, read_frames
from tests.system.fabric import Fabric
from tests.system.page import Page
from tests.system.viewing import attempt, capture, view

KEY_CHECK = ["keyTable", "qpTable", "rx"]
DMA_WRITE = ["buffers", "dma", "keyTable", "rx"]


@pytest.fixture(scope="module")
def shared_browser() -> Iterator[Chrome]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser: Chrome) -> Iterator[Chrome]:
    yield shared_browser
    assert shared_browser.get_log("browser") == []


@pytest.fixture(scope="module")
def tour(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("tour") / "tour.html"
    result = attempt("tour", "-o", path)
    assert (result.returncode, result.stderr) == (0, "")
    return path


def lesson(browser: Chrome, tour: Path, title: str) -> Page:
    page = Page(browser, tour)
    links = dict(page.each(".entry", "[it.textContent, it.getAttribute('href')]"))
    page.click(f'.entry[href="{links[title]}"]')
    page.wait_for("#heading h2", title)
    return page


def page_of(browser: Chrome, recording: Path, scratch: Path, fragment: str = "") -> Page:
    view(recording, "-o", scratch / "page.html")
    return Page(browser, scratch / "page.html", fragment)


def lit(moments: list[dict[str, Any]], row: str) -> list[tuple[list[str], ...]]:
    """For each step of a row: the requester's lit blocks, the responder's, and what uses PCIe."""
    return [(moment["requester"], moment["responder"], moment["pcie"])
            for moment in moments if moment["row"] == row]


def test_a_write_of_four_packets(browser: Chrome, tour: Path) -> None:
    page = lesson(browser, tour, "WRITE, four packets")
    assert page.arrows() == ["> WRITE FIRST PSN 100", "> WRITE MIDDLE PSN 101",
                             "> WRITE MIDDLE PSN 102", "> WRITE LAST PSN 103", "< ACK PSN 103"]
    moments = page.step_through()
    building = (["buffers", "dma", "fetch", "limiter", "retry", "tx"], [], ["buffers>dma"])
    crossing = (["tx"], ["qpTable", "rx"], [])
    writing = ([], DMA_WRITE, ["dma>buffers"])
    assert lit(moments, "posts WRITE") == [(["program", "rings"], [], []),
                                           (["fetch", "program"], [], ["program>fetch"])]
    assert lit(moments, "WRITE FIRST") == [building, crossing, ([], KEY_CHECK, []), writing]
    assert lit(moments, "WRITE LAST") == [building, crossing, writing]
    assert lit(moments, "ACK") == [([], ["qpTable", "tx"], []), (["qpTable", "rx"], ["tx"], []),
                                   (["retry", "rx"], [], [])]
    assert lit(moments, "writes a CQE") == [(["cq", "cqe", "rx"], [], ["cqe>cq"])]
    assert [link for moment in moments for link in moment["link"]] == ["out"] * 4 + ["back"]
    assert not any("program" in moment["responder"] or moment["caught"] for moment in moments)


def test_a_read_of_four_packets(browser: Chrome, tour: Path) -> None:
    page = lesson(browser, tour, "READ, four packets")
    assert page.arrows() == [
        "> READ request PSN 100", "< READ response FIRST PSN 100", "< READ response MIDDLE PSN 101",
        "< READ response MIDDLE PSN 102", "< READ response LAST PSN 103"]
    moments = page.step_through()
    assert lit(moments, "READ request") == [(["fetch", "limiter", "retry", "tx"], [], []),
                                            (["tx"], ["qpTable", "rx"], []), ([], KEY_CHECK, [])]
    assert lit(moments, "READ response LAST") == [
        ([], ["buffers", "dma", "keyTable", "tx"], ["buffers>dma"]),
        (["qpTable", "rx"], ["tx"], []),
        (["buffers", "dma", "keyTable", "retry", "rx"], [], ["dma>buffers"])]


def test_a_failed_request_lights_the_block_that_caught_it(browser: Chrome, tour: Path) -> None:
    page = lesson(browser, tour, "An access error")
    assert page.arrows() == ["> WRITE ONLY PSN 100", "< NAK (remote access error) PSN 100"]
    moments = page.step_through()
    assert [moment["caught"] for moment in moments if moment["caught"]] == [["1", "keyTable"]]
    assert not any("buffers" in moment["responder"] for moment in moments)
    assert {"CQE: REM_ACCESS_ERR", "QP enters ERR"} <= {moment["row"] for moment in moments}
    assert "outside the rkey's region" in page.text("#timing .reaction")


def test_a_loss_and_a_wait(browser: Chrome, tour: Path) -> None:
    page = lesson(browser, tour, "A lost packet")
    assert page.arrows()[:9] == [
        "> SEND FIRST PSN 100", "> SEND MIDDLE PSN 101", "x SEND MIDDLE PSN 102",
        "> SEND MIDDLE PSN 103", "> SEND LAST PSN 104", "< NAK (sequence error) PSN 102",
        "> SEND MIDDLE PSN 102", "> SEND MIDDLE PSN 103", "> SEND LAST PSN 104"]
    assert "injected fault: drop" in page.text("#timing")
    page = lesson(browser, tour, "Receiver not ready")
    assert page.arrows()[:3] == ["> SEND ONLY PSN 100", "< RNR NAK PSN 100", "> SEND ONLY PSN 100"]
    assert "waits 41 ms" in page.text("#timing .wait")
    assert "posts a receive" in page.text("#timing .note.side-1")


def test_middle_packets_fold(browser: Chrome, tour: Path) -> None:
    page = lesson(browser, tour, "WRITE, sixteen packets")
    assert page.arrows()[1] == "> 14 × WRITE MIDDLE PSN 101–114"
    page.click("#timing .folded .label")
    assert page.arrows()[1:15] == [f"> WRITE MIDDLE PSN {psn}" for psn in range(101, 115)]


@pytest.mark.parametrize("font", ["sans-serif", "serif", "monospace"])
def test_labels_rows_and_blocks_take_a_click_anywhere(browser: Chrome, tour: Path,
                                                      font: str) -> None:
    page = lesson(browser, tour, "WRITE, four packets")
    page.each("html", f"it.style.setProperty('--sans', '{font}')")
    page.click("#timing .arrow .label")
    assert page.text("#inspector-title") == "Headers of WRITE FIRST"
    assert page.each("#blocks .flow") != []
    assert page.missed_clicks("#timing .label rect", "data-row") == []
    assert page.missed_clicks("#timing .header rect", "data-header") == []
    assert page.missed_clicks("#timing .band", "data-row") == []
    assert page.missed_clicks("#blocks .block rect", "data-block") == []


def test_the_tour_has_every_header_and_every_step_draws(browser: Chrome, tour: Path) -> None:
    page = Page(browser, tour)
    requests, headers, tabled = set(), set(), set()
    for _ in page.each(".entry"):
        requests |= set(page.each("#timing .arrow.side-0 .name"))
        headers |= set(page.each("#timing .header"))
        tabled |= set(page.each("#catalogue td.value"))
        page.draw_every_step()
        page.press(Keys.ARROW_DOWN)
    assert {"SEND ONLY", "SEND ONLY with immediate", "SEND ONLY with invalidate", "FLUSH",
            "WRITE LAST with immediate", "FETCH ADD", "COMPARE SWAP", "ATOMIC WRITE"} <= requests
    assert headers == {"BTH", "RETH", "AETH", "ImmDt", "IETH", "AtomicETH", "AtomicAckETH", "FETH"}
    assert tabled == {f"{code:#04x}" for code in (*range(0x15), 0x16, 0x17, 0x1c, 0x1d)}


FIELDS = {"OpCode": "bth.opcode", "Pad": "bth.padcnt", "P_Key": "bth.p_key", "A": "bth.a",
          "DestQP": "bth.destqp", "PSN": "bth.psn", "VA": "reth.va", "R_Key": "reth.r_key",
          "DMALen": "reth.dmalen", "Syndrome": "aeth.syndrome", "MSN": "aeth.msn",
          "SwapAdd": "atomiceth.swapdt", "Original": "atomicacketh.origremdt"}


def test_header_fields_agree_with_tshark(browser: Chrome, scratch: Path) -> None:
    options = [word for name in FIELDS.values() for word in ("-e", f"infiniband.{name}")]
    lines = run(["tshark", "-r", capture("rc-psn-wrap"), "-T", "fields", *options]).splitlines()
    expected = [{name: int(value, 0) for name, value in zip(FIELDS, line.split("\t")) if value}
                for line in lines if "\t" in line]
    page = page_of(browser, capture("rc-psn-wrap"), scratch)
    shown = []
    for _ in page.listed():
        for row in page.each("#timing .row.arrow", "it.dataset.row"):
            page.click(f'#timing .row[data-row="{row}"] .label')
            fields = page.each("[data-field]", "[it.dataset.field, it.children[1].textContent]")
            shown.append({name: int(value.split(":")[0], 0) for name, value in fields
                          if name in FIELDS})
        page.press(Keys.ARROW_DOWN)
    assert len(shown) == len(expected) == 11 and all(packet in expected for packet in shown)


def test_iwarp_has_its_own_arrows_headers_and_blocks(browser: Chrome, scratch: Path) -> None:
    def fields(header: str) -> dict[str, str]:
        return dict(page.each(f'#inspector [data-header="{header}"] tr',
                              "[it.dataset.field, it.querySelector('.value').textContent]"))

    page = page_of(browser, capture("iwarp-terminate"), scratch)
    assert page.arrows() == ["> Write", "< Terminate"]
    assert page.moment()["caught"] == ["1", "keyTable"]
    page.press(Keys.END, "h")
    assert fields("Cause")["Code"] == "0x0: the STag (rkey) is not valid"
    assert fields("taggedQuote")["STag"] == "0xd2f5000"

    recording = capture("iwarp-send-write-read")
    page = page_of(browser, recording, scratch, "#op=10")
    assert page.arrows() == ["> Read Request MSN 2", *["< Read Response"] * 3]
    page.click('#timing [data-header="Read"]')
    ours = {**fields("MPA"), **fields("untagged"), **fields("RDMAP"), **fields("Read")}
    names = {"ULPDU Length": "mpa.ulpdulength", "QN": "ddp.qn", "MSN": "ddp.msn",
             "Opcode": "rdma.opcode", "Sink STag": "rdma.sinkstag", "Sink TO": "rdma.sinkto",
             "Size": "rdma.rdmardsz", "Source STag": "rdma.srcstag", "Source TO": "rdma.srcto"}
    theirs = run(["tshark", "-r", recording, "-Y", "iwarp_rdma.rdmardsz == 4099", "-T", "fields",
                  *(f"-eiwarp_{name}" for name in names.values())]).splitlines()[-1].split()
    assert [int(ours[name].split(":")[0], 0) for name in names] == [int(it, 0) for it in theirs]

    for number in (1, 5, 8, 10):
        page = Page(browser, scratch / "page.html", f"#op={number}")
        assert not re.search("PSN|ACK|ICRC|[Rr]etry|undefined", page.all_text()), number


def test_a_page_opens_on_its_failure_and_marks_what_is_inferred(browser: Chrome,
                                                                scratch: Path) -> None:
    page = page_of(browser, capture("rc-nak-access"), scratch)
    assert page.listed() == [2] and page.moment()["caught"] == ["1", "keyTable"]
    assert page.text("#caption .badge") == "inferred"
    page.click("#show-all")
    assert page.listed() == [1, 2, 3]
    page = page_of(browser, capture("rc-loss-request"), scratch, "#op=3")
    assert page.each("#timing .arrow.inferred .label") == ["WRITE MIDDLE PSN 278"]
    assert page.each(".plot figcaption", "it.firstChild.textContent") == [
        "Throughput", "Latency", "Retransmits"]
    assert page.text('[data-plot="Latency"] figcaption .quiet') == "up to 1.09 s"


def test_filters_links_keys_and_blocks(browser: Chrome, scratch: Path) -> None:
    run(["mergecap", "-a", "-w", scratch / "two", capture("rc-read"), capture("rc-nak-rnr")])
    page = page_of(browser, scratch / "two", scratch, "#op=4&step=5")
    assert "4099 B" in page.text("#heading") and page.text("#position").startswith("5 /")
    page.choose("kind", "SEND")
    assert page.listed() == [5, 6]
    page.choose("qp", "10.79.0.2 · QP 0x1e")
    assert page.listed() == [6]
    page.choose("status", "failed")
    assert page.listed() == []

    page.click('#blocks .side-1 [data-block="keyTable"]')
    assert "protection domain" in page.text("#block-job")
    page.click("#show-all")
    page.click("#heading h2")
    page.press("f")
    WebDriverWait(browser, 60).until(lambda _: browser.current_url.endswith("#op=6&step=1"))
    page.press(Keys.SPACE)
    WebDriverWait(browser, 60, 0.1).until(lambda _: not page.text("#position").startswith("1 /"))
    colours = page.each("body", "getComputedStyle(it).backgroundColor")
    page.press("t")
    assert page.each("body", "getComputedStyle(it).backgroundColor") != colours


def test_saved_diagrams_stand_alone(browser: Chrome, tour: Path, scratch: Path) -> None:
    page = lesson(browser, tour, "FETCH ADD")
    browser.execute_cdp_cmd("Browser.setDownloadBehavior",
                            {"behavior": "allow", "downloadPath": str(scratch)})
    for button, ending, words in (("timing", "timing", "AtomicETH"), ("blocks", "1", "DMA engine")):
        page.click(f"#save-{button}")
        path = WebDriverWait(browser, 60, 0.05).until(
            lambda _: next(scratch.glob(f"*-{ending}.svg"), None))
        WebDriverWait(browser, 60, 0.05).until(lambda _: path.read_text().endswith("</svg>"))
        text = "".join(ElementTree.parse(path).getroot().itertext())
        assert words in text and ".diagram" in text and "var(" not in text


def test_a_name_stays_text_and_the_direct_path_is_drawn(browser: Chrome, plain: Fabric,
                                                        scratch: Path) -> None:
    line = "bash -c 'exec -a \"</script><b>\" ib_write_bw -F -n 5 -t 1 -s 1M -p {port} %s'"
    trace = scratch / "<img src=x><!--<script>"
    plain.over_tcp(line % "", line % "127.0.0.1", "--trace", trace)
    page = page_of(browser, trace, scratch)
    assert page.text("#timing .who").count("</script><b>") == 2
    assert page.text("#title") == trace.name
    page.click("#events-button")
    assert "</script><b>" in page.text("#events")
    assert page.each("script, img, svg b, td b, option b", "it.tagName") == ["SCRIPT"] * 2
    assert not re.search(r"https?://(?!www.w3.org/2000/svg)", (scratch / "page.html").read_text())

    page.click("#events button")
    assert page.arrows() == ["> WRITE in the ring 1 MiB by reference", "< consumed"]
    assert not any("tx" in moment["requester"] for moment in page.step_through())
    page.press(Keys.ARROW_DOWN)
    assert page.arrows() == ["> direct copy 1 MiB"]
    assert lit(page.step_through(), "direct copy")[1] == (
        ["buffers", "dma", "keyTable"], ["buffers", "dma", "keyTable"],
        ["buffers>dma", "dma>buffers"])


def test_a_long_capture_shows_progress_and_says_what_it_left_out(browser: Chrome,
                                                                 scratch: Path) -> None:
    (time, request), (_, ack) = read_frames(capture("rc-write"))[:2]
    frames = [(time + 2 * psn + index, frame[:51] + struct.pack(">I", psn)[1:] + frame[54:])
              for psn in range(30_000) for index, frame in enumerate((request, ack))]
    (scratch / "long").write_bytes(pcap(frames))
    result = attempt("view", scratch / "long", "-o", scratch / "page.html")
    assert re.search(r"reading .*: \d+%", result.stderr)
    page = Page(browser, scratch / "page.html")
    assert "Detail was left out" in page.text("#notes") and "30,000" in page.text("#totals")
    assert len(page.listed()) < 100

    view(scratch / "long", "--ops", "20000-20001", "-o", scratch / "page.html")
    page = Page(browser, scratch / "page.html", "#op=7")
    assert page.listed() == [20000, 20001] and "--ops 7" in page.text("#missing")
