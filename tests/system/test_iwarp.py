"""Other people's programs on iWARP, its captures and faults, and the explanations of its rules."""

import re
from pathlib import Path

import pytest

from bench.processes import free_port, run, run_pair, started
from tests.system.fabric import Fabric


def with_port(*lines: str) -> list[str]:
    port = free_port()
    return [line.format(port=port) for line in lines]


def test_the_device_is_an_rnic_beside_a_roce_one(streams: Fabric) -> None:
    roce = Fabric(streams.tree, [], streams.prefix, streams.name)
    for fabric, words, node_type in ((streams, "iWARP (1)", "4: RNIC"),
                                     (roce, "InfiniBand (0)", "1: CA")):
        assert words in fabric.run_healthy("ibv_devinfo")
        assert node_type in fabric.run("cat /sys/class/infiniband/urnic0/node_type")


@pytest.mark.parametrize("server, client", [
    ("rping -s -V -C 20 -S 60000", "rping -c -a 127.0.0.1 -V -C 20 -S 60000"),
    ("rping -s -a :: -V -C 3", "rping -c -a ::1 -V -C 3"),
    ("rping -s -q -V -C 3", "rping -c -q -a 127.0.0.1 -V -C 3"),
    ("ucmatose -c 5", "ucmatose -c 5 -s 127.0.0.1"),
    ("rdma_server", "rdma_client -s 127.0.0.1"),
])
def test_librdmacm_example(iwarp: Fabric, server: str, client: str) -> None:
    iwarp.over_cm(*with_port(f"{server} -p {{port}}", f"{client} -p {{port}}"))
    iwarp.assert_carried()


@pytest.mark.parametrize("case", [
    "send_lat", "send_lat -e", "send_bw", "send_bw -a -n 6", "write_lat", "write_bw -a -n 6",
    "write_bw -b -q 4", "read_lat", "read_bw -a -n 6", "atomic_lat", "atomic_bw"])
def test_perftest(iwarp: Fabric, case: str) -> None:
    tool, _, flags = case.partition(" ")
    [command] = with_port(f"ib_{tool} -F -R -p {{port}} -n 200 {flags}")
    iwarp.over_cm(command, f"{command} 127.0.0.1")
    iwarp.assert_carried(at_least=400)


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(iwarp: Fabric, verb: str) -> None:
    [common] = with_port("fio --name=job --ioengine=rdma --port={port} --bs=64k --size=4m")
    iwarp.over_cm(f"{common} --rw=read --iodepth={64 if verb == 'send' else 1}",
                  f"{common} --rw=write --hostname=127.0.0.1 --verb={verb}")
    iwarp.assert_carried(at_least=4 << 20)


@pytest.mark.parametrize("provider", ["verbs -e msg", "'verbs;ofi_rxm' -e rdm"])
def test_libfabric(iwarp: Fabric, provider: str) -> None:
    command = f"fi_pingpong -c -I 20 -p {provider}"
    iwarp.over_tcp(f"{command} -B {{port}}", f"{command} -P {{port}} 127.0.0.1")
    iwarp.assert_carried(at_least=1 << 20)


def test_between_hosts_with_no_udp_port(hosts: list[Fabric]) -> None:
    for host in hosts:
        host.options.append("--transport=iwarp")
    for server, client in (("rping -s -V -C 5 -S 60000", "rping -c -V -C 5 -S 60000 -a"),
                           ("ib_read_bw -F -R -n 100", "ib_read_bw -F -R -n 100")):
        def is_listening() -> bool:
            assert run([*hosts[0].prefix[:4], "ss", "-Hlun"]) == ""
            return bool(hosts[0].stats()["listeners"])
        Fabric.healthy(run_pair(hosts[0].command(server), hosts[1].command(f"{client} 10.77.0.1"),
                                is_listening))
    hosts[1].assert_carried(at_least=6_000_000)


def test_it_listens_on_loopback_only_and_fabrics_never_meet(streams: Fabric) -> None:
    port = free_port()
    other = Fabric(streams.tree, streams.options, streams.prefix)
    server, client = f"rping -s -a :: -C 1 -p {port}", f"rping -c -a 127.0.0.1 -C 1 -p {port}"
    with started(streams.command(server)) as first:
        first.wait_until(lambda: bool(streams.stats()["listeners"]))
        sockets = run(["ss", "-Hltn", f"sport = {port}"]).splitlines()
        assert {line.split()[3] for line in sockets} == {f"127.0.0.1:{port}", f"[::1]:{port}"}
        rejection = other.attempt(client)[1]
        assert "status -111" in rejection and "nothing had failed" not in rejection
        other.over_cm(server, client)
        streams.run_healthy(client)
        first.finish()


def test_stats_show_the_path_and_the_peer(iwarp: Fabric) -> None:
    server, client = with_port("rping -s -p {port}", "rping -c -a 127.0.0.1 -p {port}")
    with started(iwarp.command(server)) as serving:
        serving.wait_until(lambda: bool(iwarp.stats()["listeners"]))
        with started(iwarp.command(client)) as connecting:
            path = "wire" if "--wire" in iwarp.options else "direct"
            connecting.wait_until(lambda: iwarp.stats()[path]["requests"] > 10)
            one, other = (member["qps"][0] for member in iwarp.stats()["members"])
            assert (one["path"], one["state"], one["peer_qp"]) == (path, "RTS", other["qp"])


@pytest.mark.parametrize("both_record", [True, False])
def test_tshark_reads_our_streams(streams: Fabric, scratch: Path, both_record: bool) -> None:
    capture = scratch / "all.pcap"
    recording = f"--pcap={capture}"
    with started(streams.command("ibv_asyncwatch", recording)) as keeps_capture:
        keeps_capture.wait_until(lambda: streams.stats()["processes"] == 1)
        for server, client in (("rping -s -C 2 -S 40001", "rping -c -C 2 -S 40001 -a 127.0.0.1"),
                               ("rping -s -C 1 -a ::", "rping -c -C 1 -a ::1"),
                               ("ib_atomic_lat -F -R -n 5", "ib_atomic_lat -F -R -n 5 127.0.0.1")):
            server, client = with_port(f"{server} -p {{port}}", f"{client} -p {{port}}")
            run_pair(streams.command(server, recording),
                     streams.command(client, *[recording] * both_record),
                     lambda: bool(streams.stats()["listeners"]))
        sent = streams.stats()["wire"]["packets_sent"]
        streams.attempt([streams.program("mistakes"), "remote-range"], recording)
    tshark = ["tshark", "-r", capture, "-o", "tcp.check_checksum:TRUE",
              "-o", "tcp.try_heuristic_first:TRUE", "--disable-protocol", "rpcordma",
              "--disable-protocol", "smb_direct"]
    details = run([*tshark, "-O", "iwarp_mpa,iwarp_ddp_rdmap"])
    assert details.count("(Good CRC32)") > sent and "Bad CRC32" not in details
    for words in ("Request frame header", "Reply frame header", "OpCode: Write", "OpCode: Send",
                  "OpCode: Read Request", "OpCode: Read Response", "OpCode: Atomic Request",
                  "OpCode: FetchAdd", "OpCode: Atomic Response", "Base or bounds violation"):
        assert words in details
    trouble = "_ws.malformed || tcp.checksum.status == 0 || tcp.analysis.retransmission"
    assert "127.0.0.1" not in run([*tshark, "-Y", f"{trouble} || tcp.analysis.lost_segment"])


@pytest.mark.parametrize("plan, complaint", [
    ("corrupt=20%", "an FPDU has a wrong CRC"), ("reset=@7", "being reset, as --faults"),
    ("reset=20%", "being reset")])
def test_a_faulty_stream_ends_on_both_sides(streams: Fabric, plan: str, complaint: str) -> None:
    server, client = with_port("rping -s -V -p {port}", "rping -c -a 127.0.0.1 -V -p {port}")
    with started(streams.command(server)) as serving:
        serving.wait_until(lambda: bool(streams.stats()["listeners"]))
        output = streams.attempt(client, "--faults", plan, "--seed", "1")[1]
        serving.wait_until(lambda: "DISCONNECT" in serving.output())
        assert complaint in output and "mismatch" not in output
        assert ("wrong CRC" in serving.output()) == plan.startswith("corrupt")


def test_a_delay_and_a_port_that_is_down_only_slow_a_stream(streams: Fabric) -> None:
    [command] = with_port("ib_read_lat -F -R -n 100 -p {port}")
    plan = "--faults=delay=2ms,port-down=100ms,port-up=300ms"
    output = run_pair(streams.command(command), streams.command(f"{command} 127.0.0.1", plan),
                      lambda: bool(streams.stats()["listeners"]))
    [fastest] = re.findall(r"^ 2 +100 +([\d.]+)", output, re.MULTILINE)
    assert float(fastest) > 1900


def test_a_fault_of_the_other_transport_is_refused(streams: Fabric, plain: Fabric) -> None:
    assert "loss is for RoCE's packets" in streams.attempt("true", "--faults", "loss=1%")[1]
    assert "--transport iwarp" in plain.attempt("true", "--faults", "reset=1%")[1]


EXPLANATIONS = {
    "no-receive": ["QP {peer_qp} refused an incoming SEND from QP {qp}",
                   "on iWARP that ends the connection (pid {pid})", "fix: post receives before"],
    "read-target": ["RDMA READ (wr_id 42) on QP {qp} failed: local protection error",
                    "was registered without IBV_ACCESS_REMOTE_WRITE", "on iWARP the peer writes"],
    "listener-first": ["QP {qp} cannot send yet", "let the side that called rdma_connect send"],
    "remote-range": ["it ends 1 byte past the peer's region: 3001 bytes at {target}",
                     "rkey {small_rkey} (pid {pid}) covers 3000 bytes from there"],
    "long-read": ["RDMA READ (wr_id 1) on QP {qp} failed: remote access error", "5 bytes past"],
    "peer-closed": ["QP {qp} has lost its connection with QP {peer_qp}", "the peer closed"],
    "no-listener": ["port 7001 of 127.0.0.1", "status -111", "listeners on iWARP port 7002"],
    "rejected": ["status -104", "called rdma_reject"],
}


@pytest.mark.parametrize("mistake", EXPLANATIONS)
def test_mistake(iwarp: Fabric, mistake: str) -> None:
    strict = ["--strict", "--strict-skip=memlock"] if mistake == "listener-first" else []
    _, output = iwarp.attempt([iwarp.program("mistakes"), mistake], *strict)
    numbers = dict(reversed(re.findall(r"(\w+)=(\w+)", output)))
    for words in EXPLANATIONS[mistake]:
        assert words.format(**numbers) in output


def test_a_program_that_connects_by_itself_is_pointed_to_the_cm(streams: Fabric) -> None:
    port = free_port()
    with started(streams.command(f"ibv_rc_pingpong -p {port}")) as server:
        server.wait_until(lambda: server.listens_on(port))
        streams.attempt(f"ibv_rc_pingpong -p {port} 127.0.0.1")
        assert server.popen.wait(60) != 0
        assert "only the connection manager can make" in server.output()


def test_strict_finds_misuse_and_passes_a_correct_program(iwarp: Fabric) -> None:
    program = iwarp.program("assumptions")
    strict = ["--strict", "--strict-skip=memlock,first-send"]
    status, output = iwarp.attempt([program, "send-buffers"], *strict)
    assert status != 0 and "strict (send-buffers)" in output
    iwarp.options += ["--strict", "--strict-skip=memlock"]
    iwarp.over_cm(*with_port("rping -s -V -C 5 -p {port}",
                             "rping -c -a 127.0.0.1 -V -C 5 -p {port}"))
