"""Speed where conditions are harder: sleeping programs, a small MTU, threads, and too few cores."""

import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.measures import (MEBIBYTE, UCX_BUILDS, contention, perftest, perftest_figure,
                            tcp_bandwidth, timed_send_latency, timed_ucx_latency)
from bench.processes import PATHS, Command, run_pair, two_namespaces, under_urnic
from bench.table import Measure, medians_in_turn

ROUNDS = 3
SERVER_ADDRESS = "10.78.0.1"


def print_heading(first: str, second: str) -> None:
    print(f"\n| Benchmark | {first} | {second} | Ratio |\n|---|---|---|---|")


def print_pair(name: str, unit: str, first: Measure, second: Measure) -> None:
    ours, base = medians_in_turn([first, second], ROUNDS)
    print(f"| {name} | {ours:.3g} {unit} | {base:.3g} {unit} | {ours / base:.2f} |", flush=True)


def print_events() -> None:
    print_heading("With -e", "Polling")
    for path in PATHS:
        print_pair(f"ib_send_lat 8 B, {path}", "us",
                   partial(perftest, "ib_send_lat -e", path, 8, 10_000),
                   partial(perftest, "ib_send_lat", path, 8, 30_000))


def perftest_between(hosts: list[Command], tool: str, size: int, iterations: int) -> float:
    command = [*under_urnic("wire", "--interface", "eth0"), tool, "-F", "-m", "1024",
               "-p", "18515", "-s", str(size), "-n", str(iterations)]
    output = run_pair([*hosts[0], *command], [*hosts[1], *command, SERVER_ADDRESS], 18515)
    return perftest_figure(tool, size, output)


def print_namespaces() -> None:
    if os.geteuid() != 0:
        raise SystemExit("bench: network namespaces need root")
    with two_namespaces("bench", "10.78.0") as hosts:
        print_heading("MTU 1024, two namespaces", "One TCP stream there")
        for tool in ("ib_send_bw", "ib_write_bw", "ib_read_bw"):
            print_pair(f"{tool} 1 MiB", "GB/s",
                       partial(perftest_between, hosts, tool, MEBIBYTE, 1500),
                       partial(tcp_bandwidth, SERVER_ADDRESS, *hosts))
        print_heading("MTU 1024, two namespaces", "Loopback")
        print_pair("ib_send_lat 8 B", "us",
                   partial(perftest_between, hosts, "ib_send_lat", 8, 20_000),
                   partial(perftest, "ib_send_lat", "wire", 8, 20_000))


def print_threads() -> None:
    print_heading("Two threads together", "One thread")
    for path in PATHS:
        for size, label in ((8, "8 B"), (MEBIBYTE, "1 MiB")):
            print_pair(f"WRITE {label}, {path}", "GB/s",
                       partial(contention, path, "writes", 2, size),
                       partial(contention, path, "writes", 1, size))
            print_pair(f"SEND {label} to a QP of its own, {path}", "GB/s",
                       partial(contention, path, "loops", 2, size),
                       partial(contention, path, "loops", 1, size))


def twice_at_once(measure: Measure, combine: Callable[[list[float]], float]) -> float:
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(measure) for _ in range(2)]
    return combine([finished.result() for finished in runs])


def print_crowding() -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    print_heading("4 processes on 2 cores", "2 processes")
    for path in PATHS:
        latency = partial(perftest, "ib_send_lat", path, 8, 100_000 if path == "direct" else 30_000)
        print_pair(f"ib_send_lat 8 B, {path}, mean of the pairs", "us",
                   partial(twice_at_once, latency, statistics.mean), latency)
        bandwidth = partial(perftest, "ib_send_bw", path, MEBIBYTE, 3000)
        print_pair(f"ib_send_bw 1 MiB, {path}, sum of the pairs", "GB/s",
                   partial(twice_at_once, bandwidth, sum), bandwidth)
    print_heading("urnic, 4 processes on 2 cores", "UCX on TCP, as crowded")
    for build, program in UCX_BUILDS.items():
        print_pair(f"ib_send_lat 8 B, wire, beside {build}'s", "us",
                   partial(twice_at_once, partial(timed_send_latency, "wire", 2), statistics.mean),
                   partial(twice_at_once, partial(timed_ucx_latency, program, "tcp", 2),
                           statistics.mean))
    os.sched_setaffinity(0, cores)
