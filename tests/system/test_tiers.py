"""`./dev test`, `./dev check` and `./dev soak` together run each of pytest's tests, once."""

import functools
import re
import subprocess
import sys

from bench.processes import ROOT
from tests.tiers import PATTERNS, matches


@functools.cache
def collected(*words: str) -> list[str]:
    output = subprocess.check_output([sys.executable, "-m", "pytest", "--collect-only", *words],
                                     cwd=ROOT, text=True)
    return re.findall(r"(?m)^tests/\S+::.*", output)


def test_each_test_belongs_to_exactly_one_command() -> None:
    tiers = re.findall(r"\brun_pytest (\w+)", (ROOT / "dev").read_text())
    run_by_dev = [test for tier in tiers for test in collected("--tier", tier)]
    assert sorted(run_by_dev) == sorted(collected("tests"))


def test_each_pattern_names_a_test() -> None:
    for patterns in PATTERNS.values():
        for pattern in patterns:
            assert any(matches(test, pattern) for test in collected("tests")), pattern
