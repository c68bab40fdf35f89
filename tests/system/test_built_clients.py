"""The clients that `tools/build-clients` builds from source."""

import shutil
from pathlib import Path

import pytest

from bench.processes import ROOT, started
from tests.system.fabric import Fabric, require

CLIENTS = ROOT / "build/clients"


@pytest.fixture(scope="module")
def clients(tree: Path) -> Path:
    require((CLIENTS / "libnccl-net.so").exists(), "the clients from tools/build-clients")
    folder = tree / "clients"
    folder.mkdir()
    for file in (CLIENTS / "valkey-server", CLIENTS / "rdma-test", CLIENTS / "libnccl-net.so",
                 ROOT / "tests/system/nccl_rank.py"):
        shutil.copy(file, folder)
    return folder


def test_valkey(fabric: Fabric, clients: Path, scratch: Path) -> None:
    server = (f"{clients}/valkey-server --dir {scratch} --port 0 "
              "--rdma-bind 127.0.0.1 --rdma-port 6379")
    with started(fabric.command(server)) as serving:
        serving.wait_until(lambda: fabric.stats()["listeners"] == 1)
        output = fabric.run_healthy(f"{clients}/rdma-test --thread 4 -h 127.0.0.1")
    assert "Valkey Over RDMA test [OK]" in output
    fabric.assert_carried(at_least=100_000)


@pytest.mark.parametrize("options", [[], ["--hosts", "2"]], ids=["one_host", "two_hosts"])
def test_nccls_transport(plain: Fabric, clients: Path, scratch: Path, options: list[str]) -> None:
    output = plain.run_healthy(
        f"env NCCL_IB_HCA=mlx5 NCCL_IB_GID_INDEX=3 /usr/bin/python3 {clients}/nccl_rank.py "
        f"{clients}/libnccl-net.so {scratch}",
        "-n", "2", "--adapters", "2", "--like", "connectx", "--require-traffic", *options)
    assert output.count("all right on 2 devices") == 2
