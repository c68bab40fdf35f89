"""Pretend hosts, and faults between and on them."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.processes import RELEASE, Process, run, started
from tests.system.fabric import FORCE_VERBS, Fabric, attempt, eventually


@contextlib.contextmanager
def running(fabric: Fabric, *options: str) -> Iterator[Process]:
    """Hosts that do nothing of their own."""
    with started(fabric.command("sh -c 'echo ready; exec sleep 600'", *options)) as holder:
        holder.wait_until(lambda: "ready" in holder.output())
        yield holder


def on(fabric: Fabric, host: str, line: str) -> list[str | Path]:
    return fabric.urnic("on", host, "--", *shlex.split(line))


def fault(fabric: Fabric, words: str) -> None:
    run(fabric.urnic("fault", *words.split()))


@contextlib.contextmanager
def rping(fabric: Fabric, address: str, options: str = "") -> Iterator[tuple[Process, Process]]:
    """A server on host2 and its client on host1."""
    listeners = fabric.stats()["listeners"]
    with started(on(fabric, "host2", f"rping -s -V {options}")) as server:
        server.wait_until(lambda: fabric.stats()["listeners"] > listeners)
        with started(on(fabric, "host1", f"rping -c -V -a {address} {options}")) as client:
            yield server, client


def requests_of(fabric: Fabric) -> int:
    return int(fabric.stats()["wire"]["requests"])


def test_an_all_reduce_on_four_hosts_uses_all_eight_adapters(plain: Fabric) -> None:
    output = plain.run_healthy(
        ["sh", "-ec", f"mpirun -n 4 {FORCE_VERBS} {plain.program('collectives')}; "
         f"{plain.tree}/bin/urnic stats --json"],
        "--hosts", "4", "--adapters", "2", "--like", "connectx", "--require-traffic")
    assert output.count("all right") == 4
    stats = json.loads(output[output.index("{"):])
    assert {f"{device['host']}/{device['name']}" for device in stats["devices"]
            if device["wire"]["bytes"] > 100_000} == {
        f"host{host}/mlx5_{index}" for host in range(1, 5) for index in range(2)}


def test_ranks_are_spread_over_the_hosts(plain: Fabric) -> None:
    output = plain.run(["sh", "-c", "echo $URNIC_RANK $(hostname)"], "--hosts", "3", "-n", "4")
    assert sorted(output.splitlines()) == ["0 host1", "1 host2", "2 host3", "3 host1"]
    # Without a shell that it knows, mpirun prints a warning.
    names = plain.run("env SHELL=/bin/sh mpirun -n 5 hostname", "--hosts", "3")
    assert sorted(names.split()) == ["host1", "host1", "host2", "host2", "host3"]


@pytest.mark.parametrize("transport", ["roce", "iwarp"])
def test_the_zero_copy_library_spans_the_hosts(plain: Fabric, scratch: Path,
                                               transport: str) -> None:
    program = shutil.copy(RELEASE / "examples/stencil", scratch)
    plain.run_healthy([program], "--hosts", "3", "--adapters", "2", "-n", "4", "--transport",
                      transport, "--require-traffic")


def test_the_most_hosts_all_reach_each_other(plain: Fabric) -> None:
    ping = ("for host in $(cat $URNIC_HOSTFILE); do : 2>&1 </dev/tcp/$host/9; done | "
            "grep -c 'connect:.*refused'")
    assert plain.run(["bash", "-c", ping], "--hosts", "64", "-n", "64").split() == ["64"] * 64


def test_nothing_outside_is_reached_and_all_is_gone_at_the_end(plain: Fabric) -> None:
    before = os.uname().nodename, run(["ip", "-brief", "link"]), Path("/etc/hosts").read_text()
    with running(plain, "--hosts", "2") as holder:
        assert run(on(plain, "host2", "ip route")).split()[0::9] == ["10.0.0.0/16"]
        run(on(plain, "host2", f"sh -c 'setsid tail -f /dev/null {plain.tree} >/dev/null & '"))
        run(on(plain, "host2", "ibstat"))
        assert len(plain.daemons()) == 2
        holder.popen.terminate()
        assert holder.popen.wait(20) == -15
    assert eventually(lambda: not plain.daemons())
    assert attempt(["pgrep", "-f", f"^tail -f /dev/null {plain.tree}"])[0] == 1
    assert before == (os.uname().nodename, run(["ip", "-brief", "link"]),
                      Path("/etc/hosts").read_text())


def test_a_command_on_a_host_keeps_its_status_folder_and_words(plain: Fabric,
                                                               scratch: Path) -> None:
    with running(plain, "--hosts", "2", "--like", "rxe"):
        assert attempt(on(plain, "host2", "sh -c 'exit 9'"))[0] == 9
        assert attempt(on(plain, "host2", "/no/such/program"))[0] == 127
        assert run(["env", "-C", scratch, "URNIC_LIKE=siw",
                    *on(plain, "host2", "sh -c 'echo \"$0\" $PWD; ibstat -l' '$(a b)'")]
                   ) == f"$(a b) {scratch}\nrxe0\n"


@pytest.mark.parametrize("failure", ["host2/urnic1 port-down", "host1/urnic1 remove",
                                     "host2/urnic1 address=10.1.2.7"])
def test_a_transfer_fails_over_with_every_byte_right(plain: Fabric, failure: str) -> None:
    with started(plain.command([plain.program("failover")], "--hosts", "2", "--adapters", "2",
                               "-n", "2")) as job:
        job.wait_until(lambda: "under way" in job.output())
        fault(plain, failure)
        output = job.finish()
    assert "went on over device 0" in output and "every byte is right" in output


@pytest.mark.parametrize("transport", ["roce", "iwarp"])
def test_rping_gets_device_removal(plain: Fabric, transport: str) -> None:
    with running(plain, "--hosts", "2", "--adapters", "2", "--transport", transport), \
            rping(plain, "10.1.2.1") as (_, client):
        client.wait_until(lambda: requests_of(plain) > 10)
        fault(plain, "host1/urnic1 remove")
        assert eventually(lambda: "device removal" in client.output().lower())
        assert run(on(plain, "host1", "ls /sys/class/infiniband")) == "urnic0\n"


def test_a_partition_is_named_and_heals(plain: Fabric) -> None:
    program = "ib_write_bw -F -u 12 -D 60"
    with running(plain, "--hosts", "3"), started(on(plain, "host2", program)) as server:
        server.wait_until(lambda: "18515" in run(on(plain, "host2", "ss -ltn")))
        with started(on(plain, "host1", f"{program} host2")) as client:
            client.wait_until(lambda: requests_of(plain) > 10)
            fault(plain, "host1 partition=host2")
            assert client.popen.wait(60) != 0
            assert "retry counter exceeded" in client.output()
            assert "a partition lies between host1 and host2" in client.output()
        assert "partition=host2" in run(plain.urnic("stats"))
        knock = "timeout 0.3 bash -c ': </dev/tcp/{}/9'"
        assert attempt(on(plain, "host2", knock.format("host1")))[0] == 124
        assert "refused" in attempt(on(plain, "host2", knock.format("host3")))[1]

        fault(plain, "host2 heal")
        with rping(plain, "host2", "-C 3") as ends:
            for end in ends:
                plain.healthy(end.finish())


def test_the_port_follows_the_real_link(hosts: list[Fabric]) -> None:
    here, there = hosts
    with started(here.command("stdbuf -oL ibv_asyncwatch")) as watcher:
        watcher.wait_until(lambda: here.stats()["processes"] == 1)
        for end in (there, here):
            for change, event, state in (("down", "ERR", "DOWN"), ("up", "ACTIVE", "ACTIVE")):
                seen = watcher.output().count(f"IBV_EVENT_PORT_{event}")
                run([*end.prefix[:4], "ip", "link", "set", "eth0", change])
                watcher.wait_until(lambda: watcher.output().count(f"IBV_EVENT_PORT_{event}") > seen)
                assert state in here.run("cat /sys/class/infiniband/urnic0/ports/1/state")


def test_the_agent_and_the_doctor_work_on_a_host(plain: Fabric) -> None:
    output = plain.run(["sh", "-ec", 'env -i "$URNIC_LAUNCH_AGENT" host2 "hostname; ibstat" -l; '
                        f"{plain.tree}/bin/urnic doctor"], "--hosts", "2", "--like", "e810")
    assert output.startswith("host2\nirdma0\n")


def test_a_new_daemon_does_not_fail_a_restored_device(plain: Fabric) -> None:
    with running(plain):
        fault(plain, "urnic0 fatal restore")
        with started(plain.command("stdbuf -oL ibv_asyncwatch")) as watcher:
            watcher.wait_until(lambda: plain.stats()["processes"] == 1)
            os.kill(plain.daemons()[0], signal.SIGKILL)
            watcher.wait_until(lambda: attempt(plain.urnic("fault", "urnic0", "port-down"))[0] == 0)
            watcher.wait_until(lambda: "IBV_EVENT_" in watcher.output())
            assert "FATAL" not in watcher.output()


def test_a_fault_ends_with_the_fabrics_programs(plain: Fabric) -> None:
    plain.run([plain.tree / "bin/urnic", "fault", "urnic0", "remove"])
    assert eventually(lambda: plain.stats()["devices"][0]["state"] == "up")
    assert "PORT_ACTIVE" in plain.run("ibv_devinfo")


def test_a_trace_tells_hosts_and_devices_apart(plain: Fabric, scratch: Path) -> None:
    trace = scratch / "run.trace"
    with running(plain, "--hosts", "2", "--adapters", "2", "--trace", str(trace)):
        for device in range(2):
            with rping(plain, f"10.{device}.2.1", "-C 1") as ends:
                for end in ends:
                    end.finish()
    text = run([plain.tree / "bin/urnic", "view", "--text", trace])
    assert set(re.findall(r"rping\[\d+\]@(\w+/\w+)", text)) == {
        f"host{host}/urnic{device}" for host in (1, 2) for device in (0, 1)}
    assert "unfinished" not in text and "clock" not in text


@pytest.mark.parametrize("words, complaint", [
    ("fault hots2/mlx5_1 port-down", "did you mean 'host2'?"),
    ("fault host2/mlx5-1 port-down", "did you mean 'mlx5_1'?"),
    ("fault host2/mlx5_1 portdown", "did you mean 'port-down'?"),
    ("fault host1 partition=hst2", "did you mean 'host2'?"),
    ("fault host1 partition=host1", "two different hosts"),
    ("fault host1/mlx5_0 partition=host2", "between pretend hosts"),
    ("fault host1 port-down loss=5", "needs its % sign"),
    ("fault host1 port-down reset=1%", "for the streams of --transport iwarp"),
    ("fault host1 address=10.0.1.2", "needs one device"),
    ("fault host1/mlx5_0 address=10.0.2.2", "10.0.1.1 to 10.0.1.254"),
    ("fault host1/mlx5_0 qp-error=0x10002", "has no QP 0x10002"),
    ("fault mlx5_0 port-down", "choose from host1, host2"),
    ("on hsot1 -- true", "did you mean 'host1'?"),
    ("run --hosts 65 -- true", "not from 1 to 64"),
    ("run --adapters 17 -- true", "not from 1 to 16"),
    ("run --like conectx -- true", "did you mean 'connectx'?"),
    ("run --like siw --transport roce -- true", "only --transport iwarp"),
    ("run --adapters 2 --interface lo -- true", "once for each"),
    ("run --device-name a/b -- true", "not a device's name"),
    ("run --hosts 2 --interface lo -- true", "leave out --interface"),
    ("env --hosts 2", "need `urnic run`"),
])
def test_a_mistake_is_named_and_changes_nothing(plain: Fabric, words: str, complaint: str) -> None:
    with running(plain, "--hosts", "2", "--adapters", "2", "--like", "connectx"):
        status, output = attempt(plain.urnic(*words.split()))
        assert status in (2, 125) and complaint in output
        assert {device["state"] for device in plain.stats()["devices"]} == {"up"}


def test_forbidden_user_namespaces_are_explained(plain: Fabric) -> None:
    forbid = ["unshare", "--user", "--map-root-user", "sh", "-ec",
              'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"', "-"]
    plain.prefix = [*plain.prefix, *forbid]
    status, output = plain.attempt("true", "--hosts", "2")
    assert status == 125 and "user.max_user_namespaces" in output and "apparmor" in output
