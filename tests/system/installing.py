"""The packages, made once for all tests, and the code that the docs show."""

import functools
import re
import shutil
import sys
from pathlib import Path

from bench.processes import RELEASE, ROOT, run
from tests.system.fabric import Fabric


@functools.cache
def packages(tree: Path) -> Path:
    """The folder with the release build's .deb, tarball and wheel. `tree` is the fixture."""
    run(["cpack", "--config", RELEASE / "CPackConfig.cmake", "-B", tree / "packages"])
    run([sys.executable, ROOT / "tools/make_wheel.py", *tree.glob("packages/*.tar.gz"),
         tree / "packages"])
    return tree / "packages"


@functools.cache
def unpacked(tree: Path) -> Path:
    """The tarball's tree, at a path with a space."""
    prefix = tree / "un packed"
    prefix.mkdir()
    [tarball] = packages(tree).glob("urnic-*.tar.gz")
    run(["tar", "-xzf", tarball, "-C", prefix, "--strip-components=1"])
    return prefix


def install_wheel(wheel: Path, environment: Path) -> None:
    """Makes a virtual environment, which sees the system's pip and pytest."""
    run([sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", environment])
    run([environment / "bin/python", "-m", "pip", "install", "--no-index", wheel])


def origin(folder: Path) -> str:
    """The URL of a repository of the files as they are now, which may not be committed."""
    shutil.copytree(ROOT, folder / "origin", ignore=shutil.ignore_patterns(".*", "build", "tests"))
    for words in ("init -b main", "add .", "-c user.name=test -c user.email= commit -m all"):
        run(["git", "-C", folder / "origin", *words.split()])
    return f"file://{folder}/origin"


def run_perftest(plain: Fabric, prefix: Path) -> None:
    plain.tree = prefix
    assert "BW average" in plain.over_tcp("ib_write_bw -F -n 100 -p {port}")
    plain.assert_carried(at_least=100 << 16)
    [loaded] = set(re.findall(r"/.*/(?:libibverbs\.so\.1|liburnic-verbs\.so)",
                              plain.run("cat /proc/self/maps")))
    assert Path(loaded).parent == prefix / "lib/urnic"


def blocks(page: str | Path, language: str) -> list[str]:
    """A page's blocks of code, without those that a comment excuses."""
    found = re.findall(rf"(?ms)(^<!-- not run: [^\n]+ -->\n)?^```{language}\n(.*?)^```",
                       (ROOT / page).read_text())
    return [code for excuse, code in found if not excuse]
