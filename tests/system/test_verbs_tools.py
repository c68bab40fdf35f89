"""rdma-core's examples, perftest and qperf, unmodified."""

import os
from pathlib import Path

import pytest

from bench.processes import free_port, started
from tests.system.fabric import Fabric


def test_the_device_is_listed(fabric: Fabric) -> None:
    assert "urnic0" in fabric.run_healthy("ibv_devices")
    description = " ".join(fabric.run_healthy("ibv_devinfo -v").split())
    for fact in ("PORT_ACTIVE", "active_mtu: 4096", "Ethernet", "::ffff:127.0.0.1, RoCE v2"):
        assert fact in description


@pytest.mark.parametrize("tool", [
    *(f"rc_pingpong {flag}" for flag in ("", "-e", "-c", "-N", "-o", "-t", "-j", "-g 1")),
    "uc_pingpong -c", "ud_pingpong -c", "srq_pingpong -c"])
def test_pingpong(fabric: Fabric, tool: str) -> None:
    fabric.over_tcp(f"ibv_{tool} -p {{port}} -n 200")
    fabric.assert_carried()


def test_conda_pingpong(fabric: Fabric, conda: Path) -> None:
    fabric.over_tcp(f"{conda}/bin/ibv_rc_pingpong -c -N -p {{port}} -n 200")
    fabric.assert_carried()


@pytest.mark.usefixtures("conda")
def test_flush_and_atomic_write_from_newer_headers(fabric: Fabric) -> None:
    fabric.run_healthy([fabric.program("newer_headers")])
    fabric.assert_carried()


def perftest_cases() -> list[str]:
    cases = []
    for operation in ("send", "write", "read", "atomic"):
        sizes = [] if operation == "atomic" else ["-a -n 6"]
        events = [] if operation == "write" else ["-e"]
        cases += [f"{operation}_lat {flags}" for flags in ("", *sizes, *events)]
        cases += [f"{operation}_bw {flags}" for flags in ("", "-b", "-q 8", *sizes, *events)]
    return [*cases, "send_bw -c UC", "send_lat -c UC", "write_bw -c UC", "send_bw -c UD",
            "send_lat -c UD", "send_bw --use-srq", "send_lat --use-srq", "write_bw --odp",
            "read_bw --odp"]


@pytest.mark.parametrize("case", perftest_cases())
def test_perftest(fabric: Fabric, case: str) -> None:
    tool, _, flags = case.partition(" ")
    fabric.over_tcp(f"ib_{tool} -F -p {{port}} -n 200 {flags}")
    fabric.assert_carried()


@pytest.mark.parametrize("tool", ["ibv_xsrq_pingpong", "ib_write_bw -F -c XRC"])
def test_xrc(fabric: Fabric, tool: str) -> None:
    # These tools leave files with fixed names in /tmp, which only their first user can open.
    isolated = fabric.with_own_tmp() if os.geteuid() == 0 else fabric
    isolated.over_tcp(f"{tool} -p {{port}} -n 200")
    fabric.assert_carried()


@pytest.mark.parametrize("tool", ["send_lat", "send_bw", "write_bw", "read_bw", "send_lat -c UD"])
def test_perftest_through_the_connection_manager(fabric: Fabric, tool: str) -> None:
    command = f"ib_{tool} -F -R -n 200"
    fabric.over_cm(command, f"{command} 127.0.0.1")
    fabric.assert_carried(at_least=400)


@pytest.mark.parametrize("tests", [
    "rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat "
    "rc_rdma_write_poll_lat ver_rc_compare_swap ver_rc_fetch_add",
    "uc_bw uc_lat uc_rdma_write_bw uc_rdma_write_lat", "ud_bw ud_lat", "-cm1 rc_lat"])
def test_qperf(fabric: Fabric, tests: str) -> None:
    port = free_port()
    with started(fabric.command(f"qperf -lp {port}")) as server:
        server.wait_until(lambda: server.listens_on(port))
        output = fabric.run_healthy(f"qperf 127.0.0.1 -lp {port} -t 1 {tests}")
    assert output.count("=") >= len(tests.replace("-cm1", "").split())
    fabric.assert_carried()


@pytest.mark.parametrize("options", ["bytes=300000 atomic-write=1", "type=3", "type=4 bytes=4096"])
def test_every_byte_arrives(fabric: Fabric, options: str) -> None:
    command = f"{fabric.program('exerciser')} {options}"
    fabric.over_tcp(f"{command} port={{port}}", f"{command} 127.0.0.1:{{port}}")
    fabric.assert_carried(at_least=100_000)
