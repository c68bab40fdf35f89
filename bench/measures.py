"""One measurement each: latencies in microseconds, one way; bandwidths in GB/s."""

import json

from bench.processes import RELEASE, free_port, run, run_pair, under_urnic

MEBIBYTE = 1 << 20


def perftest(tool: str, path: str, size: int, iterations: int, *options: str) -> float:
    port = free_port()
    command = [*under_urnic(path, *options), tool, "-F", "-p", str(port), "-s", str(size),
               "-n", str(iterations)]
    lines = run_pair(command, [*command, "127.0.0.1"], port).splitlines()
    figures = [line.split() for line in lines if line.split()[:1] == [str(size)]][-1]
    # The mean latency, or the mean bandwidth in MiB/s.
    return float(figures[5]) if tool.endswith("_lat") else float(figures[3]) * MEBIBYTE / 1e9


def ucx_latency(transports: str, iterations: int) -> float:
    port = free_port()
    command = ["env", f"UCX_TLS={transports}", "UCX_NET_DEVICES=lo", "ucx_perftest",
               "-p", str(port)]
    client = [*command, "127.0.0.1", "-t", "tag_lat", "-s", "8", "-n", str(iterations), "-f"]
    # The mean over the whole run.
    return float(run_pair(command, client, port).splitlines()[-1].split()[3])


def tcp_bandwidth() -> float:
    port = free_port()
    server = ["iperf3", "-s", "-1", "-B", "127.0.0.1", "-p", str(port), "--logfile", "/dev/null"]
    report = json.loads(
        run_pair(server, ["iperf3", "-c", "127.0.0.1", "-p", str(port), "-t", "2", "-J"], port))
    return float(report["end"]["sum_received"]["bits_per_second"]) / 8e9


def bare(name: str) -> float:
    return float(run([RELEASE / "bench/bare", name]))


def connection_churn(path: str) -> dict[str, float]:
    figures: dict[str, float] = json.loads(run([*under_urnic(path), RELEASE / "bench/churn"]))
    return figures
