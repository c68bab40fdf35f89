"""Parties that die or stop at any moment, resources that run out, and other users."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from bench.processes import PATHS, Process, started
from tests.system.fabric import Fabric, require, eventually

KILLS = int(os.environ.get("URNIC_TEST_KILLS", "60"))
FINISHED, FAILURE_REPORTED = 0, 3


def status_of(process: Process) -> int:
    try:
        return process.popen.wait(30)
    except subprocess.TimeoutExpired:
        pytest.fail(f"{process.command} hangs\n{process.output()}")


def kill_or_stop(fabric: Fabric, rng: random.Random, kills: bool) -> str:
    """Returns the victim, and whether it was hit before, in or after the transfer."""
    program = fabric.program("cm_traffic")
    victim = rng.choice(["server", "client", "daemon"])
    rounds = "100000000" if kills and victim != "daemon" else "30"
    with started(fabric.command([program, "server", "7000", rounds])) as server:
        server.wait_until(lambda: "listening" in server.output())
        daemons = fabric.daemons()
        with started(fabric.command([program, "client", "7000", rounds])) as client:
            client.wait_until(lambda: "connecting" in client.output())
            time.sleep(rng.choice([0.001, 0.004, 0.02]) * rng.random())
            pid = {"server": server.popen.pid, "client": client.popen.pid,
                   "daemon": daemons[0]}[victim]
            moment = "transfer" if "connected" in client.output() else "connect"
            os.kill(pid, signal.SIGKILL if kills else signal.SIGSTOP)
            if not kills:
                time.sleep(0.05)
                os.kill(pid, signal.SIGCONT)

            # A new daemon may refuse a request for a listener that has not registered with it yet.
            allowed = {FAILURE_REPORTED, FINISHED} if victim == "daemon" else {FAILURE_REPORTED}
            if victim != "client" or not kills:
                assert status_of(client) in (allowed if kills else {FINISHED}), client.output()
            # A server that got no connect request is right to go on waiting.
            if (victim != "server" or not kills) and "requested" in server.output():
                assert status_of(server) in (allowed if kills else {FINISHED}), server.output()
    return f"{victim} in {moment}"


def test_random_kills_and_stops(plain: Fabric) -> None:
    rng = random.Random(1)
    files = plain.files()
    hits = []
    for trial in range(KILLS * 4 // 3 + 1):
        plain.options = rng.choice(list(PATHS.values()))
        hits.append(kill_or_stop(plain, rng, kills=trial % 4 != 3))
    print({hit: hits.count(hit) for hit in sorted(set(hits))})

    plain.over_cm("rping -s -V -C 3", "rping -c -a 127.0.0.1 -V -C 3")
    assert eventually(lambda: not plain.daemons())
    assert not files.exists()
    assert files.name.rsplit("-", 2)[0] not in Path("/proc/net/unix").read_text()


def test_a_stopped_daemon_gives_an_error_and_stops_no_traffic(plain: Fabric) -> None:
    program = plain.program("cm_traffic")
    with started(plain.command([program, "server", "7000", "3000"])) as server:
        server.wait_until(lambda: "listening" in server.output())
        with started(plain.command([program, "client", "7000", "3000"])) as client:
            client.wait_until(lambda: "connected" in client.output())
            [daemon] = plain.daemons()
            os.kill(daemon, signal.SIGSTOP)
            try:
                with pytest.raises(RuntimeError, match="has not answered for 10 s"):
                    plain.run("true")
                assert (status_of(client), status_of(server)) == (FINISHED, FINISHED)
            finally:
                os.kill(daemon, signal.SIGCONT)


def stop_and_kill_its_daemon(fabric: Fabric, process: Process) -> None:
    os.kill(process.popen.pid, signal.SIGSTOP)
    os.waitpid(process.popen.pid, os.WUNTRACED)
    [daemon] = fabric.daemons()
    os.kill(daemon, signal.SIGKILL)
    assert eventually(lambda: not fabric.daemons())


def test_a_survivor_keeps_its_port_though_it_cannot_tell_the_new_daemon(plain: Fabric) -> None:
    with started(plain.command("rping -s -C 1")) as server:
        server.wait_until(lambda: plain.stats()["listeners"] == 1)
        stop_and_kill_its_daemon(plain, server)
        assert "port 7174 is already bound" in plain.attempt("rping -s -C 1")[1]
        os.kill(server.popen.pid, signal.SIGCONT)
        plain.run("rping -c -a 127.0.0.1 -C 1")
        server.finish()


def test_a_stopped_survivor_that_holds_the_udp_port_is_named(hosts: list[Fabric]) -> None:
    with started(hosts[0].command("ibv_asyncwatch")) as holder:
        holder.wait_until(lambda: hosts[0].stats()["processes"] == 1)
        stop_and_kill_its_daemon(hosts[0], holder)
        assert f"process {holder.popen.pid} is stopped" in hosts[0].attempt("ibv_devinfo")[1]
        os.kill(holder.popen.pid, signal.SIGCONT)
        assert eventually(lambda: hosts[0].attempt("ibv_devinfo")[0] == 0)


@pytest.mark.parametrize("limit", ["64:", "64:64"], ids=["soft", "hard"])
def test_a_daemon_raises_the_limit_that_it_inherits_or_names_it(plain: Fabric, limit: str) -> None:
    with started(["prlimit", f"--nofile={limit}", *plain.command("ibv_asyncwatch")]) as first:
        first.wait_until(lambda: bool(plain.daemons()) and plain.stats()["processes"] == 1)
        with started(plain.command("sh -c 'for n in $(seq 20); do ibv_asyncwatch & done; wait'")
                     ) as others:
            others.wait_until(lambda: plain.stats()["processes"] == 21 if limit == "64:" else
                              "it has `ulimit -n 64` from the program" in others.output())
            assert "malformed" not in others.output()


@pytest.mark.parametrize("lack", ["descriptors", "memory", "shared-memory"])
def test_running_out(fabric: Fabric, lack: str) -> None:
    assert "cannot open urnic0" in fabric.run([fabric.program("exhaust"), lack])


OTHER_USER = """
import os, socket, sys
daemon, member = sys.argv[1:3]
for name in sys.argv[3:]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect("\\0" + name)
        line.settimeout(30)
        assert line.recv(1) == b"", name
for pid in (daemon, member):
    for path in (f"/proc/{pid}/fd/3", f"/proc/{pid}/mem"):
        assert not os.access(path, os.R_OK), path
print("kept out")
"""


def test_another_user_is_kept_out(plain: Fabric) -> None:
    require(os.geteuid() == 0, "root, to be two users")
    files = plain.files()
    name = "-".join(files.name.split("-")[:4])
    with started(plain.command("ibv_asyncwatch")) as member:
        member.wait_until(lambda: plain.stats()["processes"] == 1)
        output = subprocess.check_output(
            ["/usr/bin/python3", "-c", OTHER_USER, str(plain.daemons()[0]), str(member.popen.pid),
             name, f"{name}/0/1"], user="daemon", group="daemon", extra_groups=[], cwd="/")
        assert output == b"kept out\n" and plain.stats()["processes"] == 1
        assert files.stat().st_mode & 0o077 == 0


def test_packets_do_not_reach_a_qp_on_the_direct_path(fabric: Fabric) -> None:
    """The same forged packet does land on the wire path, which shows that it is a good one."""
    output = fabric.run([fabric.program("forger")])
    assert output == ("landed\n" if fabric.options else "dropped\n")
    assert fabric.stats()["drops"]["wrong_source"] >= 1
    assert fabric.stats()["drops"]["malformed"] == 1
