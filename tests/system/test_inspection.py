"""`urnic stats`, the counter files, and `urnic doctor`."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from bench.processes import run, started
from tests.system.fabric import Fabric, attempt

COUNTERS = "/sys/class/infiniband/urnic0/ports/1"


def test_stats_show_each_qp_even_of_a_stopped_process(fabric: Fabric) -> None:
    with started(fabric.command([fabric.program("mistakes"), "no-receive-for-ever"])) as program:
        program.wait_until(lambda: any(qp["rnrs"] for member in fabric.stats()["members"]
                                       for qp in member["qps"]))
        os.kill(program.popen.pid, signal.SIGSTOP)
        stats = fabric.stats()
        table = run(fabric.urnic("stats"))
        numbers = {name: int(value, 0) for name, value in
                   (word.split("=") for word in program.output().splitlines()[0].split())}
    members = {member["pid"]: member for member in stats["members"]}
    [sender] = members[program.popen.pid]["qps"]
    # The program asks for a depth of 128, which is rounded up.
    assert sender | {"rnrs": 0, "retransmits": 0} == {
        "qp": numbers["qp"], "type": "RC", "state": "RTS", "peer_qp": numbers["peer_qp"],
        "peer_address": "127.0.0.1", "path": "wire" if fabric.options else "direct",
        "sends_queued": 1, "send_depth": 204, "receives_queued": 0, "receive_depth": 0,
        "requests": 0, "bytes": 0, "retransmits": 0, "timeouts": 0, "naks": 0, "rnrs": 0,
        "cnps_sent": 0, "cnps_received": 0}
    [region] = members[numbers["pid"]]["regions"]
    assert (region["rkey"], region["address"], region["length"]) == (
        numbers["rkey"], numbers["target"], 1 << 20)
    assert f"process {program.popen.pid} (mistakes)" in table
    assert f"{numbers['peer_qp']:#x} at 127.0.0.1" in table and "REMOTE_READ" in table


def test_a_qps_counts_add_up_to_the_fabrics(plain: Fabric) -> None:
    plain.options = ["--faults=loss=5%,ecn=20%", "--quiet"]
    program = plain.program("cm_traffic")
    with started(plain.command([program, "server", "7000", "1000000"])) as server:
        server.wait_until(lambda: "listening" in server.output())
        with started(plain.command([program, "client", "7000", "1000000"])) as client:
            client.wait_until(lambda: plain.stats()["wire"]["requests"] > 20)
            for process in (server, client):
                os.kill(process.popen.pid, signal.SIGSTOP)
                os.waitpid(process.popen.pid, os.WUNTRACED)
            stats = plain.stats()
    for own, total in (("bytes", "bytes"), ("retransmits", "packets_resent"),
                       ("naks", "naks_received"), ("cnps_sent", "cnps_sent"),
                       ("cnps_received", "cnps_received")):
        counted = sum(qp[own] for member in stats["members"] for qp in member["qps"])
        # A process may have been stopped between its two counts.
        assert counted > 0 and stats["wire"][total] - counted in (0, 1, 2, 200_000, 400_000)


def test_watch_prints_again(plain: Fabric) -> None:
    with started(plain.urnic("stats", "--watch", "--json")) as watcher:
        watcher.wait_until(lambda: watcher.output().count("\n") >= 1)
        with started(plain.command("ibv_asyncwatch")):
            watcher.wait_until(lambda: "ibv_asyncwatch" in watcher.output())
        assert json.loads(watcher.output().splitlines()[0])["members"] == []


def test_counter_files(fabric: Fabric) -> None:
    fabric.over_tcp("ibv_rc_pingpong -n 10 -s 1000 -p {port}")
    words, packets, repeats = map(int, fabric.run(
        f"cat {COUNTERS}/counters/port_xmit_data {COUNTERS}/counters/port_rcv_packets "
        f"{COUNTERS}/hw_counters/np_cnp_sent").split())
    assert 20_000 <= 4 * words < 40_000 and 20 <= packets < 80 and repeats == 0


def test_doctor_on_a_healthy_machine(plain: Fabric) -> None:
    output = run(plain.urnic("doctor", "rping"))
    for subject in ("cross-memory attach", "UDP batching", "direct transfer", "wire transfer"):
        assert f"ok       {subject}" in output
    assert "socket holds" in output and "all its libraries and symbols are there" in output


def test_doctor_finds_attach_forbidden_and_the_transfer_still_works(plain: Fabric) -> None:
    output = run([*plain.prefix, plain.program("sandbox"), plain.tree / "bin/urnic", "doctor"])
    assert "note     cross-memory attach" in output and "fix: set kernel.yama" in output
    assert "ok       direct transfer" in output


def test_doctor_finds_a_taken_port_and_a_wrong_interface(hosts: list[Fabric]) -> None:
    second = Fabric(hosts[0].tree, [], hosts[0].prefix)
    with started(hosts[0].command("ibv_asyncwatch")) as holder:
        holder.wait_until(lambda: hosts[0].stats()["processes"] == 1)
        assert "port 4791 is taken" in run(second.urnic("doctor"))
        assert "this fabric has UDP port 4791" in run(hosts[0].urnic("doctor", "--interface=eth0"))
        for name, words in (("eth0", "--udp-port"), ("eth9", "`ip link` lists them")):
            status, output = attempt(second.urnic("doctor", f"--interface={name}"))
            assert status == 1 and words in output


@pytest.mark.parametrize("kind, words", [
    ("missing", "is not found"), ("static", "linked statically"), ("text", "is no program"),
    ("script", "linked statically"), ("symbol", "undefined symbol: ibv_get_device_lisp"),
    ("foreign", "another architecture")])
def test_doctor_finds_what_is_wrong_with_a_program(plain: Fabric, scratch: Path, kind: str,
                                                   words: str) -> None:
    client = Path(shutil.which("ibv_devices") or "").read_bytes()
    contents = {"static": Path("/sbin/ldconfig").read_bytes(), "text": b"hello",
                "script": b"#!/sbin/ldconfig -V\n", "foreign": client[:18] + b"\x08" + client[19:],
                "symbol": client.replace(b"ibv_get_device_list", b"ibv_get_device_lisp")}
    program = scratch / "my program"
    if kind in contents:
        program.write_bytes(contents[kind])
        program.chmod(0o755)
    status, output = attempt(plain.urnic("doctor", program))
    assert status == 1 and words in output and "fix: " in output.split("PROBLEM")[1]
