"""Fixtures: programs run unprivileged, each test in a fabric of its own."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.processes import PATHS, RELEASE, ROOT, run, two_namespaces
from tests.system.fabric import AS_NOBODY, CONDA, Fabric, require


@pytest.fixture(scope="session")
def tree() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        skipped = shutil.ignore_patterns("CMakeFiles", "*.a")
        for part in ("bin", "lib", "tests", "bench"):
            shutil.copytree(RELEASE / part, Path(folder, part), symlinks=True, ignore=skipped)
        for preset in ("asan", "tsan"):
            for program in ROOT.glob(f"build/{preset}/tests/exerciser"):
                shutil.copy(program, Path(folder, "tests", f"exerciser-{preset}"))
        yield Path(folder)


@pytest.fixture(scope="session")
def conda(tree: Path) -> Path:
    require(CONDA.exists(), "conda-forge's rdma-core and UCX")
    return Path(shutil.copytree(CONDA, tree / "conda", symlinks=True))


@pytest.fixture
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def unprivileged() -> list[str]:
    return AS_NOBODY if os.geteuid() == 0 else AS_NOBODY[:2]


@pytest.fixture(params=PATHS)
def fabric(request: pytest.FixtureRequest, tree: Path) -> Fabric:
    """On each path in turn."""
    return Fabric(tree, PATHS[request.param], unprivileged())


@pytest.fixture(params=PATHS)
def iwarp(request: pytest.FixtureRequest, tree: Path) -> Fabric:
    """With iWARP, on each path in turn."""
    return Fabric(tree, ["--transport=iwarp", *PATHS[request.param]], unprivileged())


@pytest.fixture
def streams(tree: Path) -> Fabric:
    """With iWARP on the wire."""
    return Fabric(tree, ["--transport=iwarp", "--wire"], unprivileged())


@pytest.fixture
def plain(tree: Path) -> Fabric:
    """With no option."""
    return Fabric(tree, [], unprivileged())


@pytest.fixture
def hosts(tree: Path) -> Iterator[list[Fabric]]:
    """Two network namespaces, 10.77.0.1 and 10.77.0.2, on a link that carries single packets."""
    require(os.geteuid() == 0, "root, for network namespaces")
    with two_namespaces("test", "10.77.0") as ends:
        for inside in ends:
            run([*inside, "ethtool", "-K", "eth0", "tx-udp-segmentation", "off"])
        yield [Fabric(tree, ["--interface", "eth0"], [*inside, *AS_NOBODY]) for inside in ends]
