"""The Python package: its own tests in a job of two ranks, and its installation with pip."""

import shutil
import sys
from pathlib import Path

import pytest

from bench.processes import RELEASE, ROOT, run
from tests.system.fabric import Fabric, with_usual_memlock


def run_cases(fabric: Fabric, packages: Path, scratch: Path, *options: str) -> None:
    cases = shutil.copy(ROOT / "tests/zerocopy/python_cases.py", scratch)
    output = fabric.run(["env", f"PYTHONPATH={packages}", sys.executable, "-X", "dev", "-B", "-m",
                         "pytest", "-q", "-x", "-p", "no:cacheprovider", "-W", "error", cases],
                        "-n", "2", *options)
    assert Fabric.healthy(output).count(" passed in ") == 2


@pytest.mark.parametrize("options", [[], ["--wire"], ["--strict"]], ids=str)
def test_the_package(plain: Fabric, scratch: Path, options: list[str]) -> None:
    plain.prefix = with_usual_memlock(plain.prefix)
    packages = shutil.copytree(RELEASE / "python", scratch / "packages",
                               ignore=shutil.ignore_patterns("CMakeFiles"))
    run_cases(plain, packages, scratch, *options)


def test_the_example_in_the_manual(plain: Fabric, scratch: Path) -> None:
    page = (ROOT / "docs/zerocopy-python.md").read_text()
    shutil.copytree(RELEASE / "python/urnic_zerocopy", scratch / "urnic_zerocopy")
    (scratch / "app.py").write_text(page.split("```python")[1].split("```")[0])
    assert plain.run([sys.executable, "-B", scratch / "app.py"], "-n", "2", "--wire") == ""
    assert plain.stats()["wire"]["bytes"] > 3 * 4096


def test_pip_installs_it_with_its_types(plain: Fabric, scratch: Path) -> None:
    source = shutil.copytree(ROOT, scratch / "source", ignore=shutil.ignore_patterns(".*", "build"))
    packages = scratch / "packages"
    run([sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target",
         packages, source / "python"], 900)
    shutil.rmtree(source)
    assert {"py.typed", "_native.pyi"} < {file.name for file in packages.glob("urnic_zerocopy/*")}
    run_cases(plain, packages, scratch)
