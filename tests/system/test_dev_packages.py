"""`./dev bench` installs the programs that it runs, also where the tests have never run."""

import re
from pathlib import Path

from bench.processes import ROOT, run


def packages_in(name: str) -> set[str]:
    lists = re.findall(r"(?m)^for_\w+=\([^)]*\)", (ROOT / "dev").read_text())
    return set(run(["bash", "-uc", "\n".join([*lists, f'echo "${{{name}[@]}}"'])]).split())


def test_no_benchmark_runs_a_program_that_only_the_tests_install() -> None:
    files = run(["dpkg-query", "--listfiles", *packages_in("for_tests") - packages_in("for_bench")])
    programs = {Path(file).name for file in files.splitlines() if "bin/" in file}
    assert "tshark" in programs
    named = {word for source in ROOT.glob("bench/*.py")
             for word in re.findall(r'"([\w.-]+)"', source.read_text())}
    assert not named & programs
