"""Real networks: RoCEv2 between namespaces and through tshark, and the Linux kernel as a peer."""

import os
import re
import shlex
from pathlib import Path

import pytest

from bench.processes import RELEASE, run, run_pair, started
from tests.system.fabric import SHARED, Fabric, require

KERNEL_PEER = SHARED / "tools/kernel-peer"
INPUT_RULE = ("add table ip test; add chain ip test in { type filter hook input priority 0; }; "
              "add rule ip test in udp dport 4791")
LOSS = f"{INPUT_RULE} numgen random mod 100 < 2 drop"


def as_root_on(host: Fabric, *words: str) -> None:
    run([*host.prefix[:4], *words])


def perftest_between(hosts: list[Fabric], tool: str) -> None:
    command = f"{tool} -F -n 200 -p 18515"
    Fabric.healthy(
        run_pair(hosts[0].command(command), hosts[1].command(f"{command} 10.77.0.1"), 18515))


def test_two_percent_of_packets_are_lost(hosts: list[Fabric]) -> None:
    for host in hosts:
        as_root_on(host, "nft", LOSS)
    exerciser = [hosts[0].program("exerciser"), "atomic-write=1"]
    run_pair(hosts[0].command(exerciser), hosts[1].command([*exerciser, "10.77.0.1:18600"]), 18600)
    for tool in ("ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"):
        perftest_between(hosts, tool)
    assert hosts[1].stats()["wire"]["packets_resent"] > 100


def test_a_send_on_each_of_30000_qps_causes_no_resend_storm() -> None:
    stress = SHARED / "stress/run"
    require(stress.exists(), "../shared/stress")
    output = run(["env", "ONLY=resend_storm", f"URNIC={RELEASE}/bin/urnic", stress])
    assert "1 passed, 0 failed" in output


def test_streams_of_every_shape_need_no_resend(hosts: list[Fabric]) -> None:
    for tool in ("ib_send_bw", "ib_write_bw", "ib_read_bw"):
        for size in (8, 16384):
            perftest_between(hosts, f"{tool} -u 20 -s {size}")
    for host in hosts:
        stats = host.stats()
        assert stats["wire"]["packets_received"] > 200
        assert stats["wire"]["packets_resent"] == stats["drops"]["bad_icrc"] == 0


def test_one_process_sends_to_two_behind_gro(hosts: list[Fabric]) -> None:
    for host in hosts:
        as_root_on(host, "ethtool", "-K", "eth0", "gro", "on", "tso", "off")
    exerciser = hosts[0].program("exerciser")
    with started(hosts[0].command([exerciser, "port=18601"])) as second:
        second.wait_until(lambda: second.listens_on(18601))
        run_pair(hosts[0].command([exerciser]),
                 hosts[1].command([exerciser, "10.77.0.1:18600", "10.77.0.1:18601"]), 18600)
        second.finish()
    for tool in ("ib_send_bw", "ib_write_bw", "ib_read_bw"):
        perftest_between(hosts, tool)
    assert hosts[0].stats()["drops"]["bad_icrc"] == 0


def test_a_port_has_one_owner_and_another_can_be_chosen(hosts: list[Fabric]) -> None:
    second = Fabric(hosts[0].tree, hosts[0].options, hosts[0].prefix)
    with started(hosts[0].command("ibv_asyncwatch")) as holder:
        holder.wait_until(lambda: hosts[0].stats()["processes"] == 1)
        with pytest.raises(RuntimeError, match="UDP port 4791 of 10.77.0.1 is held"):
            second.run("true")
        second.options = hosts[1].options = [*second.options, "--udp-port", "5000"]
        perftest_between([second, hosts[1]], "ib_write_bw")


def test_packets_have_the_hop_limit_of_their_route(hosts: list[Fabric]) -> None:
    """ibv_rc_pingpong asks for a hop limit of 1."""
    as_root_on(hosts[1], "ip", "route", "add", "10.77.0.1", "dev", "eth0", "hoplimit", "9")
    as_root_on(hosts[0], "nft", f"{INPUT_RULE} ip ttl != 9 drop")
    command = "ibv_rc_pingpong -g 0 -n 20 -p 18515"
    Fabric.healthy(
        run_pair(hosts[0].command(command), hosts[1].command(f"{command} 10.77.0.1"), 18515))


@pytest.mark.parametrize("address, words", [("10.77.0.99", "answers ARP"),
                                            ("10.78.0.1", "no address or route that reaches")])
def test_an_address_that_nobody_has_is_not_resolved(hosts: list[Fabric], address: str,
                                                    words: str) -> None:
    _, output = hosts[0].attempt(f"rping -c -a {address}")
    assert "RDMA_CM_EVENT_ADDR_ERROR" in output and words in output


def test_tshark_reads_our_packets(plain: Fabric, scratch: Path) -> None:
    capture = scratch / "all.pcap"
    exerciser = f"{plain.program('exerciser')} rounds=10"
    plain.options = [f"--pcap={capture}"]
    with started(plain.command("ibv_asyncwatch")) as keeps_capture:
        keeps_capture.wait_until(lambda: plain.stats()["processes"] == 1)
        for options in ("bytes=20000", "type=3 gid=1", "type=4 bytes=4096"):
            plain.over_tcp(f"{exerciser} {options} port={{port}}",
                           f"{exerciser} {options} 127.0.0.1:{{port}}")
        plain.over_cm("rping -s -C 2", "rping -c -a 127.0.0.1 -C 2")
    # Random payloads would otherwise be guessed to be other protocols, and broken ones.
    guesses = ["rpcrdma_infiniband", "eth_over_ib", "mellanox_eoib"]
    tshark = ["tshark", "-r", capture, "-o", "ip.check_checksum:TRUE",
              "-o", "udp.check_checksum:TRUE",
              *(word for guess in guesses for word in ("--disable-heuristic", guess))]
    summary = run(tshark)
    for words in ("RC Send Middle", "RDMA Write Last", "RDMA Read Response", "Compare Swap", "UC ",
                  "UD Send", "ConnectRequest", "DisconnectReply"):
        assert words in summary
    assert "RRoCE" not in run([*tshark, "-Y", "_ws.malformed || _ws.expert.severity == error"])
    assert "Malformed" not in summary


EXERCISER = f"{RELEASE}/tests/exerciser rounds=4 timeout=20"
HANDSHAKE = RELEASE / "tests/handshake"

# Soft-RoCE has ATOMIC WRITE from Linux 6.2 on.
NOTE_KERNEL = ("if printf '6.2\\n%s\\n' $(uname -r) | sort -CV; then echo 1; else echo 0; fi "
               ">$KP_DIR/has-atomic-write")

# rcopy serves for ever, so this ends it once the file is whole. It maps the file, which the guest
# cannot do in the exchange directory.
COPY = f"/dev/shm/urnic-rcopy-{os.getpid()}"
RCOPY_SERVER = ("sh -ec 'stdbuf -oL rcopy >$KP_DIR/log & until grep -qs done $KP_DIR/log; "
                f"do sleep 0.2; done; kill $!; cmp /bin/sh {COPY}; rm {COPY}'")

# A server, and its client. {gid} and {gid6} are GID indexes, and {host} is the server's address.
KERNEL_CASES = [
    *((f"{EXERCISER} {options}", f"{EXERCISER} {options} {{host}}:18600") for options in (
        "gid={gid} bytes=30000", "gid={gid6} bytes=9000",
        "gid={gid} bytes=64 atomic-write=$(cat $KP_DIR/has-atomic-write)",
        "gid={gid} type=3 bytes=3000", "gid={gid} type=4 bytes=1024",
        "gid={gid6} type=4 bytes=1024")),
    *((tool, f"{tool} {{host}}") for tool in (
        "ibv_rc_pingpong -c -n 20 -g {gid}",
        *(f"ib_{test} -F -n 20 -u 20 -x {{gid}}" for test in (
            "write_bw -s 8192", "read_bw -s 8192", "atomic_bw", "write_lat", "read_lat",
            "atomic_lat")))),
    ("rping -s -V -C 5", "rping -c -a {host} -V -C 5"),
    *((f"{tool} -T v -I 2 -C 3 -S 9000", f"{tool} -T v -I 2 -C 3 -S 9000 -s {{host}}")
      for tool in ("rstream -T b", "riostream -T b")),
    (RCOPY_SERVER, f"rcopy /bin/sh {{host}}:{COPY}"),
    (f"{HANDSHAKE} server 0.0.0.0 7000", f"{HANDSHAKE} client {{host}} 7000"),
]


# Soft-iWARP fails a SEND if its peer closes before the call that sends it has returned, which under
# emulation takes long.
DELAY_PACKETS = "tc qdisc add dev eth0 root netem delay 30ms"
# It has no atomics.
SOFT_IWARP_CASES = [
    ("rping -s -V -C 5 -S 30000", "rping -c -a {host} -V -C 5 -S 30000"),
    ("rping -s -a :: -V -C 2", "rping -c -a {host6} -V -C 2"),
    *((f"ib_{test} -F -R -n 10", f"ib_{test} -F -R -n 10 {{host}}")
      for test in ("write_bw -s 70000", "read_bw -s 70000", "send_lat", "read_lat")),
    (f"{HANDSHAKE} server 0.0.0.0 7000", f"{HANDSHAKE} client {{host}} 7000"),
]
# Its server sends first, which Soft-iWARP allows but does not agree on.
WRITE_LATENCY = ("ib_write_lat -F -R -n 10", "ib_write_lat -F -R -n 10 {host}")
# With -R, perftest connects a second time without knowing that its server listens again. If the
# refusal is lost, TCP sends its SYN again.
LOSE_REFUSALS = "add table ip calls; " + "; ".join(
    f"add chain ip calls {hook} {{ type filter hook {hook} priority 0; }}; "
    f"add rule ip calls {hook} tcp sport 18515 tcp flags rst tcp sequence 0 drop"
    for hook in ("input", "output"))


def against_the_kernel(driver: str, cases: list[tuple[str, str]], urnic_serves: bool) -> str:
    require(KERNEL_PEER.exists() and os.geteuid() == 0, "../shared and root")
    run([KERNEL_PEER, "--prepare", "--driver", driver], 1200)
    transport = "iwarp" if driver == "siw" else "roce"
    urnic = f"{shlex.quote(str(RELEASE))}/bin/urnic"
    listening = (f"ss -Hltn | grep -q . || {urnic} stats --json --interface br0 | "
                 "grep -q '\"listeners\": 1'")
    guest = ["set -e", NOTE_KERNEL, "kp_post noted"]
    host = ["set -e", "ethtool -K br0 tx-udp-segmentation off", "kp_wait noted"]
    if driver == "siw":
        host.append(f"nft '{LOSE_REFUSALS}'")
        guest.append(DELAY_PACKETS)
    for index, (server, client) in enumerate(cases):
        ours = f"{urnic} run --transport {transport} --interface br0 -- " + (
            server if urnic_serves else client).format(gid=0, gid6=1, host="10.79.0.2",
                                                       host6="fd79::2")
        theirs = (client if urnic_serves else server).format(gid=1, gid6=2, host="10.79.0.1",
                                                             host6="fd79::1")
        if urnic_serves:
            host += [f"{ours} &", f"until {listening}; do sleep 0.05; done", f"kp_post up{index}",
                     "wait $!", f"kp_wait done{index}"]
            guest += [f"kp_wait up{index}", theirs, f"kp_post done{index}"]
        else:
            guest.append(f"kp_serve up{index} {theirs}")
            host += [f"kp_wait up{index}", ours]
    return Fabric.healthy(run([KERNEL_PEER, "--driver", driver, "--timeout", "500", "--guest",
                               "\n".join(guest), "--host", "\n".join(host)], 600))


@pytest.mark.parametrize("urnic_serves", [False, True], ids=["client", "server"])
def test_against_soft_roce(urnic_serves: bool) -> None:
    output = against_the_kernel("rxe", KERNEL_CASES, urnic_serves)
    assert output.count("checked 64 requests each way") == 12


@pytest.mark.parametrize("urnic_serves", [False, True], ids=["client", "server"])
def test_against_soft_iwarp(urnic_serves: bool) -> None:
    cases = SOFT_IWARP_CASES if urnic_serves else [*SOFT_IWARP_CASES, WRITE_LATENCY]
    output = against_the_kernel("siw", cases, urnic_serves)
    assert len(re.findall(r"Transport type *: IW", output)) == (8 if urnic_serves else 10)
