"""`--faults`: real programs on a bad network, and each targeted fault as a program sees it."""

import contextlib
import re
from pathlib import Path

import pytest

from bench.processes import free_port, run, started
from tests.system.fabric import FORCE_VERBS, Fabric

BAD_NETWORK = ["--faults=loss=5%,reorder=2%,duplicate=2%", "--seed=7", "--quiet"]


def exercise(fabric: Fabric, options: str = "") -> None:
    command = f"{fabric.program('exerciser')} timeout=17 {options}"
    fabric.over_tcp(f"{command} port={{port}}", f"{command} 127.0.0.1:{{port}}")


def test_every_byte_survives_every_fault(plain: Fabric) -> None:
    plain.options = ["--faults=loss=5%,reorder=2%,duplicate=2%,corrupt=1%,ecn=5%,delay=100us",
                     "--seed=7", "--quiet"]
    exercise(plain, "atomic-write=1 rounds=20")
    stats = plain.stats()
    assert all(stats["faults"].values()), stats
    assert 0 < stats["drops"]["bad_icrc"] + stats["drops"]["malformed"] <= (
        stats["faults"]["corrupted"])
    assert 0 < stats["wire"]["cnps_received"] <= stats["wire"]["cnps_sent"] * 2


def test_rping_on_a_bad_network(plain: Fabric) -> None:
    plain.options = BAD_NETWORK
    with started(plain.command("rping -s -V -S 20000")) as server:
        server.wait_until(lambda: bool(plain.stats()["listeners"]))
        plain.run("rping -c -a 127.0.0.1 -V -C 100 -S 20000")
    assert plain.stats()["faults"]["lost"] > 20


def test_mpi_on_a_bad_network(plain: Fabric) -> None:
    plain.options = BAD_NETWORK
    output = plain.run(f"mpirun --oversubscribe -n 4 {FORCE_VERBS} {plain.program('collectives')}")
    assert output.count("all right") == 4
    plain.assert_carried(at_least=1 << 20)
    assert plain.stats()["faults"]["lost"] > 20


def test_sixteen_senders_and_linuxs_default_buffers(plain: Fabric) -> None:
    plain.options = ["--faults=buffer=208KiB"]
    exerciser = [plain.program("exerciser"), "rounds=3", "bytes=1000000", "timeout=17"]
    with contextlib.ExitStack() as stack:
        senders = {}
        for _ in range(16):
            port = free_port()
            sender = stack.enter_context(started(plain.command([*exerciser, f"port={port}"])))
            sender.wait_until(lambda: sender.listens_on(port))
            senders[f"127.0.0.1:{port}"] = sender
        plain.run([*exerciser, *senders])
        for sender in senders.values():
            sender.finish()
    assert plain.stats()["wire"]["packets_resent"] > 0


def test_tshark_reads_marks_and_cnps(plain: Fabric, scratch: Path) -> None:
    plain.run([plain.program("faulted"), "requests"], "--faults=ecn=100%", "--quiet",
              f"--pcap={scratch}/marked.pcap")
    plain.run([plain.program("faulted"), "requests"], f"--pcap={scratch}/clean.pcap")

    def seen(name: str) -> set[tuple[str, ...]]:
        output = run(["tshark", "-r", scratch / name, "-T", "fields", "-e", "ip.dsfield.ecn",
                      "-e", "infiniband.bth.opcode"])
        return set(re.findall(r"^(\d)\t(\d+)$", output, re.MULTILINE))

    assert {("3", "6"), ("3", "129")} <= seen("marked.pcap")
    assert {ecn for ecn, _ in seen("clean.pcap")} == {"2"}


def test_the_printed_seed_repeats_a_run(plain: Fabric) -> None:
    def lost_with(*options: str) -> tuple[str, int]:
        fabric = Fabric(plain.tree, ["--faults=loss=30%", *options], plain.prefix)
        output = fabric.run([fabric.program("faulted"), "datagrams"])
        return output, fabric.stats()["faults"]["lost"]

    first = lost_with()
    [seed] = re.findall(r"urnic: .*--seed (\d+)", first[0])
    assert lost_with(f"--seed={seed}") == first and first[1] > 0


@pytest.mark.parametrize("plan, what, seen", [
    ("fail-call=ibv_reg_mr@3,fail-call=ibv_reg_mr@5:EFAULT", "registrations",
     "ok ENOMEM ok EFAULT ok "),
    ("fail-request=REM_ACCESS_ERR@3", "requests", "0 0 10 5 5 "),
    ("drop=rc_write_last@5", "requests", "0 0 0 0 0 "),
    ("port-down=1s,port-up=2s,fatal=4s", "events",
     "port error\ndown\nwaiting\nport active\nactive\nsuccess\nlocal catastrophic error\n"
     "Work Request Flushed Error\nEIO\n"),
], ids=["call", "request", "drop", "port"])
def test_targeted_fault(plain: Fabric, scratch: Path, plan: str, what: str, seen: str) -> None:
    file = scratch / "my plan.txt"
    file.write_text("\ufeff# aimed\r\n" + plan.replace(",", "\r\n").upper())
    assert plain.run([plain.program("faulted"), what], "--faults", file, "--quiet") == seen
    assert plain.stats()["faults"]["lost"] == plan.count("drop")


def test_a_mistake_in_a_file_stops_the_run_before_it_starts(plain: Fabric, scratch: Path) -> None:
    (scratch / "plan").write_text("loss=1%\n\ndelay=soon\n")
    with pytest.raises(RuntimeError, match=r"(?s)status 2.*plan: line 3: delay: 'soon' is not"):
        plain.run(["touch", scratch / "ran"], "--faults", scratch / "plan")
    assert not (scratch / "ran").exists()
