"""How programs find the devices: sysfs, netlink, --like, and where a sandbox gets in the way."""

import os
import re
import shutil
from pathlib import Path

import pytest

from bench.processes import run, started
from tests.system.fabric import SHARED, Fabric, attempt, require

PCI = "/sys/devices/pci7572:00/7572:00:01.0"


def test_the_usual_tools_show_every_device(plain: Fabric) -> None:
    def show(command: str) -> str:
        return plain.run_healthy(command, "--transport", "roce,iwarp")

    # As on hardware, ibstat leaves iWARP out.
    assert show("ibstat -l").split() == ["urnic0"]
    assert "State: Active" in show("ibstat urnic0 1")
    assert show("ibstatus").count("4: ACTIVE") == 2
    assert re.findall(r"transport:\s+(\w+)", show("ibv_devinfo")) == ["InfiniBand", "iWARP"]
    assert re.findall(r"node_type (\w+)", show("rdma dev")) == ["ca", "rnic"]
    assert show("rdma link show urnic1/1").startswith("link urnic1/1 state ACTIVE")
    assert re.findall(r'OpenFabrics "(\w+)"', show("lstopo-no-graphics")) == ["urnic0", "urnic1"]
    assert "urnic1/1 state DOWN" in show(
        f"sh -c '{plain.tree}/bin/urnic fault urnic1 port-down; rdma link'")


@pytest.mark.parametrize("options", [[], ["--mount-sysfs"], ["--mount-sysfs", "--hosts", "2"]],
                         ids=["preloaded", "mounted", "hosts"])
def test_every_call_reaches_sysfs(plain: Fabric, options: list[str]) -> None:
    assert plain.run([plain.program("sysfs_calls")], *options).splitlines() == [
        "syscall urnic" if options else "syscall nothing",
        "slashes urnic",
        "openat urnic",
        f"readlinkat ../../{PCI.removeprefix('/sys/')}/infiniband/urnic0",
        f"realpath {PCI}",
        "class 0x020000",
        "glob /sys/class/infiniband /sys/class/infiniband_verbs",
        "glob /sys/class/infiniband_verbs/uverbs0/ibdev",
        "nftw /sys/class/infiniband/urnic0/ports/1/state",
        "scandirat 3"]


def test_mounted_counters_follow_the_traffic(plain: Fabric) -> None:
    counter = "/sys/class/infiniband/urnic0/ports/1/counters/port_xmit_packets"
    plain.run(["sh", "-ec", f"{plain.tree}/lib/urnic/tour; ls /sys/class/net/lo; unset LD_PRELOAD; "
               f"timeout 20 sh -c 'while grep -qx 0 {counter}; do sleep 0.05; done'"],
              "--mount-sysfs", "--quiet")


def test_the_field_cases(tree: Path) -> None:
    require(SHARED.exists(), "../shared")
    assert "2 passed" in run(["env", "ONLY=discovery", f"URNIC={tree}/bin/urnic",
                              SHARED / "field/run"])


def test_a_container_with_its_own_tmp_has_sysfs(plain: Fabric) -> None:
    require(os.geteuid() == 0, "root, for a mount namespace")
    with started(plain.command("ibv_asyncwatch")) as neighbour:
        neighbour.wait_until(lambda: plain.stats()["processes"] == 1)
        output = plain.with_own_tmp().run([plain.program("sysfs_calls")])
    assert "openat urnic\n" in output and f"realpath {PCI}\n" in output


@pytest.mark.parametrize("model, name, gid, limit", [
    ("connectx", "mlx5_0", 3, "max_qp_rd_atom: 16"), ("rxe", "rxe0", 1, "max_cqe: 32767"),
    ("e810", "irdma0", 1, "max_srq: 0"), ("siw", "siw0", None, "max_sge_rd: 1")])
def test_like(fabric: Fabric, model: str, name: str, gid: int | None, limit: str) -> None:
    fabric.options = [*fabric.options, f"--like={model}"]
    facts = " ".join(fabric.run_healthy(f"ibv_devinfo -v -d {name}").split())
    assert f" {limit} " in facts and "vendor_id: 0x27572" in facts
    if gid is None:
        fabric.over_cm("rping -s -V -C 3", "rping -c -a 127.0.0.1 -V -C 3")
    else:
        assert f"GID[ {gid}]: ::ffff:127.0.0.1, RoCE v2" in facts
        fabric.over_tcp(f"ib_write_bw -F -d {name} -x {gid} -n 100 -p {{port}}")
        # Many programs take GID 0, which is the link-local one.
        fabric.over_tcp("ibv_rc_pingpong -c -g 0 -n 10 -p {port}")
    fabric.assert_carried()


@pytest.mark.parametrize("source", ["debian", "conda"])
def test_ucx_uses_two_rails_and_no_vendors_verbs(plain: Fabric, request: pytest.FixtureRequest,
                                                 source: str) -> None:
    folder = request.getfixturevalue("conda") / "bin" if source == "conda" else "/usr/bin"
    plain.options = ["--adapters=2", "--like=connectx"]
    assert "_mlx5" not in plain.run(f"{folder}/ucx_info -d")
    command = f"env UCX_TLS=rc,self UCX_FENCE_MODE=weak {folder}/ucx_perftest -p {{port}}"
    plain.over_tcp(command, f"{command} 127.0.0.1 -w 10 -n 100 -t tag_bw -s 1000000")
    carried = [device["direct"]["bytes"] + device["wire"]["bytes"]
               for device in plain.stats()["devices"]]
    assert len(carried) == 2 and min(carried) > 30_000_000


@pytest.mark.parametrize("options, names", [
    ("--device-name hca", "hca"), ("--device-name mlx5_3 --adapters 2", "mlx5_3 mlx5_4"),
    ("--device-name b --device-name a --like rxe", "b a"),
    ("--adapters 16", " ".join(f"urnic{index}" for index in range(16)))])
def test_names(plain: Fabric, options: str, names: str) -> None:
    assert plain.run_healthy("ibv_devinfo -l", *options.split()).split()[3:] == names.split()


@pytest.mark.parametrize("lack", ["--refuse-options", "--ignore-options"])
def test_roce_without_the_socket_options_that_gvisor_lacks(plain: Fabric, lack: str) -> None:
    plain.prefix = [*plain.prefix, str(plain.program("sandbox")), lack]
    plain.options = ["--wire"]
    plain.over_cm("rping -s -V -C 20 -S 60000", "rping -c -a 127.0.0.1 -V -C 20 -S 60000")
    plain.over_tcp("ibv_ud_pingpong -c -n 50 -p {port}")
    plain.assert_carried()
    report = run(plain.urnic("doctor"))
    assert "the daemon forwards each RoCE packet" in report
    assert re.search(r"ok +wire transfer", report)


@pytest.mark.parametrize("command", ["env -i ibv_devices", "sh -c 'unset LD_PRELOAD; ibv_devices'",
                                     "{launcher} host 'ibv_devices -h'"])
def test_a_lost_preload_is_named(plain: Fabric, scratch: Path, command: str) -> None:
    launcher = shutil.copy("/bin/true", scratch / "ssh")
    _, output = plain.attempt(command.format(launcher=launcher))
    assert re.search(r"urnic: \S*ibv_devices will not find the adapter: .* removes LD_PRELOAD",
                     output)


def test_a_program_that_needs_no_preload_may_lose_it(plain: Fabric, scratch: Path) -> None:
    launcher = shutil.copy("/bin/true", scratch / "sudo")
    plain.run_healthy("env -i ls")
    plain.run_healthy(f"{launcher} urnic run -- ibv_devices")
    status, output = attempt(plain.command("env -i ls", "--require-traffic"))
    assert status == 66 and "no process of this run opened a device" in output
