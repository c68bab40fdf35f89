"""Time and memory of `urnic view` for a million one-packet requests, which is its worst case."""

import os
import statistics
import struct
import subprocess
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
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


def conversations(connections: int, folder: str) -> Path:
    """A million packets on connections with the same PSNs. A tenth of the SENDs are sent twice."""
    def record_of(number: int, is_request: bool, connection: int, psn: int) -> bytes:
        ends = (b"\n\0\0\1", b"\n\0\0\2")[::1 if is_request else -1]
        packet = bytearray(struct.pack(
            ">2B3H2BH4s4s4H2BH2I4x", 0x45, 0, 48, number % 65536, 0x4000, 64, 17, 0, *ends, 50000,
            4791, 28, 0, 0x04 if is_request else 0x11, 0, 0xffff, 2 + connection, psn))
        masked = packet.copy()
        for variant in (1, 8, 10, 11, 26, 27, 32):
            masked[variant] = 0xff
        return (struct.pack("<4I", *divmod(number, 10**6), 48, 48) + packet +
                struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked)))

    packets = ((is_request, connection, psn) for psn in range(PACKETS)
               for is_request in ((True, True, False) if psn % 10 == 0 else (True, False))
               for connection in range(connections))
    path = Path(folder, f"{connections}.pcap")
    path.write_bytes(struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101) + b"".join(
        record_of(number, *packet) for number, packet in zip(range(PACKETS), packets)))
    return path


def draw(recording: Path, page: Path) -> tuple[float, float]:
    """Returns the seconds taken, and the peak memory in MiB."""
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


def print_connections() -> None:
    print("\n| A million packets | To a page | Memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        # Another process makes them, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor() as pool:
            files = list(pool.map(conversations, (1, 10_000), (folder, folder)))
        rounds = [[draw(file, Path(folder, "page")) for file in files] for _ in range(ROUNDS)]
        for name, turns in zip(("One connection", "10,000 connections"), zip(*rounds)):
            seconds, memory = (statistics.median(column) for column in zip(*turns))
            print(f"| {name} | {seconds:.2f} s | {memory:.0f} MiB |", flush=True)


def main() -> None:
    print_connections()
    print("\n| A million packets | To a page | Memory | Page | Opens in | Against a tenth |\n"
          "|---|---|---|---|---|---|")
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
