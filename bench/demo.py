"""`./dev demo`: Debian's perftest between two processes, on both paths."""

from bench.measures import MEBIBYTE, perftest
from bench.processes import PATHS

ROWS = [
    ("ib_send_lat", "8 B", 8, 50_000, "us"),
    ("ib_read_lat", "8 B", 8, 20_000, "us"),
    ("ib_send_bw", "1 MiB", MEBIBYTE, 1000, "GB/s"),
    ("ib_write_bw", "1 MiB", MEBIBYTE, 1000, "GB/s"),
]


def main() -> None:
    print(f"{'':20}" + "".join(f"{path:>10}" for path in PATHS))
    for tool, label, size, iterations, unit in ROWS:
        figures = "".join(f"{perftest(tool, path, size, iterations):10.2f}" for path in PATHS)
        print(f"{tool:13}{label:7}{figures}  {unit}", flush=True)


if __name__ == "__main__":
    main()
