"""`./dev bench`: urnic and a peer in turn, the medians of each, and their ratio."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

from bench import trace, view
from bench.measures import (MEBIBYTE, bare, connection_churn, perftest, tcp_bandwidth,
                            ucx_latency)
from bench.plots import draw_all
from bench.robustness import print_scale, print_steadiness
from bench.zerocopy import (BROADCAST_RANKS, mpi_broadcast, ucx_verbs_bandwidth, ucx_verbs_latency,
                            zerocopy)

ROUNDS = 7


@dataclass(frozen=True)
class Row:
    name: str
    ours: Callable[[], float]
    peer_name: str
    peer: Callable[[], float]
    unit: str
    goal: float | None

    def verdict(self, ratio: float) -> str:
        if self.goal is None:
            return ""
        is_latency = self.unit in ("us", "ms")
        met = ratio <= self.goal if is_latency else ratio >= self.goal
        return f"{'at most' if is_latency else 'at least'} {self.goal}: " + (
            "met" if met else "missed")


def wire_send_latency() -> float:
    return perftest("ib_send_lat", "wire", 8, 50_000)


ROWS = [
    Row("ib_send_lat 8 B, direct", lambda: perftest("ib_send_lat", "direct", 8, 500_000),
        "UCX tag_lat, shared memory", lambda: ucx_latency("posix,cma,self", 500_000), "us", 2),
    Row("ib_write_lat 8 B, direct", lambda: perftest("ib_write_lat", "direct", 8, 200_000),
        "bare process_vm_writev ping-pong", lambda: bare("attach-latency"), "us", 1.3),
    Row("ib_write_bw 1 MiB, direct", lambda: perftest("ib_write_bw", "direct", MEBIBYTE, 5000),
        "bare process_vm_writev", lambda: bare("attach-bandwidth"), "GB/s", 0.85),
    Row("ib_send_lat 8 B, wire", wire_send_latency,
        "UCX tag_lat, TCP", lambda: ucx_latency("tcp", 50_000), "us", 1.25),
    Row("ib_send_lat 8 B, wire", wire_send_latency,
        "bare busy-polled UDP ping-pong", lambda: bare("udp-latency"), "us", None),
    Row("ib_write_bw 1 MiB, wire", lambda: perftest("ib_write_bw", "wire", MEBIBYTE, 5000),
        "iperf3, one TCP stream", tcp_bandwidth, "GB/s", 0.7),
    Row("zerocopy ping-pong 8 B", lambda: zerocopy("latency"),
        "UCX tag_lat on urnic", ucx_verbs_latency, "us", 1.0),
    Row("zerocopy ping-pong 8 B", lambda: zerocopy("latency"),
        "ib_send_lat", lambda: perftest("ib_send_lat", "direct", 8, 500_000), "us", 1.3),
    Row("zerocopy stream 1 MiB", lambda: zerocopy("bandwidth"),
        "UCX tag_bw on urnic", ucx_verbs_bandwidth, "GB/s", 1.0),
    Row("zerocopy broadcast 64 MiB, 8 ranks", lambda: zerocopy("broadcast", BROADCAST_RANKS),
        "Open MPI's MPI_Bcast on urnic", mpi_broadcast, "ms", 1.0),
]


def print_comparisons(rows: list[Row]) -> None:
    print("| Benchmark | urnic | Beside | Peer | Ratio | Goal |\n|---|---|---|---|---|---|")
    for row in rows:
        turns = [(row.ours(), row.peer()) for _ in range(ROUNDS)]
        ours, peer = (statistics.median(side) for side in zip(*turns))
        print(f"| {row.name} | {ours:.2f} {row.unit} | {row.peer_name} | {peer:.2f} {row.unit} "
              f"| {ours / peer:.2f} | {row.verdict(ours / peer)} |", flush=True)


def print_churn() -> None:
    churn = connection_churn("direct")
    print(f"\n{churn['connections']} connects and disconnects: {churn['per_second']:.0f} a second "
          f"(goal: 2000). From half-way to the end, the heap went from {churn['heap_kib_half']} to "
          f"{churn['heap_kib_end']} KiB, and descriptors from {churn['descriptors_half']} to "
          f"{churn['descriptors_end']}.")


def main() -> None:
    word = sys.argv[1] if len(sys.argv) > 1 else ""
    print_comparisons([row for row in ROWS if word in row.name])
    if word in "connects":
        print_churn()
    if word in "scale":
        print_scale()
    if word in "steady":
        print_steadiness()
    if word == "plots":
        draw_all()
    if word in "trace":
        trace.main()
    if word in "view":
        view.main()


if __name__ == "__main__":
    main()
