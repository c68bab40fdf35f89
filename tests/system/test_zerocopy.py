"""The zero-copy library in real jobs: its launchers, deaths, loss, and other people's adapters."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.processes import RELEASE, Command, free_port, run, started
from tests.system.fabric import SHARED, Fabric, require, with_usual_memlock

SOAK = "URNIC_TEST_SOAK" in os.environ
EXAMPLES = ["hello", "pingpong 10", "stencil 4", "broadcast", "kv"]
NETWORK = ["env", "URNIC_ZEROCOPY_MODE=network"]
ANY_JOB = "-Job*:Huge*:Alone*"
SMALL_ADAPTER = ["--without", "srq,atomics,immediate", "--limit", "max_sge=1,max_inline_data=0"]
KERNEL_PEER = SHARED / "tools/kernel-peer"
TIMEOUT = 3600 if SOAK else 240


@pytest.fixture(scope="session")
def examples(tree: Path) -> list[list[str]]:
    shutil.copytree(RELEASE / "examples", tree / "examples", dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("CMakeFiles"))
    return [f"{tree}/examples/{example}".split() for example in EXAMPLES]


def suite(fabric: Fabric, tests: str) -> Command:
    return [fabric.program("zerocopy_tests"), "--gtest_brief=1", f"--gtest_filter={tests}"]


def passes_in(output: str) -> int:
    assert "FAILED" not in output and "] 0 tests" not in output, output
    return output.count("[  PASSED  ]")


def run_suite(fabric: Fabric, ranks: int, tests: str, *options: str, prefix: Command = ()) -> None:
    output = run(fabric.command([*prefix, *suite(fabric, tests)], "-n", str(ranks), *options),
                 TIMEOUT)
    assert passes_in(output) == ranks
    assert all("injecting faults" in line for line in output.splitlines() if "urnic:" in line)


def test_ranks_get_their_numbers_and_only_the_first_has_input(plain: Fabric) -> None:
    command = plain.command(["sh", "-c", 'echo "$URNIC_RANK/$URNIC_SIZE $(cat)"'], "-n", "3")
    output = run(["sh", "-c", f"echo input | {shlex.join(map(str, command))}"])
    assert sorted(output.splitlines()) == ["0/3 input", "1/3 ", "2/3 "]


def test_a_failed_rank_is_named_and_the_others_finish(plain: Fabric) -> None:
    script = '[ $URNIC_RANK = 1 ] && exit 7; sleep 0.2; echo "finished $URNIC_RANK"'
    with pytest.raises(RuntimeError, match=r"status 7\n") as failure:
        plain.run(["sh", "-c", script], "-n", "3")
    for words in ("rank 1 exited with status 7", "finished 0", "finished 2"):
        assert words in str(failure.value)
    for count in ("0", "255", "two"):
        with pytest.raises(RuntimeError, match=r"status 2\nurnic: .*-n"):
            plain.run("true", "-n", count)


def test_a_signal_reaches_every_rank(plain: Fabric) -> None:
    with started(plain.command(["sh", "-c", "echo up; exec sleep 600"], "-n", "3")) as job:
        job.wait_until(lambda: job.output().count("up") == 3)
        job.popen.terminate()
        assert job.popen.wait(60) == -signal.SIGTERM
        assert job.output().count("was ended by signal 15") == 3


def test_examples(fabric: Fabric, examples: list[list[str]]) -> None:
    for example in examples:
        for ranks, prefix in ((2, []), (8, NETWORK)):
            output = fabric.run([*prefix, *example], "-n", str(ranks))
            assert fabric.healthy(output).count(": ok") == ranks
    fabric.assert_carried(at_least=50 << 20)


def test_on_iwarp(iwarp: Fabric, examples: list[list[str]]) -> None:
    for example in examples:
        assert iwarp.run_healthy([*NETWORK, *example], "-n", "4").count(": ok") == 4
    run_suite(iwarp, 2, f"{ANY_JOB}:Matrix.Host", prefix=NETWORK)
    run_suite(iwarp, 5, "JobBroadcast.*:JobQuiescence.*", "--without=peer-to-peer", prefix=NETWORK)
    iwarp.assert_carried(at_least=50 << 20)


def test_start_up_says_what_is_wrong(plain: Fabric, examples: list[list[str]]) -> None:
    for variables, complaint in (
            ("URNIC_ZEROCOPY_MODE=fast", "'fast', not automatic, process, host or network"),
            ("URNIC_MEETING=@x URNIC_SIZE=2 URNIC_RANK=2", "URNIC_RANK is 2, not from 0 to 1"),
            ("SLURM_STEP_NUM_TASKS=2", "give it --mpi=pmix")):
        with pytest.raises(RuntimeError, match=complaint):
            plain.run(["env", *variables.split(), *examples[0]])


def test_the_matrix_on_a_wire_that_loses_packets(plain: Fabric) -> None:
    tests = f"{ANY_JOB}:Matrix.Host" if SOAK else "Matrix.Network"
    for seed in range(1, 4 if SOAK else 2):
        run_suite(plain, 2, tests, "--faults", "loss=2%", "--seed", str(seed), prefix=NETWORK)
    assert plain.stats()["wire"]["packets_resent"] > 1000


@pytest.mark.parametrize("adapter", [[], SMALL_ADAPTER], ids=["full", "small"])
def test_everything_is_clean_under_strict(fabric: Fabric, examples: list[list[str]],
                                          adapter: list[str]) -> None:
    fabric.prefix = with_usual_memlock(fabric.prefix)
    # Thousands of buffers, or many ranks in one process, would exceed that limit.
    too_large = "Calls.AnyNumber*:*AmongThreads:Barrier.*:Quiescence.*"
    for ranks, tests in ((2, f"{ANY_JOB}:Matrix.Host:{too_large}"),
                         (5, "JobBroadcast.*:JobQuiescence.*")):
        run_suite(fabric, ranks, tests, "--strict", *adapter, prefix=NETWORK)
    for example in examples:
        fabric.healthy(fabric.run([*NETWORK, *example], "-n", "4", "--strict", *adapter))


@pytest.mark.parametrize("ranks", range(1, 17))
def test_broadcast_from_every_root(plain: Fabric, ranks: int) -> None:
    for prefix in ([], NETWORK) if SOAK or ranks == 16 else [NETWORK if ranks % 2 else []]:
        run_suite(plain, ranks, "JobBroadcast.*", prefix=prefix)


def test_quiescence(fabric: Fabric) -> None:
    run_suite(fabric, 7, "JobQuiescence.*")


@pytest.mark.parametrize("prefix", [[], NETWORK], ids=["host", "network"])
def test_eight_ranks_flood_a_slow_one(plain: Fabric, prefix: list[str]) -> None:
    run_suite(plain, 9, "JobFlood.*", prefix=prefix)


@pytest.mark.parametrize("case", [
    "OfAnInnerRankBeforeABroadcast", "OfAnInnerRankThatWasOfferedABroadcast",
    "OfAnInnerRankThatIsRelaying", "OfTheRoot", "FailsWhateverNamesTheRankAndTheRestGoOn"])
def test_death(fabric: Fabric, case: str) -> None:
    mode = NETWORK if fabric.options else []
    for ranks in (5, 9, 16) if SOAK else (9,):
        with started(fabric.command([*mode, *suite(fabric, f"JobDeath.{case}")],
                                    "-n", str(ranks))) as job:
            assert job.popen.wait(120) == -signal.SIGKILL, job.output()
            assert passes_in(job.output()) == ranks - 1, job.output()


def test_a_job_forms_by_address_despite_other_connections(plain: Fabric) -> None:
    port = free_port()
    tests = suite(plain, "JobByAddress.*")
    listen, connect = (plain.command(["env", f"URNIC_TEST_{role}=127.0.0.1:{port}", *tests])
                       for role in ("LISTEN", "CONNECT"))
    with started(listen) as listener:
        listener.wait_until(lambda: listener.listens_on(port))
        with (socket.create_connection(("127.0.0.1", port)),
              socket.create_connection(("127.0.0.1", port)) as outsider,
              started(connect) as second):
            outsider.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert passes_in(plain.healthy(run(connect) + second.finish() + listener.finish())) == 3


def test_a_server_outlives_its_clients(fabric: Fabric, examples: list[list[str]]) -> None:
    clients, at_a_time = 1000 if SOAK or not fabric.options else 150, 50
    port = free_port()
    program = Path(examples[0][0]).with_name("server")

    def run_client(number: int) -> None:
        command = fabric.command([*NETWORK, program, "connect", f"127.0.0.1:{port}"])
        if number % 10 != 0:
            assert run(command).endswith(": ok\n")
            return
        with subprocess.Popen([*command, "1000000000"], stderr=subprocess.PIPE) as doomed:
            assert doomed.stderr and b"is transferring" in doomed.stderr.readline()
            time.sleep(number % 7 / 1000)
            doomed.kill()

    with (started(fabric.command([*NETWORK, program, "listen", f"127.0.0.1:{port}"])) as server,
          ThreadPoolExecutor(at_a_time) as pool):
        server.wait_until(lambda: server.listens_on(port))

        def held_after(last: int) -> tuple[int, int]:
            """The server's descriptors, and the KiB in its heap, once a lone client has gone."""
            # The adapter remembers a connection for a second.
            time.sleep(1.2)
            run_client(last)
            words = f"{last - last // 10} clients left and {last // 10} failed; the heap has "
            server.wait_until(lambda: words in server.output())
            time.sleep(0.1)
            return (len(os.listdir(f"/proc/{server.popen.pid}/fd")),
                    int(server.output().split(words)[1].split()[0]))

        before = held_after(1)
        list(pool.map(run_client, range(2, clients + 1)))
        after = held_after(clients + 1)
        print("descriptors and KiB:", before, after)
        assert after[0] <= before[0] and after[1] <= before[1] + 512


@pytest.mark.parametrize("case", ["EachPortGoesDownInTurn", "ADeviceFails",
                                  "ThePeerFailsWithItsLastRail"])
@pytest.mark.parametrize("hosts,transport", [(1, "roce"), (2, "roce"), (1, "iwarp")])
def test_rails(plain: Fabric, case: str, hosts: int, transport: str) -> None:
    fault = f"URNIC_TEST_FAULT={plain.tree}/bin/urnic fault {'host2/' if hosts > 1 else ''}"
    command = plain.command(["env", fault, *suite(plain, f"JobRails.{case}")], "-n", "2",
                            "--adapters", "2", "--transport", transport,
                            *(["--hosts", "2"] if hosts > 1 else []))
    assert passes_in(run(command, 120)) == 2


@pytest.mark.parametrize("option", ["--wire", "--strict", "--faults=loss=0.1%", "--trace={}",
                                    "--adapters=2"])
def test_options_that_test_the_network_see_bulk_data(plain: Fabric, examples: list[list[str]],
                                                     scratch: Path, option: str) -> None:
    def carried(*prefix: str) -> int:
        fabric = Fabric(plain.tree, [], with_usual_memlock(plain.prefix))
        fabric.run([*prefix, *examples[3]], "-n", "2", option.format(scratch / "trace"))
        stats = fabric.stats()
        return int(stats["wire"]["bytes"] + stats["direct"]["bytes"])

    assert carried() > 1 << 20 > carried("env", "URNIC_ZEROCOPY_MODE=automatic")


def test_pmix_is_not_linked(examples: list[list[str]]) -> None:
    needed = run(["readelf", "--dynamic", examples[0][0]])
    assert "librdmacm" in needed and "pmix" not in needed


def test_a_silent_host_fails_in_bounded_time(hosts: list[Fabric]) -> None:
    first, second = (
        host.command(["env", "URNIC_MEETING=10.77.0.1:7000", "URNIC_SIZE=2", f"URNIC_RANK={rank}",
                      *suite(host, "JobSilence.*")]) for rank, host in enumerate(hosts))
    with started(first) as one, started(second) as other:
        one.wait_until(lambda: "connected" in one.output() and "connected" in other.output())
        run([*hosts[0].prefix[:4], "ip", "link", "set", "eth0", "down"])
        assert passes_in(one.finish() + other.finish()) == 2


def test_examples_under_mpirun_across_hosts(hosts: list[Fabric], scratch: Path,
                                            examples: list[list[str]]) -> None:
    # Stands in for ssh: enters the other host's namespace, with a host name of its own.
    launcher = scratch / "launcher"
    launcher.write_text(f'#!/bin/sh\nshift\nexec {" ".join(hosts[1].prefix[:4])} '
                        'unshare --uts sh -c "hostname second; $*"\n')
    launcher.chmod(0o755)
    hosts[1].name = hosts[0].name
    for example in examples:
        rank = hosts[0].command(example)[len(hosts[0].prefix):]
        output = run([*hosts[0].prefix[:4], "mpirun", "--allow-run-as-root", "--bind-to", "none",
                      "--mca", "plm_rsh_agent", launcher, "-H", "10.77.0.1:2,10.77.0.2:2", *rank])
        assert Fabric.healthy(output).count(": ok") == 4
        assert all(f"rank {number}" in output for number in range(4))
    for host in hosts:
        host.prefix = host.prefix[:4]
        host.assert_carried(at_least=1 << 20)


@pytest.mark.parametrize("driver", ["rxe", "siw"])
def test_examples_on_the_kernels_adapter_alone(driver: str) -> None:
    require(KERNEL_PEER.exists() and os.geteuid() == 0, "../shared and root")
    run([KERNEL_PEER, "--prepare", "--driver", driver], 1200)
    script = ["set -e", "export URNIC_ZEROCOPY_MODE=network URNIC_SIZE=3 URNIC_MEETING=@job"]
    for example in EXAMPLES:
        program = f"{shlex.quote(str(RELEASE))}/examples/{example}"
        script += [f"URNIC_RANK=1 {program} & one=$!", f"URNIC_RANK=2 {program} & two=$!",
                   f"URNIC_RANK=0 {program}", "wait $one", "wait $two"]
    server = f"{shlex.quote(str(RELEASE))}/examples/server"
    script += [f"{server} listen @service 2 & one=$!", f"{server} connect @service & two=$!",
               f"{server} connect @service", "wait $one", "wait $two"]
    output = run([KERNEL_PEER, "--driver", driver, "--timeout", "500",
                  "--guest", "\n".join(script)], 600)
    assert output.count(": ok") == 3 * len(EXAMPLES) + 2


# siw refuses some QPs when many ranks share a process, so it runs the tests that have few.
@pytest.mark.parametrize("driver,tests", [("rxe", "-Job*:Huge*:Matrix.Host:AloneMatrix.*"),
                                          ("siw", "OneSided.*:Batches.*:Strided.*:Tagged.*")])
def test_the_suite_on_the_kernels_adapter(driver: str, tests: str) -> None:
    require(KERNEL_PEER.exists() and os.geteuid() == 0, "../shared and root")
    run([KERNEL_PEER, "--prepare", "--driver", driver], 1200)
    script = (f"URNIC_ZEROCOPY_MODE=network {shlex.quote(str(RELEASE))}/tests/zerocopy_tests "
              f"--gtest_brief=1 --gtest_filter={tests}")
    assert passes_in(run([KERNEL_PEER, "--driver", driver, "--timeout", "500", "--guest", script],
                         600)) == 1
