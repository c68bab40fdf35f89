"""`./dev bench against FOLDER`: this build and another in turn, on the rows of the table."""

import math
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench.table import Row

ROUNDS = 25
MINUTES = 11
# The chance that noise alone makes a row slower or faster.
FALSE_ALARM = 0.01

# This build's figure and the other's, measured one right after the other.
Pair = tuple[float, float]


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The sign test's confidence interval of the median, or None if there are too few values.
    It assumes no distribution, which suits a machine whose speed jumps."""
    count = len(values)
    ordered = sorted(values)
    interval = None
    chance_outside = 0.0
    for rank in range(count // 2):
        chance_outside += 2 * math.comb(count, rank) / 2**count
        if chance_outside > FALSE_ALARM:
            break
        interval = ordered[rank], ordered[-1 - rank]
    return interval


def verdict_of(row: Row, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "too few rounds"
    if interval[0] <= 1 <= interval[1]:
        return "within the noise"
    return "slower" if (interval[0] > 1) == row.less_is_better() else "faster"


def measure(rows: Sequence[Row], other: Path, rounds: int) -> dict[str, list[Pair]]:
    """Each round visits every row, so that a slow minute does not fall on one row alone. A row
    that fails is left out of the result."""
    pairs: dict[str, list[Pair]] = {row.name: [] for row in rows}
    deadline = time.monotonic() + 60 * MINUTES
    for number in range(1, rounds + 1):
        start = time.monotonic()
        for row in [row for row in rows if row.name in pairs]:
            try:
                pairs[row.name].append((row.ours(), row.ours(build=other)))
            except RuntimeError as error:
                print(error, file=sys.stderr)
                del pairs[row.name]
        seconds = time.monotonic() - start
        print(f"bench: round {number} took {seconds:.0f} s", file=sys.stderr)
        if time.monotonic() + seconds > deadline:
            break
    return pairs


def print_row(row: Row, pairs: Sequence[Pair]) -> str:
    """Returns the verdict."""
    ours, theirs = (statistics.median(side) for side in zip(*pairs))
    ratios = [first / second for first, second in pairs]
    interval = median_interval(ratios)
    verdict = verdict_of(row, interval)
    spread = f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else ""
    print(f"| {row.name} | {ours:.3g} {row.unit} | {theirs:.3g} {row.unit} | {ours / theirs:.2f} "
          f"| {statistics.median(ratios):.2f} | {spread} | {verdict} |")
    return verdict


def compare(rows: Sequence[Row], other: Path, rounds: int) -> bool:
    """Returns whether every row could be measured, and none is slower."""
    # The table repeats a row for each of its peers.
    rows = list({row.name: row for row in rows}.values())
    pairs = measure(rows, other, rounds)
    print("| Benchmark | This build | The other | Ratio | Median ratio of a pair "
          f"| Its {1 - FALSE_ALARM:.0%} interval | Verdict |\n|---|---|---|---|---|---|---|")
    passed = True
    for row in rows:
        if row.name in pairs:
            passed &= print_row(row, pairs[row.name]) != "slower"
        else:
            print(f"| {row.name} | | | | | | failed |")
            passed = False
    return passed
