"""Other people's programs with --map-memory. With URNIC_MAP_MEMORY=1 set, all other tests have it
on too."""

import os
import stat
from pathlib import Path

import pytest

from bench.processes import free_port, started
from tests.system.conftest import unprivileged
from tests.system.fabric import FORCE_VERBS, Fabric, attempt, require


@pytest.fixture
def mapped(tree: Path) -> Fabric:
    return Fabric(tree, ["--map-memory"], unprivileged())


def mapped_requests(fabric: Fabric) -> int:
    return int(fabric.stats()["direct"]["mapped_requests"])


@pytest.mark.parametrize("tool", ["write_lat", "read_lat", "atomic_lat", "write_bw -s 8",
                                  "read_bw -s 1048576"])
def test_perftest(mapped: Fabric, tool: str) -> None:
    mapped.over_tcp(f"ib_{tool} -F -p {{port}} -n 200")
    assert mapped_requests(mapped) >= 180


def test_iwarp(mapped: Fabric) -> None:
    mapped.options.append("--transport=iwarp")
    command = "ib_read_bw -F -R -n 200"
    mapped.over_cm(command, f"{command} 127.0.0.1")
    assert mapped_requests(mapped) >= 180


def test_every_byte_arrives(mapped: Fabric) -> None:
    command = f"{mapped.program('exerciser')} bytes=300000 atomic-write=1"
    mapped.over_tcp(f"{command} port={{port}}", f"{command} 127.0.0.1:{{port}}")
    assert mapped_requests(mapped) > 0


def test_mpi_with_its_registration_cache(mapped: Fabric, scratch: Path) -> None:
    output = mapped.run_healthy(f"mpirun --oversubscribe -n 2 {FORCE_VERBS} "
                                f"NPopenmpi -i -n 5 -u 1048576 -o {scratch}/out")
    assert "Integrity check passed" in output and "failed" not in output
    assert mapped_requests(mapped) > 0


def test_only_their_user_can_open_the_pages(mapped: Fabric) -> None:
    require(os.geteuid() == 0, "root, to be two users")
    port = free_port()
    command = f"ib_write_bw -F -D 60 -p {port}"
    with started(mapped.command(command)) as server:
        server.wait_until(lambda: server.listens_on(port))
        with started(mapped.command(f"{command} 127.0.0.1")) as client:
            client.wait_until(lambda: mapped_requests(mapped) > 0)
            [pages] = [link for link in Path(f"/proc/{server.popen.pid}/fd").iterdir()
                       if "urnic-pages" in os.readlink(link)]
            assert stat.S_IMODE(pages.stat().st_mode) == 0o600
            read = ["head", "-c", "0", str(pages)]
            assert attempt([*mapped.prefix, *read])[0] == 0
            status, output = attempt(["setpriv", "--reuid=daemon", "--regid=nogroup",
                                      "--clear-groups", "env", "LC_ALL=C", *read])
            assert status != 0 and "Permission denied" in output
