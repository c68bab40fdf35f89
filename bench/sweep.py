"""Latency and bandwidth from 1 byte to 8 MiB on each path: plots, and a list of cliffs."""

import statistics
from collections.abc import Sequence

from bench.measures import bare
from bench.plots import write_picture
from bench.processes import RELEASE, run, under_urnic

ROUNDS = 9
MILLISECONDS = 12
SIZES = [1 << power for power in range(24)]
# A size is a cliff if its bandwidth is less than this share of that of the size before.
CLIFF = 0.8

# The medium of bench/bare.cpp that each path is built on, and its name.
BASELINES = {"direct": ("attach", "process_vm_writev"), "map-memory": ("shared", "memcpy"),
             "wire": ("udp", "UDP")}

# A row of figures is the size, two latencies, these bandwidths, and the baseline's two figures.
BANDWIDTHS = {"SEND": 3, "WRITE": 4, "READ": 5}
BARE_BANDWIDTH = 7

SCRIPT = """
set multiplot layout 1,2; set key top left Left reverse; set style data lines
set logscale xy; set xrange [1:8388608]; set yrange [*:*]; unset mxtics; unset mytics
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 1024, "32 KiB" 32768, "1 MiB" 1048576)
set title "{path}: latency (us)"
plot $data using 1:2 lw 2 title "SEND", $data using 1:3 lw 2 title "WRITE", \\
     $data using 1:7 lw 2 dt 2 lc "#666666" title "bare {baseline}" noenhanced
set title "{path}: bandwidth (GB/s)"; set key bottom right Right noreverse
plot $data using 1:4 lw 2 title "SEND", $data using 1:5 lw 2 title "WRITE", \\
     $data using 1:6 lw 2 title "READ", $data using 1:8 lw 2 dt 2 lc "#666666" title "bare"
"""

Figures = Sequence[Sequence[float]]


def sweep_once(path: str) -> Figures:
    lines = run([*under_urnic(path), RELEASE / "bench/traffic", "sweep", str(MILLISECONDS)])
    return [[*map(float, line.split()),
             *(bare(BASELINES[path][0], measure, size, MILLISECONDS)
               for measure in ("latency", "bandwidth"))]
            for size, line in zip(SIZES, lines.splitlines(), strict=True)]


def print_cliffs(path: str, turns: Sequence[Figures]) -> None:
    """Two sizes are compared within each sweep, where the cores seldom move between them."""
    def step(index: int, column: int) -> float:
        return statistics.median(rows[index][column] / rows[index - 1][column] for rows in turns)

    cliffs = [f"| {path} | {operation} | {SIZES[index]:,} B | {step(index, column):.2f} "
              f"| {step(index, BARE_BANDWIDTH):.2f} |"
              for operation, column in BANDWIDTHS.items()
              for index in range(1, len(SIZES)) if step(index, column) < CLIFF]
    print("\n".join(cliffs) or f"| {path} | no cliff | | | |", flush=True)


def draw(paths: Sequence[str]) -> None:
    print("\n| Path | Operation | Size | Bandwidth against half the size | The same, bare |\n"
          "|---|---|---|---|---|")
    for path in paths or BASELINES:
        turns = [sweep_once(path) for _ in range(ROUNDS)]
        figures = [[statistics.median(values) for values in zip(*rows)] for rows in zip(*turns)]
        data = "".join(" ".join(map(str, row)) + "\n" for row in figures)
        (RELEASE / f"bench/sweep-{path}.txt").write_text(data)
        write_picture(f"sweep-{path}", 340, data,
                      SCRIPT.format(path=path, baseline=BASELINES[path][1]))
        print_cliffs(path, turns)
