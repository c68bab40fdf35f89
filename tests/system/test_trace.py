"""`urnic run --trace`: what real programs leave in a trace, and what `urnic view` makes of it."""

import collections
import os
import re
import signal
import struct
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.processes import free_port, run, run_pair, started
from tests.system.fabric import Fabric
from tests.system.viewing import Op, attempt, ops_in, refusal, view

HEADER, CHUNK = 65536, 65536
PROCESS, POSTED, FETCHED, COMPLETED, POLLED, ACCESSED = 1, 4, 5, 6, 9, 13


def records(data: bytes) -> Iterator[tuple[int, int]]:
    """Each record's offset and kind, read as docs/trace-format.md says."""
    assert data[:12] == b"URNICTRC\1\0\0\0"
    for chunk in range(HEADER, len(data), CHUNK):
        offset = chunk + 8
        while offset < chunk + CHUNK and data[offset] != 0:
            kind, _, size = struct.unpack_from("<BBH", data, offset)
            yield offset, kind
            offset += (size + 7) // 8 * 8


def exercise(fabric: Fabric, words: str, *options: str | Path) -> None:
    program = f"{fabric.program('exerciser')} timeout=20 {words}"
    fabric.over_tcp(program + " port={port}", program + " 127.0.0.1:{port}", *options)


def by_requester(ops: list[Op]) -> list[list[str]]:
    summaries = collections.defaultdict(list)
    for op in ops:
        summaries[op.requester].append(op.summary())
    return sorted(summaries.values())


def test_every_request_has_its_life_recorded_and_no_payload(fabric: Fabric, scratch: Path) -> None:
    trace = scratch / "trace"
    exercise(fabric, "rounds=5 atomic-write=1", "--trace", trace)
    ops = ops_in(trace)
    assert len(ops) == 2 * 5 * 16 and {op.status for op in ops} == {"ok"}
    assert all(op.route.startswith("PSN" if fabric.options else "direct") for op in ops)
    assert {op.requester for op in ops} == {op.responder for op in ops}
    assert all(op.requester.startswith("exerciser[") for op in ops)
    moved = sum(int(op.details.split()[0]) for op in ops)
    assert moved == fabric.stats()["wire" if fabric.options else "direct"]["bytes"]

    kinds = collections.Counter(kind for _, kind in records(trace.read_bytes()))
    assert kinds[PROCESS] == 2 and kinds[POSTED] == kinds[FETCHED] == kinds[COMPLETED] == len(ops)
    assert kinds[POLLED] > 0 and kinds[ACCESSED] > 0
    assert "INIT to RTR, connected to QP" in view("--text", trace)


def test_a_trace_holds_none_of_the_messages(fabric: Fabric, scratch: Path) -> None:
    options = ["--trace", scratch / "trace"]
    ping = "rping -v -C 3 -S 200 -a 127.0.0.1"
    server, client = (fabric.command(ping + role, *options) for role in (" -s", " -c"))
    output = run_pair(server, client, lambda: bool(fabric.stats()["listeners"]))
    assert "ABCDEFGH" in output and b"CDEFGH" not in (scratch / "trace").read_bytes()
    ops = ops_in(scratch / "trace")
    assert ops[0].summary() == "CM CONNECT REQ, REP, RTU"
    assert (ops[0].requester, ops[0].responder) == (ops[1].requester, ops[1].responder)
    assert [op.kind for op in ops].count("RC READ") == 3


@pytest.mark.parametrize("qp_type", [2, 3, 4])
def test_a_trace_and_a_capture_agree(plain: Fabric, scratch: Path, qp_type: int) -> None:
    size = 900 if qp_type == 4 else 20_000
    exercise(plain, f"rounds=3 bytes={size} type={qp_type}", "--trace", scratch / "trace",
             "--pcap", scratch / "pcap")
    traced, captured = ops_in(scratch / "trace"), ops_in(scratch / "pcap")
    assert len(traced) == 2 * 3 * 16
    for ops in (traced, captured):
        for op in ops:
            op.requester = op.responder.split("/")[1]
    assert by_requester(traced) == by_requester(captured)
    assert not any("loss" in op.findings for op in traced + captured)
    assert "traces and captures apart" in refusal(scratch / "trace", scratch / "pcap", "--text")


def test_injected_faults_and_their_effects_are_shown(plain: Fabric, scratch: Path) -> None:
    plain.over_tcp("ib_write_bw -F -n 20 -s 16384 -u 20 -p {port}", "", "--trace",
                   scratch / "trace", "--faults", "drop=rc_write_middle@5")
    ops = ops_in(scratch / "trace")
    assert [op.summary() for op in ops] == ["RC WRITE 16384 B"] * 20
    assert [index for index, op in enumerate(ops) if "loss" in op.findings] == [2]
    assert ops[2].findings["fault"] == "1 fault injected: drop"
    assert ops[2].findings["loss"].startswith("1 packet lost: WRITE MIDDLE")
    assert "inferred" not in ops[2].findings["loss"]
    assert {"NAK", "retransmission"} <= ops[2].findings.keys()


@pytest.mark.parametrize("traced_side", [0, 1])
def test_one_side_is_enough(plain: Fabric, scratch: Path, traced_side: int) -> None:
    port = free_port()
    # One at a time, because a requester that is not traced splits the READs of a stream.
    lines = [f"ib_read_bw -F -n 9 -t 1 -s 9000 -u 20 -p {port}{host}"
             for host in ("", " 127.0.0.1")]
    commands = [plain.command(line, "--wire") for line in lines]
    commands[traced_side] = plain.command(lines[traced_side], "--trace", scratch / "trace")
    run_pair(commands[0], commands[1], port)
    ops = ops_in(scratch / "trace")
    assert [(op.summary(), op.findings) for op in ops] == [("RC READ 9000 B", {})] * 9
    assert (ops[0].requester, ops[0].responder)[traced_side].startswith("127.0.0.1/")


def test_a_later_run_is_added_and_other_files_are_left_alone(plain: Fabric, scratch: Path) -> None:
    trace = scratch / "trace"
    exercise(plain, "rounds=1", "--trace", trace)
    assert "adding to the trace" in run(plain.command("true", "--trace", trace))
    exercise(plain, "rounds=2", "--trace", trace, "--quiet")
    assert sorted(map(len, by_requester(ops_in(trace)))) == [16, 16, 32, 32]
    assert ops_in(trace, trace) == ops_in(trace)

    (scratch / "thesis").write_text("years of work")
    result = attempt("run", "--fabric", plain.name, "--trace", scratch / "thesis", "--", "true")
    assert result.returncode == 125 and "is not a trace" in result.stderr
    assert (scratch / "thesis").read_text() == "years of work"


def test_a_killed_process_leaves_a_readable_trace(fabric: Fabric, scratch: Path) -> None:
    trace, port = scratch / "trace", free_port()
    endless = f"ib_write_bw -F -t 1 -D 1000 -p {port}"
    with started(fabric.command(endless, "--trace", trace)) as server:
        server.wait_until(lambda: server.listens_on(port))
        with started(fabric.command(endless + " 127.0.0.1", "--trace", trace)) as client:
            client.wait_until(lambda: trace.stat().st_size > 8 * CHUNK)
            os.kill(client.popen.pid, signal.SIGKILL)
            client.popen.wait()
    ops = ops_in(trace)
    assert len(ops) == sum(kind == POSTED for _, kind in records(trace.read_bytes())) > 20
    assert {op.status for op in ops[:-1]} == {"ok"}


def test_the_limit_holds_and_is_reported(fabric: Fabric, scratch: Path) -> None:
    trace, port = scratch / "trace", free_port()
    line = f"ib_write_bw -F -s 64 -n 20000 -u 20 -p {port}"
    options = ["--trace", trace, "--trace-limit", "1"]
    output = run_pair(fabric.command(line, *options),
                      fabric.command(line + " 127.0.0.1", *options), port)
    assert "is at its limit of 1 MiB" in output and trace.stat().st_size <= 1 << 20
    assert view("--text", trace).startswith("note  the trace was at its size limit")
    ops = ops_in(trace)
    assert len(ops) > 1000 and not any(op.status == "failed" or "loss" in op.findings for op in ops)


def test_a_program_survives_the_truncation_of_its_trace(plain: Fabric, scratch: Path) -> None:
    trace, port = scratch / "trace", free_port()
    with started(plain.command(f"ib_write_bw -F -n 50 -p {port}", "--trace", trace)) as server:
        server.wait_until(lambda: server.listens_on(port))
        assert trace.stat().st_size > HEADER
        os.truncate(trace, 0)
        plain.run(f"ib_write_bw -F -n 50 -p {port} 127.0.0.1")
        assert "ends here: the file was truncated" in server.finish()


def test_a_process_that_cannot_open_the_trace_goes_on(plain: Fabric) -> None:
    output = run(plain.command("env URNIC_TRACE=/absent/trace ibv_devinfo"))
    assert "this process is not traced: cannot open" in output and "urnic0" in output


def test_hosts_with_different_clocks_share_a_timeline(hosts: list[Fabric], scratch: Path) -> None:
    traces = [scratch / "one", scratch / "two"]
    line = f"{hosts[0].program('exerciser')} rounds=2 bytes=5000 timeout=20"
    run_pair(hosts[0].command(line, "--trace", traces[0]),
             hosts[1].command(line + " 10.77.0.1:18600", "--trace", traces[1]), 18600)
    together = ops_in(*traces)
    assert len(together) == 2 * 2 * 16
    assert all(op.responder.startswith("exerciser[") and not op.findings for op in together)

    data = bytearray(traces[1].read_bytes())
    for offset, kind in records(bytes(data)):
        struct.pack_into("<q", data, offset + 8, struct.unpack_from("<q", data, offset + 8)[0]
                         - 3600 * 10**9)
        if kind == PROCESS:
            data[offset + 16] ^= 1
    traces[1].write_bytes(data)
    assert "was behind by about 3" in view("--text", *traces)
    assert sorted(map(repr, ops_in(*traces))) == sorted(map(repr, together))


# A stream's WRITEs of up to 64 KiB may go as one WRITE for each packet.
@pytest.mark.parametrize("size, parts", [(70000, set()), (30000, {4096, 1328})])
def test_a_loopback_capture_of_a_private_fabric(hosts: list[Fabric], scratch: Path, size: int,
                                                parts: set[int]) -> None:
    """Real batches, on another port than 4791, among TCP."""
    inside, capture = hosts[0].prefix[:4], scratch / "capture"
    local = Fabric(hosts[0].tree, ["--wire"], hosts[0].prefix)
    line = f"ib_write_bw -F -n 10 -s {size} -u 20 -p 18515"

    def bytes_written() -> int:
        text = attempt("view", "--text", capture).stdout
        return sum(map(int, re.findall(r"RC WRITE +(\d+) B.*  ok\n", text)))

    with started([*inside, "dumpcap", "-q", "-B", "64", "-i", "lo", "-w", capture]) as dumpcap:
        dumpcap.wait_until(lambda: "File:" in dumpcap.output())
        run_pair(local.command(line), local.command(line + " 127.0.0.1"), 18515)
        dumpcap.wait_until(lambda: bytes_written() == 10 * size)
    ops = ops_in(capture)
    assert {op.summary() for op in ops} <= {f"RC WRITE {each} B" for each in (size, *parts)}
    assert not any(op.findings for op in ops)
    sizes = run(["tshark", "-r", capture, "-T", "fields", "-e", "udp.length"]).split()
    assert any(each.isdigit() and int(each) > 8192 for each in sizes)
