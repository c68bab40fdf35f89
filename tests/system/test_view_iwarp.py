"""`urnic view` on iWARP: Soft-iWARP's captures however TCP cut them, and urnic's own recordings."""

import json
import random
from pathlib import Path

import pytest

from bench.processes import free_port, run, run_pair, started
from tests.system.capture_forms import FORMS, pcap, read_frames
from tests.system.fabric import Fabric
from tests.system.stream_forms import STREAM_FORMS
from tests.system.viewing import capture, ops_in, refusal, view

CONNECT = "CM CONNECT MPA request, MPA reply"
DISCONNECT = "CM DISCONNECT FIN, FIN"
PING = [f"iWARP {words} B" for words in ("SEND 16", "READ 64", "SEND 16", "SEND 16", "WRITE 64",
                                         "SEND 16")]

# From the commands in siw.list.
EXPECTED = {
    "iwarp-rping": [CONNECT, *PING, *PING, DISCONNECT],
    "iwarp-reject": ["CM CONNECT MPA request, MPA rejection, FIN, FIN failed"],
    "iwarp-send-write-read": [
        CONNECT, "iWARP SEND 0 B", "iWARP SEND 61 B", "iWARP SEND 32 B, solicited",
        "iWARP SEND 4099 B", "iWARP WRITE 0 B", "iWARP WRITE 61 B", "iWARP WRITE 4099 B",
        "iWARP READ 61 B", "iWARP READ 4099 B", DISCONNECT],
    "iwarp-terminate": [CONNECT, "iWARP WRITE 64 B", "iWARP WRITE 64 B failed", DISCONNECT],
}
FINDINGS = {
    "iwarp-reject": [{"failure": "the MPA reply rejects the connection"}],
    "iwarp-terminate": [{"failure": "Terminate 0x1100: the STag (rkey) is not valid"}],
}
RDMAP_NAMES = {0: "Write", 1: "Read Request", 2: "Read Response", 3: "Send", 5: "Send with SE",
               7: "Terminate"}


def summaries(*files: Path) -> list[str]:
    return [op.summary() for op in ops_in(*files)]


def test_each_capture_gives_its_operations_and_findings() -> None:
    assert {path.stem for path in capture("uc").parent.glob("iwarp*.pcap")} == set(EXPECTED)
    for name, expected in EXPECTED.items():
        ops = ops_in(capture(name))
        assert [op.summary() for op in ops] == expected, name
        assert [op.findings for op in ops if op.findings] == FINDINGS.get(name, []), name
        assert view("--text", capture(name)).count("note") == 1  # The count of its packets.


def test_tshark_finds_the_same_fpdus_at_the_same_times(scratch: Path) -> None:
    run(["mergecap", "-w", scratch / "all", *map(capture, EXPECTED)])
    fields = ["frame.time_relative", "tcp.srcport", "iwarp_rdma.opcode", "iwarp_ddp.msn"]
    lines = run(["tshark", "-r", scratch / "all", "-Y", "iwarp_mpa", "-T", "fields",
                 *(f"-e{field}" for field in fields)]).splitlines()
    rows = [line.split("\t") for line in lines if "\t" in line]
    theirs = []
    for time, port, opcode, msn in (row for row in rows if row[2]):
        name = RDMAP_NAMES[int(opcode, 0)]
        theirs.append((round((float(time) - float(rows[0][0])) * 1e6), f"port {port}",
                       f"{name} MSN {msn}" if msn and name != "Terminate" else name))

    events = json.loads(view("--perfetto", scratch / "all", "-o", "-"))["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events
               if event["name"] == "thread_name"}
    ours = [(round(event["ts"]), threads[event["tid"]], event["name"]) for event in events
            if event["ph"] == "i" and not event["name"].startswith(("MPA", "FIN"))]
    assert len(theirs) == 34 and sorted(ours) == theirs


@pytest.mark.parametrize("form", [form for form in FORMS if form != "batches"])
def test_the_form_of_the_file_changes_nothing(form: str, scratch: Path) -> None:
    for name in EXPECTED:
        FORMS[form](capture(name), scratch / "rewritten")
        assert ops_in(scratch / "rewritten") == ops_in(capture(name)), name


@pytest.mark.parametrize("form", STREAM_FORMS)
def test_what_tcp_does_changes_no_operation(form: str, scratch: Path) -> None:
    file = scratch / "rewritten"
    for name, expected in EXPECTED.items():
        for seed in range(5):
            frames = STREAM_FORMS[form](read_frames(capture(name)), random.Random(seed))
            file.write_bytes(pcap(frames))
            ops = ops_in(file)
            assert sorted(op.summary() for op in ops) == sorted(expected), (name, seed)
            kinds = {kind for op in ops for kind in op.findings} - {"failure"}
            assert kinds <= ({"retransmission"} if form == "overlapping" else set())
            assert ops[0].requester.startswith("[fd79::" if form == "on_ipv6" else "10.79.0.3:")


def test_a_connection_may_be_in_several_files(scratch: Path) -> None:
    whole, frames = capture("iwarp-rping"), read_frames(capture("iwarp-rping"))
    (scratch / "first").write_bytes(pcap(frames[:12]))
    (scratch / "second").write_bytes(pcap(frames[12:]))
    assert ops_in(scratch / "first", scratch / "second") == ops_in(whole)
    assert ops_in(whole, whole) == ops_in(whole)


def test_what_a_capture_lacks_is_named(scratch: Path) -> None:
    cut, name = scratch / "cut", "iwarp-send-write-read"
    run(["editcap", capture(name), cut, "1-21"])
    assert summaries(cut) == ["iWARP WRITE at least 1243 B", *EXPECTED[name][-3:]]
    assert "without a captured MPA handshake" in view("--text", cut)

    run(["editcap", capture(name), cut, "14"])
    assert summaries(cut) == EXPECTED[name] and "gap" in ops_in(cut)[4].findings
    assert "1448 bytes of iWARP streams in segments that were not" in view("--text", cut)

    run(["editcap", "-s", "68", capture(name), cut])
    assert "too short to tell whether it is iWARP" in refusal(cut, "--text")


def ping(server: Fabric, client: Fabric, options: list[list[str]], address: str = "127.0.0.1",
         size: int = 64) -> None:
    line = f"rping -C 2 -S {size} -p {free_port()}"
    run_pair(server.command(f"{line} -s -a {address}", *options[0]),
             client.command(f"{line} -c -a {address}", *options[1]),
             lambda: bool(server.stats()["listeners"]))


def requests_in(*files: Path) -> list[str]:
    """The requests of a connection that opens and closes without errors."""
    first, *requests, last = ops_in(*files)
    assert first.summary().startswith(CONNECT) and last.kind == "CM DISCONNECT"
    assert not any(op.findings or op.status != "ok" for op in (first, *requests, last))
    return [op.summary() for op in requests]


def test_a_trace_names_both_ends_on_each_path(iwarp: Fabric, scratch: Path) -> None:
    trace = scratch / "trace"
    ping(iwarp, iwarp, [[f"--trace={trace}"]] * 2)
    assert requests_in(trace) == PING * 2
    ops = ops_in(trace)
    assert all(op.route.endswith(("FPDU", "FPDUs") if "--wire" in iwarp.options else "direct")
               for op in ops[1:-1])
    ends = {end for op in ops for end in (op.requester, op.responder)}
    assert len(ends) == 2 and all(end.startswith("rping[") for end in ends)


@pytest.mark.parametrize("recorded_side", [0, 1])
def test_one_side_s_trace_and_capture_agree(streams: Fabric, scratch: Path,
                                            recorded_side: int) -> None:
    trace, file = scratch / "trace", scratch / "pcap"
    options: list[list[str]] = [[], []]
    options[recorded_side] = [f"--trace={trace}", f"--pcap={file}"]
    ping(streams, streams, options, "::1", 60000)
    expected = [words.replace(" 64 ", " 60000 ") for words in PING * 2]
    assert requests_in(trace) == requests_in(file) == expected
    assert [op.route for op in ops_in(trace)] == [op.route for op in ops_in(file)]


def test_hosts_with_a_trace_each_share_a_timeline(hosts: list[Fabric], scratch: Path) -> None:
    traces = [scratch / "server", scratch / "client"]
    for host in hosts:
        host.options.append("--transport=iwarp")
    ping(hosts[0], hosts[1], [[f"--trace={trace}"] for trace in traces], "10.77.0.1")
    assert requests_in(*traces) == PING * 2
    assert all(op.responder.startswith("rping[") for op in ops_in(*traces))


def test_atomics_are_rebuilt(streams: Fabric, scratch: Path) -> None:
    streams.options += [f"--trace={scratch / 'trace'}"]
    line = f"ib_atomic_bw -F -R -A CMP_AND_SWAP -n 50 -p {free_port()}"
    run_pair(streams.command(line, f"--pcap={scratch / 'pcap'}"),
             streams.command(f"{line} 127.0.0.1"), lambda: bool(streams.stats()["listeners"]))
    for file in ("trace", "pcap"):
        assert summaries(scratch / file).count("iWARP COMPARE SWAP 8 B") == 50


@pytest.mark.parametrize("mistake, kind, in_trace, in_capture", [
    ("remote-range", "iWARP WRITE", "the range reaches outside the rkey's region", "0x1101"),
    ("long-read", "iWARP READ", "the range reaches outside the rkey's region", "0x0101"),
    ("no-receive", "iWARP SEND", "no receive is posted", "0x1202"),
    ("rejected", "CM CONNECT", "reply rejects", "reply rejects")])
def test_a_mistake_fails_one_operation(streams: Fabric, scratch: Path, mistake: str, kind: str,
                                       in_trace: str, in_capture: str) -> None:
    streams.attempt([streams.program("mistakes"), mistake], f"--trace={scratch / 'trace'}",
                    f"--pcap={scratch / 'pcap'}")
    for file, words in (("trace", in_trace), ("pcap", in_capture)):
        [failed] = [op for op in ops_in(scratch / file) if op.status == "failed"]
        assert failed.kind == kind and words in failed.findings["failure"], file


def test_a_corrupted_fpdu_is_found(streams: Fabric, scratch: Path) -> None:
    line, trace = f"rping -a 127.0.0.1 -S 20000 -p {free_port()}", f"--trace={scratch / 'trace'}"
    with started(streams.command(f"{line} -s", trace, f"--pcap={scratch / 'pcap'}")) as server:
        server.wait_until(lambda: bool(streams.stats()["listeners"]))
        streams.attempt(f"{line} -c", trace, "--faults=corrupt=20%", "--seed=1")
        server.wait_until(lambda: "DISCONNECT" in server.output())
    for file in ("trace", "pcap"):
        [failed] = [op for op in ops_in(scratch / file) if op.status == "failed"]
        assert "0x2002" in failed.findings["failure"] and "bad CRC" in failed.findings, file
