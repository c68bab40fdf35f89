"""Time and memory of `urnic view` for a million one-packet requests, which is its worst case."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from bench.processes import RELEASE
from bench.trace import messages_per_second
from bench.view_browser import chromium

ROUNDS = 3
PACKETS = 1_000_000


def record(kind: str, packets: int, folder: str) -> Path:
    path = Path(folder, f"{packets}.{kind}")
    messages_per_second("wire", 64, packets, f"--{kind}", path, "--trace-limit", "1024")
    return path


def draw(recording: Path, page: Path) -> tuple[float, float]:
    """Rerounds the seconds taken, and the peak memory in MiB."""
    start = time.monotonic()
    viewer = subprocess.Popen([RELEASE / "bin/urnic", "view", recording, "-o", page],
                              stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(viewer.pid, 0)
    if status != 0:
        raise RuntimeError(f"urnic view {recording}: wait status {status}")
    return time.monotonic() - start, usage.ru_maxrss / 1024


def seconds_to_open(page: Path) -> float:
    """From the start of the navigation to the first frame that has both diagrams."""
    with chromium() as browser:
        browser.get(page.as_uri())
        milliseconds: float = browser.execute_async_script("""
            const done = arguments[0];
            document.querySelector("#timing .row.current").id;
            requestAnimationFrame(() => setTimeout(() => done(performance.now())));""")
        return milliseconds / 1000


def main() -> None:
    print("\n| A million packets | To a page | Memory | Page | Opens in | Against a tenth |\n"
          "|---|---|---|---|---|---|\n| Goal | 10 s | 1024 MiB | | 3 s | 12 times |")
    for kind in ("pcap", "trace"):
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page.html")
            small, large = (record(kind, count, folder) for count in (PACKETS // 10, PACKETS))
            rounds = [(draw(small, page)[0], *draw(large, page)) for _ in range(ROUNDS)]
            tenth, seconds, memory = (statistics.median(column) for column in zip(*rounds))
            print(f"| {kind} | {seconds:.2f} s | {memory:.0f} MiB "
                  f"| {page.stat().st_size / 2**20:.1f} MiB | {seconds_to_open(page):.2f} s "
                  f"| {seconds / tenth:.1f} times |", flush=True)


if __name__ == "__main__":
    main()
