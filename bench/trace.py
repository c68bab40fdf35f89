"""What tracing costs ib_write_bw."""

import statistics
import tempfile
from pathlib import Path

from bench.processes import free_port, run_pair, under_urnic

ROUNDS = 7
GOAL = 0.75
# The path, the size of a message, and how many.
CASES = [("direct", 65536, 30_000), ("wire", 65536, 10_000), ("direct", 8, 200_000),
         ("wire", 8, 30_000)]


def messages_per_second(path: str, size: int, count: int, *options: str | Path) -> float:
    port = free_port()
    *urnic, dashes = under_urnic(path)
    command = [*urnic, *options, dashes, "ib_write_bw", "-F", "-N", "-p", str(port),
               "-s", str(size), "-n", str(count)]
    output = run_pair(command, [*command, "127.0.0.1"], port)
    if "urnic:" in output:
        raise RuntimeError(f"the trace must hold the whole run\n{output}")
    figures = [line.split() for line in output.splitlines() if line.split()[:1] == [str(size)]]
    return float(figures[-1][4]) * 1e6


def traced(path: str, size: int, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return messages_per_second(path, size, count, "--trace", Path(folder, "trace"))


def main() -> None:
    print("\n| ib_write_bw | With --trace | Without | Ratio | Goal |\n|---|---|---|---|---|")
    for case in CASES:
        turns = [(traced(*case), messages_per_second(*case)) for _ in range(ROUNDS)]
        on, off = (statistics.median(side) for side in zip(*turns))
        print(f"| {case[1]} B, {case[0]} | {on:,.0f}/s | {off:,.0f}/s | {on / off:.2f} "
              f"| at least {GOAL}: {'met' if on / off >= GOAL else 'missed'} |", flush=True)


if __name__ == "__main__":
    main()
