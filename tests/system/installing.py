"""The packages, made once for all tests, and the code that the docs show."""

import functools
import re
from pathlib import Path

from bench.processes import RELEASE, ROOT, run


@functools.cache
def packages(tree: Path) -> Path:
    """The folder with the .deb and the tarball. `tree` is the fixture."""
    run(["cpack", "--config", RELEASE / "CPackConfig.cmake", "-B", tree / "packages"])
    return tree / "packages"


@functools.cache
def unpacked(tree: Path) -> Path:
    """The tarball's tree, at a path with a space."""
    prefix = tree / "un packed"
    prefix.mkdir()
    [tarball] = packages(tree).glob("urnic-*.tar.gz")
    run(["tar", "-xzf", tarball, "-C", prefix, "--strip-components=1"])
    return prefix


def blocks(page: str | Path, language: str) -> list[str]:
    """A page's blocks of code, without those that a comment excuses."""
    found = re.findall(rf"(?ms)(^<!-- not run: [^\n]+ -->\n)?^```{language}\n(.*?)^```",
                       (ROOT / page).read_text())
    return [code for excuse, code in found if not excuse]
