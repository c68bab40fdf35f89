"""A new user's mistakes and odd machines. Each case works, or urnic names a cause and a fix."""

import contextlib
import os
import re
import shlex
import shutil
import socket
from pathlib import Path

import pytest

from bench.processes import run, started
from tests.system.fabric import Fabric, attempt, require
from tests.system.installing import unpacked

HOLD_PORT = ("import signal, socket; held = socket.socket(type=socket.SOCK_DGRAM); "
             "held.bind(('10.77.0.1', 4791)); print('held', flush=True); signal.pause()")


def assert_works(fabric: Fabric, *options: str | Path) -> None:
    assert "BW average" in fabric.over_tcp("ib_write_bw -F -n 20 -p {port}", "", *options)
    assert fabric.stats()["direct"]["bytes"] + fabric.stats()["wire"]["bytes"] >= 20 << 16


@pytest.mark.parametrize("words, status, wrong, fix", [
    ("", 2, "name a command", "see `urnic --help`"),
    ("rnu -- true", 2, "no command 'rnu'", "did you mean 'run'"),
    ("ib_write_bw -F", 2, "no command 'ib_write_bw'", "choose from run, on"),
    ("--wire run -- true", 2, "--wire", "must come after `run`"),
    ("run --wired -- true", 2, "no option '--wired'", "did you mean '--wire'"),
    ("run --interfce=lo true", 2, "no option '--interfce'", "did you mean '--interface'"),
    ("run -wire -- true", 2, "no option '-wire'", "did you mean '--wire'"),
    ("view --txt file", 2, "no option '--txt'", "did you mean '--text'"),
    ("stats all", 2, "'all' is one word too many", "see `urnic stats --help`"),
    ("run --pcap", 2, "--pcap", "see `urnic run --help`"),
    ("run -- ib_wirte_bw", 127, "cannot run ib_wirte_bw", "install it or give its path"),
    ("run -- mine", 127, "cannot run mine", "write ./mine"),
    ("run -- ./unbuilt", 127, "cannot run ./unbuilt", "correct the path"),
    ("run -n 2 -- ./mine", 127, "cannot run ./mine", "install the interpreter"),
    ("run -- ./locked/file", 126, "Permission denied", "chmod +x"),
    ("run --interface eth77 -- true", 125, "no network interface 'eth77'", "`ip link` lists"),
    ("run --pcap locked/new -- true", 125, "locked/new: Permission denied", "in a folder that you"),
    ("run --trace locked/file -- true", 125, "locked/file: Permission denied", "you may write"),
    ("env --trace absent/new", 125, "absent/new: No such file", "create its folder"),
    ("tour -o locked", 125, "locked: Is a directory", "name a file in it"),
    ("view mine -o locked/new", 125, "locked/new: Permission denied", "in a folder that you"),
])
def test_a_mistake_is_reported_with_its_fix(
        plain: Fabric, scratch: Path, words: str, status: int, wrong: str, fix: str) -> None:
    (scratch / "mine").write_text("#!/no/such/shell\n")
    (scratch / "mine").chmod(0o755)
    (scratch / "locked").mkdir()
    (scratch / "locked/file").touch(0o444)
    (scratch / "locked").chmod(0o555)
    ended, output = attempt([*plain.prefix, "env", "-C", scratch, f"URNIC_FABRIC={plain.name}",
                             "PATH=/usr/bin:/bin", plain.tree / "bin/urnic", *shlex.split(words)])
    assert ended == status and wrong in output and fix in output, output


def test_a_lone_copy_of_the_command(plain: Fabric, scratch: Path) -> None:
    status, output = attempt([shutil.copy(plain.tree / "bin/urnic", scratch), "run", "true"])
    assert status == 125 and "is missing" in output and "move bin/ and lib/ together" in output


def test_port_4791_is_taken(hosts: list[Fabric]) -> None:
    host = hosts[0]
    with started([*host.prefix, "/usr/bin/python3", "-c", HOLD_PORT]) as holder:
        holder.wait_until(lambda: "held" in holder.output())
        status, output = host.attempt("true")
        assert status == 125 and "4791 of 10.77.0.1 is held" in output and "--udp-port" in output
        assert_works(Fabric(host.tree, ["--wire"], host.prefix))


def test_no_variables_and_a_read_only_home(fabric: Fabric, scratch: Path) -> None:
    scratch.chmod(0o555)
    bare = [*fabric.prefix, "env", "-i", "-C", str(scratch)]
    assert_works(Fabric(fabric.tree, fabric.options, bare))
    assert_works(Fabric(fabric.tree, fabric.options,
                        [*bare, f"HOME={scratch}", "XDG_RUNTIME_DIR=/absent", "TMPDIR=/absent"]))


def test_a_container_with_only_loopback_and_no_writable_disk(fabric: Fabric) -> None:
    require(os.geteuid() == 0, "root, for namespaces")
    seal = ("mount -o remount,bind,ro /; mount --bind -o ro /tmp /tmp; "
            "mount -t tmpfs shm /dev/shm; echo sealed; exec sleep 300")
    with started(["unshare", "--net", "--mount", "sh", "-ec", seal]) as container:
        container.wait_until(lambda: "sealed" in container.output())
        enter = ["nsenter", "--net", "--mount", f"--target={container.popen.pid}"]
        fabric.prefix = [*enter, *fabric.prefix]
        status, output = fabric.attempt("true")
        assert status == 125 and "lo is down; `ip link set lo up`" in output
        run([*enter, "ip", "link", "set", "lo", "up"])
        assert_works(fabric)
        fabric.over_cm("rping -s -V -C 3", "rping -c -a 127.0.0.1 -V -C 3")


def test_paths_with_spaces(plain: Fabric, scratch: Path) -> None:
    plain.tree = unpacked(plain.tree)
    assert_works(plain, "--pcap", scratch / "my packets")
    assert "WRITE" in run([plain.tree / "bin/urnic", "view", "--text", scratch / "my packets"])
    assert "urnic0" in plain.run([shutil.copy("/usr/bin/ibv_devices", scratch / "my program")])
    assert "PROBLEM" not in run(plain.urnic("doctor", scratch / "my program"))


def test_the_inner_of_two_installations_serves(plain: Fabric) -> None:
    trees = [plain.tree, unpacked(plain.tree)]
    for outer, inner in (trees, reversed(trees)):
        plain.tree = outer
        maps = plain.run([inner / "bin/urnic", "run", "--", "cat", "/proc/self/maps"])
        assert set(re.findall(r"(/.*)/lib/urnic/", maps)) == {str(inner)}


def test_another_release_is_in_the_fabric(plain: Fabric) -> None:
    # The directory's name starts with the daemon's.
    version, user, digest = plain.files().name.split("-")[1:4]
    with contextlib.ExitStack() as stack:
        for name in ("", "/1"):
            held = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            held.bind(f"\0urnic-{int(version) + 1}-{user}-{digest}{name}")
        output = plain.run("true")
        assert "another release of urnic" in output and "fix: use one release" in output
        assert_works(plain, "--quiet")
        assert_works(Fabric(plain.tree, [], plain.prefix))
