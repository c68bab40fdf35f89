"""The short path gives the same results as the general one."""

import os
from pathlib import Path

import pytest

from tests.system.conftest import unprivileged
from tests.system.fabric import Fabric

SEQUENCES = 100_000 if os.environ.get("URNIC_TEST_SOAK") else 20_000


@pytest.mark.parametrize("path", [[], ["--map-memory"], ["--wire"]],
                         ids=["direct", "mapped", "wire"])
def test_seeded_sequences_end_alike(tree: Path, path: list[str]) -> None:
    def outcomes(*options: str) -> list[list[str]]:
        fabric = Fabric(tree, ["--quiet", *path, *options], unprivileged())
        services = "reliable" if "--wire" in path else ""
        output = fabric.run(f"{fabric.program('sequences')} {SEQUENCES} {services}")
        return [line.split() for line in output.splitlines()]

    short, general = outcomes(), outcomes("--no-short-path")
    assert len(short) == len(general) == SEQUENCES
    assert [seed for (seed, *ours), (_, *theirs) in zip(short, general) if ours != theirs] == []
    assert sum(int(successes) for _, successes, _, _ in short) > 5 * SEQUENCES
    assert sum(failures != "0" for _, _, failures, _ in short) > SEQUENCES / 5
