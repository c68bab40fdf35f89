"""The zero-copy library, UCX and Open MPI, each made to use the same urnic adapter."""

import sys
from pathlib import Path

from bench.measures import MEBIBYTE
from bench.processes import RELEASE, ROOT, Command, free_port, run, run_pair, under_urnic

ONLY_VERBS = "UCX_TLS=rc_verbs,ud_verbs,self"
BROADCAST_RANKS = 8
REDUCING_RANKS = 4


def _job(program: Command, ranks: int, build: Path) -> float:
    *urnic, dashes = under_urnic("direct", build=build)
    return float(run(["env", "URNIC_ZEROCOPY_MODE=network", f"PYTHONPATH={build}/python", *urnic,
                      "-n", str(ranks), dashes, *program]))


def zerocopy(measure: str, ranks: int = 2, build: Path = RELEASE) -> float:
    return _job([build / "bench/zerocopy", measure], ranks, build)


def python_batch(build: Path = RELEASE) -> float:
    return _job([sys.executable, ROOT / "bench/zerocopy_batch.py"], 2, build)


def _ucx_figures(test: str, size: int, iterations: int, warm_up: int) -> list[str]:
    port = free_port()
    command = [*under_urnic("direct"), "env", ONLY_VERBS, "ucx_perftest", "-p", str(port)]
    client = [*command, "127.0.0.1", "-t", test, "-s", str(size), "-n", str(iterations),
              "-w", str(warm_up), "-f"]
    return run_pair(command, client, port).splitlines()[-1].split()


def ucx_verbs_latency() -> float:
    return float(_ucx_figures("tag_lat", 8, 300_000, 10_000)[3])


def ucx_verbs_bandwidth() -> float:
    return float(_ucx_figures("tag_bw", MEBIBYTE, 3000, 300)[5]) * MEBIBYTE / 1e9


def ucx_verbs_rate() -> float:
    return float(_ucx_figures("tag_bw", 8, 3_000_000, 300_000)[7]) / 1e6


def mpi(measure: str, ranks: int) -> float:
    return float(run([*under_urnic("direct"), "mpirun", "--allow-run-as-root", "--oversubscribe",
                      "-n", str(ranks), "--mca", "pml", "ucx", "-x", ONLY_VERBS,
                      RELEASE / "bench/zerocopy_mpi", measure]))
