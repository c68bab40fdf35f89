"""`./dev bench instructions`: what short messages cost in instructions, by callgrind's count."""

import re

from bench.measures import CONDA_UCX
from bench.processes import RELEASE, Command, run, under_urnic

UCX_LIBRARIES = {"Debian": ""} | (
    {"conda-forge": str(CONDA_UCX.parent.parent / "lib")} if CONDA_UCX.exists() else {})

# Its name, our path and case, UCX's case, and the goal.
ROWS = [
    ("An 8 B SEND, both ends", "direct", "send", "tag", 1.0),
    ("An empty ibv_poll_cq", "direct", "poll", "progress", 1.0),
    ("An 8 B mapped WRITE", "map-memory", "write", "tag", 0.5),
    ("An 8 B UD SEND, both ends", "direct", "datagram", "tag", 1.3),
]
UCX_CASES = {"tag": "A UCX tag message", "progress": "An empty ucp_worker_progress"}


def instructions_each(prefix: Command, program: str, case: str) -> float:
    output = run([*prefix, "valgrind", "--tool=callgrind", "--instr-atstart=no",
                  "--callgrind-out-file=/dev/null", RELEASE / "bench" / program, case])
    # A forked child prints a count of its own, which is 0.
    instructions = sum(map(int, re.findall(r"Collected : (\d+)", output)))
    return instructions / int(re.findall(r"operations: (\d+)", output)[0])


def fewest_of_ucx(case: str) -> tuple[float, str]:
    return min((instructions_each(["env", "UCX_TLS=sm", f"LD_LIBRARY_PATH={libraries}"],
                                  "instructions_ucx", case), build)
               for build, libraries in UCX_LIBRARIES.items())


def main() -> None:
    peers = {case: fewest_of_ucx(case) for case in UCX_CASES}
    print("| Instructions for | urnic | Beside | Peer | Ratio | Goal |\n|---|---|---|---|---|---|")
    for name, path, case, peer_case, goal in ROWS:
        ours = instructions_each(under_urnic(path), "instructions", case)
        theirs, build = peers[peer_case]
        verdict = "met" if ours / theirs <= goal else "missed"
        print(f"| {name} | {ours:.0f} | {UCX_CASES[peer_case]} ({build}) | {theirs:.0f} "
              f"| {ours / theirs:.2f} | at most {goal}: {verdict} |", flush=True)
