"""The `urnic` command, the daemon's life, and programs under debugging tools."""

import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest

from bench.processes import free_port, run, run_pair, started
from tests.system.fabric import Fabric


def test_help_and_version(tree: Path) -> None:
    assert re.fullmatch(r"urnic \d+\.\d+\.\d+\n", run([tree / "bin/urnic", "--version"]))
    assert "URNIC_UDP_PORT" in run([tree / "bin/urnic", "run", "--help"])


@pytest.mark.parametrize("words, complaint", [
    ("run", "needs one after --"),
    ("run --udp-port 70000 -- true", "not a port from 1 to 65535"),
    ("run --udp-port 5000 -- true", "needs --interface"),
    ("run --faults los=1% -- true", "did you mean 'loss'"),
    ("run --faults loss=1% --seed x -- true", "'x' is not a whole number"),
    ("run --limit max_sge=31 -- true", "max_sge is 31, but the limit is 30"),
    ("run --limit max_sg=1 -- true", "did you mean 'max_sge'"),
    ("run --limit max_mtu=1500 -- true", "must be 256, 512"),
    ("run --without wings -- true", "no feature 'wings'; choose from srq, xrc"),
    ("run --strict --strict-skip key -- true", "did you mean 'keys'"),
    ("run -- sh -c 'exit 9'", "status 9"),
    ("run --require-traffic -- sh -c 'exit 9'", "status 9"),
    ("run --require-traffic -- sh -c 'kill $$'", "status -15"),
    ("run --require-traffic -- ibv_devinfo", "status 66"),
    ("run -- env URNIC_WIRE=maybe ibv_devinfo", "URNIC_WIRE: 'maybe'"),
])
def test_failures_are_named(plain: Fabric, words: str, complaint: str) -> None:
    with pytest.raises(RuntimeError) as failure:
        run(plain.urnic(*shlex.split(words)))
    assert complaint in str(failure.value).split(": ", 1)[1]


def test_env_keeps_text_as_text_and_the_users_own_preload(plain: Fabric, scratch: Path) -> None:
    plain.name += " $(false) 'x'"
    plain.tree = scratch / "a folder"
    for part in ("bin", "lib"):
        shutil.copytree(Path(__file__).parents[2] / "build/release" / part, plain.tree / part,
                        symlinks=True)
    exports = run(["env", "LD_PRELOAD=libm.so.6", *plain.urnic("env")])
    output = run([*plain.prefix, "sh", "-ec",
                  exports + 'echo "$URNIC_FABRIC|$LD_PRELOAD"; ibv_devinfo'])
    assert f"{plain.name}|libm.so.6:" in output and "PORT_ACTIVE" in output


def test_only_the_devices_files_are_redirected(plain: Fabric) -> None:
    device = "/sys/class/infiniband/urnic0"
    output = plain.run(["sh", "-ec", f"test -c /dev/infiniband/uverbs0; ls {device}/device/net; "
                        f"cat {device}/ports/1/gid_attrs/types/0; test ! -e /dev/infinibandit"])
    assert output == "lo\nRoCE v2\n"


def test_totals_outlive_programs_and_then_nothing_is_left(plain: Fabric) -> None:
    plain.over_tcp("ibv_rc_pingpong -n 10 -s 100 -p {port}")
    files = plain.files()
    stats = plain.stats()
    assert (stats["direct"]["requests"], stats["direct"]["bytes"]) == (20, 2000)
    assert len(plain.daemons()) == 1 and files.is_dir()
    deadline = time.monotonic() + 30
    while plain.daemons() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not plain.daemons() and not files.exists()


def test_survivors_replace_a_killed_daemon(fabric: Fabric) -> None:
    with started(fabric.command("rping -s -V -C 3")) as server:
        server.wait_until(lambda: fabric.stats()["listeners"] == 1)
        [first] = fabric.daemons()
        os.kill(first, signal.SIGKILL)
        server.wait_until(lambda: fabric.daemons() not in ([], [first]))
        server.wait_until(lambda: fabric.stats()["listeners"] == 1)
        fabric.run("rping -c -a 127.0.0.1 -V -C 3")
        server.finish()


def test_fabrics_never_meet(plain: Fabric) -> None:
    other = Fabric(plain.tree, [], plain.prefix)
    with started(plain.command("rping -s")) as server:
        server.wait_until(lambda: plain.stats()["listeners"] == 1)
        with pytest.raises(RuntimeError, match="nobody listens there"):
            other.run("rping -c -a 127.0.0.1 -C 1")


@pytest.mark.parametrize("launcher", [
    "{program}-asan", "{program}-tsan", "valgrind -q --error-exitcode=9 {program}",
    "gdb -batch -return-child-result -ex run --args {program}"])
def test_programs_under_tools(fabric: Fabric, launcher: str) -> None:
    port = free_port()
    command = launcher.format(program=fabric.program("exerciser")) + " rounds=5"
    output = run_pair(fabric.command(f"{command} port={port}"),
                      fabric.command(f"{command} 127.0.0.1:{port}"), port)
    assert fabric.healthy(output).count("checked 80 requests") == 2
    fabric.assert_carried()
