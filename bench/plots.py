"""Draws the simulator's experiments into docs/images, and prints their figures."""

import subprocess

from bench.processes import RELEASE, ROOT, run

STYLE = """
set terminal svg size 720,{height} font "sans-serif,13" background "white"
set border 3; set tics nomirror out; set grid ytics lc "#dddddd"; set yrange [0:*]
"""

GOODPUT = """
set logscale x; set xrange [0.01:10]; set key bottom left
set xlabel "Packets lost each way (%)"; set ylabel "Goodput (Gbit/s)"
plot $data using 1:2 with linespoints lw 2 pt 7 title "WRITE", \\
     $data using 1:3 with linespoints lw 2 pt 5 title "READ"
"""

INCAST = """
set multiplot layout 2,1; set lmargin 12; unset key; set ylabel "Each sender (Gbit/s)"
plot for [sender=2:9] $data using 0:sender with lines
set xlabel "Time (ms)"; set ylabel "Longest queue (KiB)"
plot $data using 0:1 with lines lw 2
"""


def write_picture(name: str, height: int, data: str, script: str) -> None:
    commands = f"{STYLE.format(height=height)}$data << END\n{data}END\n{script}"
    picture = subprocess.check_output(["gnuplot"], input=commands.encode())
    (ROOT / f"docs/images/{name}.svg").write_bytes(picture)


def draw(experiment: str, height: int, script: str) -> str:
    data = run([RELEASE / "tests/simulator", experiment])
    write_picture(experiment, height, data, script)
    return data


def draw_all() -> None:
    print("\n| Loss (%) | WRITE (Gbit/s) | READ (Gbit/s) |\n|---|---|---|")
    for line in draw("goodput", 340, GOODPUT).splitlines():
        print(f"| {' | '.join(line.split())} |")
    print("\nIncast:", draw("incast", 460, INCAST).splitlines()[0].lstrip("# "))
