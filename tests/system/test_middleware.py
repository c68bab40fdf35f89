"""librdmacm's examples, and the software that real programs are built on."""

import time
from pathlib import Path

import pytest

from bench.processes import free_port, run, started
from tests.system.fabric import FORCE_VERBS, Fabric


@pytest.mark.parametrize("server, client", [
    ("rping -s -V -C 20 -S 5000", "rping -c -a 127.0.0.1 -V -C 20 -S 5000"),
    ("rping -s -a :: -V -C 3", "rping -c -a ::1 -V -C 3"),
    ("rping -s -q -V -C 3", "rping -c -q -a 127.0.0.1 -V -C 3"),
    ("ucmatose -c 5", "ucmatose -c 5 -s 127.0.0.1"),
    ("ucmatose -m", "ucmatose -m -s 127.0.0.1"),
    ("udaddy", "udaddy -s 127.0.0.1"),
    ("rdma_server", "rdma_client -s 127.0.0.1"),
    ("rdma_xserver -c x", "rdma_xclient -c x -s 127.0.0.1"),
])
def test_librdmacm_example(fabric: Fabric, server: str, client: str) -> None:
    fabric.over_cm(server, client)
    fabric.assert_carried()


def test_mckey(fabric: Fabric) -> None:
    command = "stdbuf -oL mckey -m 239.7.7.7 -b 127.0.0.1"
    with started(fabric.command(command)) as receiver:
        receiver.wait_until(lambda: "joined" in receiver.output())
        fabric.run_healthy(command + " -s")
        fabric.healthy(receiver.finish())
    fabric.assert_carried(multicast=True)


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(fabric: Fabric, verb: str) -> None:
    common = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m"
    # fio allows no RNR retries, so its server needs a receive for every send.
    fabric.over_cm(f"{common} --rw=read --iodepth={64 if verb == 'send' else 1}",
                   f"{common} --rw=write --hostname=127.0.0.1 --verb={verb}")
    fabric.assert_carried(at_least=4 << 20)


@pytest.mark.parametrize("transport", ["rc_verbs,ud_verbs", "ud_verbs"])
@pytest.mark.parametrize("source", ["debian", "conda"])
def test_ucx(fabric: Fabric, request: pytest.FixtureRequest, source: str, transport: str) -> None:
    folder = request.getfixturevalue("conda") / "bin" if source == "conda" else "/usr/bin"
    # See docs/clients.md.
    fence = "UCX_FENCE_MODE=weak" if source == "conda" else ""
    command = f"env UCX_TLS={transport} {fence} {folder}/ucx_perftest -p {{port}}"
    for test in ("tag_lat", "tag_bw -s 300000", "ucp_am_bw -s 5000", "ucp_put_bw -s 70000",
                 "ucp_get -s 70000", "ucp_fadd", "ucp_cswap"):
        output = fabric.over_tcp(command, f"{command} 127.0.0.1 -w 10 -n 100 -t {test}")
        assert "ERROR" not in output
    fabric.assert_carried(at_least=30_000_000)


@pytest.mark.parametrize("provider", ["verbs -e msg", "'verbs;ofi_rxm' -e rdm"])
def test_libfabric(fabric: Fabric, provider: str) -> None:
    # libfabric ignores loopback, and takes another address of this host, which means urnic too.
    command = f"fi_pingpong -c -I 20 -p {provider}"
    fabric.over_tcp(f"{command} -B {{port}}", f"{command} -P {{port}} 127.0.0.1")
    fabric.assert_carried(at_least=1 << 20)


def test_netpipe_integrity(fabric: Fabric, scratch: Path) -> None:
    output = fabric.run_healthy(f"mpirun --oversubscribe -n 2 {FORCE_VERBS} "
                                f"NPopenmpi -i -n 5 -u 1048576 -o {scratch}/out",
                                "--require-traffic")
    assert "Integrity check passed" in output and "failed" not in output
    fabric.assert_carried(at_least=1 << 20)


def test_mpi_collectives_on_one_host(fabric: Fabric) -> None:
    output = fabric.run_healthy(f"mpirun --oversubscribe -n 4 {FORCE_VERBS} "
                                f"{fabric.program('collectives')}")
    assert output.count("all right") == 4
    fabric.assert_carried(at_least=1 << 20)


def test_mpi_over_shared_memory_is_caught(plain: Fabric) -> None:
    with pytest.raises(RuntimeError, match=r"(?s)status 66.*UCX_TLS=rc_verbs"):
        plain.run(f"mpirun --oversubscribe -n 2 --mca pml ob1 {plain.program('collectives')}",
                  "--require-traffic")


@pytest.mark.parametrize("path", [[], ["--wire"]], ids=["direct", "wire"])
def test_mpi_collectives_across_hosts(hosts: list[Fabric], scratch: Path, path: list[str]) -> None:
    # Stands in for ssh: enters the other host's namespace, with a host name of its own.
    launcher = scratch / "launcher"
    launcher.write_text(f'#!/bin/sh\nshift\nexec {" ".join(hosts[1].prefix[:4])} '
                        'unshare --uts sh -c "hostname second; $*"\n')
    launcher.chmod(0o755)
    hosts[1].name = hosts[0].name
    rank = hosts[0].command([hosts[0].program("collectives")], *path)[len(hosts[0].prefix):]
    output = run([*hosts[0].prefix[:4], "mpirun", "--allow-run-as-root", "--bind-to", "none",
                  "--mca", "plm_rsh_agent", launcher, "--mca", "mpi_yield_when_idle", "1",
                  "-H", "10.77.0.1:2,10.77.0.2:2", *FORCE_VERBS.split(), *rank])
    assert Fabric.healthy(output).count("all right") == 4
    for host in hosts:
        host.prefix = host.prefix[:4]
        host.assert_carried(at_least=1 << 20)


def test_gloo_all_reduce(fabric: Fabric, scratch: Path) -> None:
    program = fabric.program("gloo_sum")
    with started(fabric.command([program, "0", scratch])) as first:
        assert "all right" in fabric.run_healthy([program, "1", scratch])
        assert "all right" in fabric.healthy(first.finish())
    fabric.assert_carried(at_least=400_000)


def test_a_dead_process_frees_its_port_and_disconnects_its_peer(fabric: Fabric) -> None:
    port = free_port()
    with started(fabric.command(f"rping -s -p {port}")) as server:
        server.wait_until(lambda: fabric.stats()["listeners"] == 1)
        with started(fabric.command(f"rping -c -a 127.0.0.1 -p {port}")) as client:
            path = "wire" if fabric.options else "direct"
            client.wait_until(lambda: fabric.stats()[path]["requests"] > 10)
            server.popen.kill()
            deadline = time.monotonic() + 1
            while "DISCONNECT" not in client.output() and time.monotonic() < deadline:
                time.sleep(0.01)
            assert "DISCONNECT" in client.output()
    fabric.over_cm(f"rping -s -C 1 -p {port}", f"rping -c -C 1 -a 127.0.0.1 -p {port}")
