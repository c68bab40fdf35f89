"""The Linux kernel's captures give the operations that made them, however they were saved."""

import gzip
import json
from pathlib import Path

import pytest

from bench.processes import run
from tests.system.capture_forms import FORMS, pcap, read_frames
from tests.system.fabric import SHARED
from tests.system.viewing import capture, ops_in, refusal, view


def each(kind: str, *sizes: int) -> list[str]:
    return [f"{kind} {size} B" for size in sizes]


CONNECT = "CM CONNECT REQ, REP, RTU"
DISCONNECT = "CM DISCONNECT DREQ, DREP"
PING = ["RC SEND 16 B", "RC READ 64 B", "RC SEND 16 B", "RC SEND 16 B", "RC WRITE 64 B",
        "RC SEND 16 B"]

# From the captures' README and the commands in rxe.list.
EXPECTED = {
    "rc-send-single": [*each("RC SEND", 0, 1, 2, 3, 64, 1024), "RC SEND with immediate 13 B",
                       "RC SEND 32 B, solicited"],
    "rc-send-multi": [*each("RC SEND", 1025, 2048, 4099), "RC SEND with immediate 3000 B"],
    "rc-send-long": ["RC SEND 40000 B"],
    "rc-write": each("RC WRITE", 0, 61, 1024, 4099),
    "rc-write-imm": each("RC WRITE with immediate", 0, 61, 3001),
    "rc-read": [*each("RC READ", 0, 61, 2048, 4099), "RC SEND 8 B"],
    "rc-atomics": ["RC FETCH ADD 8 B", *each("RC COMPARE SWAP", 8, 8)],
    "rc-atomic-write": ["RC ATOMIC WRITE 8 B", "RC READ 8 B"],
    "rc-psn-wrap": ["RC WRITE 2048 B", "RC READ 3000 B", "RC FETCH ADD 8 B", "RC SEND 100 B"],
    "rc-tclass": ["RC SEND 61 B"],
    "rc-ipv6": ["RC SEND 61 B", "RC WRITE 2000 B", "RC READ 2000 B"],
    "uc": [*each("UC SEND", 61, 2500), "UC SEND with immediate 10 B", *each("UC WRITE", 61, 2500),
           *each("UC WRITE with immediate", 10, 2500)],
    "ud": [*each("UD SEND", 0, 61, 1024), "UD SEND with immediate 10 B"],
    "rc-nak-rnr": ["RC SEND 64 B"],
    "rc-nak-access": ["RC WRITE 64 B", "RC WRITE 64 B failed", "RC SEND 8 B flushed"],
    "rc-nak-too-long": ["RC SEND 64 B failed"],
    "rc-loss-request": ["RC WRITE 8192 B", "RC SEND 8192 B", "RC WRITE 8192 B",
                        *each("RC SEND", 64, 64)],
    "rc-loss-response": [*each("RC READ", 6000, 6000), *each("RC FETCH ADD", 8, 8, 8, 8),
                         *each("RC SEND", 64, 64), *each("RC WRITE", 64, 64)],
    "cm-rping": [CONNECT, *PING, *PING, DISCONNECT],
    "cm-rping-ipv6": [CONNECT, *PING, DISCONNECT],
    "cm-private-data": [CONNECT, "RC SEND 64 B", DISCONNECT],
    "cm-reject-consumer": ["CM CONNECT REQ, REJ failed"],
    "cm-reject-no-listener": ["CM CONNECT REQ, REJ failed"],
    "cm-sidr": ["CM RESOLVE SIDR REQ, SIDR REP", "UD SEND 64 B"],
}

# By capture and operation, how each finding begins. There are no others.
FINDINGS = {
    ("rc-nak-rnr", 0): {"RNR": "5 attempts", "retransmission": "5 packets"},
    ("rc-nak-access", 1): {"failure": "IBV_WC_REM_ACCESS_ERR", "NAK": "1 "},
    ("rc-nak-too-long", 0): {"failure": "IBV_WC_REM_OP_ERR", "NAK": "1 "},
    ("rc-loss-request", 1): {
        "loss": "2 packets lost: SEND FIRST PSN 264, SEND MIDDLE PSN 267 (inferred)",
        "NAK": "2 ", "timeout": "1 wait", "retransmission": "11 "},
    ("rc-loss-request", 2): {"loss": "1 packet lost: WRITE MIDDLE PSN 278 (inferred)",
                             "NAK": "1 ", "timeout": "1 wait", "retransmission": "2 "},
    ("rc-loss-response", 0): {"loss": "5 ", "timeout": "3 waits", "retransmission": "14 "},
    ("rc-loss-response", 1): {"loss": "9 ", "timeout": "5 waits", "retransmission": "20 "},
    ("rc-loss-response", 5): {"timeout": "1 wait", "retransmission": "1 packet sent again: FETCH"},
    ("cm-reject-consumer", 0): {"failure": "reason 28"},
    ("cm-reject-no-listener", 0): {"failure": "reason 8"},
}


def test_each_capture_gives_its_operations_and_findings() -> None:
    names = {path.stem for path in capture("uc").parent.glob("*.pcap")}
    assert {name for name in names if not name.startswith("iwarp")} == set(EXPECTED)
    for name, expected in EXPECTED.items():
        ops = ops_in(capture(name))
        assert [op.summary() for op in ops] == expected, name
        for index, op in enumerate(ops):
            wanted = FINDINGS.get((name, index), {})
            assert op.findings.keys() == wanted.keys(), (name, index)
            assert all(op.findings[kind].startswith(wanted[kind]) for kind in wanted), op


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_file_changes_nothing(form: str, scratch: Path) -> None:
    for name in EXPECTED:
        FORMS[form](capture(name), scratch / "rewritten")
        ops, original = ops_in(scratch / "rewritten"), ops_in(capture(name))
        if form == "batches":
            # A batch has one time, and so hides the waits between its packets.
            for op in (*ops, *original):
                op.findings.pop("timeout", None)
        assert ops == original, name


@pytest.mark.parametrize("form", ["pcapng", "nanoseconds", "big-endian pcap", "big-endian pcapng"])
def test_times_are_kept(form: str, scratch: Path) -> None:
    FORMS[form](capture("rc-nak-rnr"), scratch / "rewritten")
    assert "  441 ms  ok" in view("--text", scratch / "rewritten")


def test_all_captures_at_the_same_time_are_kept_apart(scratch: Path) -> None:
    files = [scratch / name for name in EXPECTED]
    for index, file in enumerate(files):
        frames = read_frames(capture(file.name))
        start = frames[0][0] - 3000 * index
        file.write_bytes(pcap([(time - start, frame) for time, frame in frames]))
    run(["mergecap", "-w", scratch / "all", *files, capture("iwarp-rping")])
    apart = sorted(map(repr, (op for file in [*files, capture("iwarp-rping")]
                              for op in ops_in(file))))
    assert sorted(map(repr, ops_in(scratch / "all"))) == apart


def test_a_start_in_mid_message_and_a_cut_off_end(scratch: Path) -> None:
    cut = scratch / "cut"
    run(["editcap", capture("rc-send-multi"), cut, "1-8"])
    assert [op.summary() for op in ops_in(cut)] == [
        "RC SEND at least 2051 B", "RC SEND with immediate 3000 B"]
    run(["editcap", capture("rc-read"), cut, "1-9"])
    assert [op.summary() for op in ops_in(cut)] == ["RC READ at least 3075 B", "RC SEND 8 B"]

    whole = capture("rc-send-multi").read_bytes()
    cut.write_bytes(whole[:-500])
    assert "cut off in the middle of a packet" in view("--text", cut)
    assert [op.summary() for op in ops_in(cut)][2:] == [
        "RC SEND 4099 B", "RC SEND at least 2048 B unfinished"]
    cut.write_bytes(gzip.compress(whole, 0)[:-500])
    assert "gzip stream that is cut off" in view("--text", cut)
    assert len(ops_in(cut)) == 4


def test_a_snap_length_that_leaves_only_the_bth(scratch: Path) -> None:
    for name in ("rc-write", "rc-read", "rc-psn-wrap"):
        run(["editcap", "-s", "58", capture(name), scratch / "short"])
        assert [op.summary() for op in ops_in(scratch / "short")] == EXPECTED[name]


def test_what_cannot_be_read_is_named(scratch: Path) -> None:
    file = scratch / "file"
    frames = read_frames(capture("rc-write"))
    for content, cause in [
        (b"", "is empty"), (b"hello, world", "neither a urnic trace nor"),
        (bytes.fromhex("28b52ffd0000"), "zstd"), (pcap([]), "holds no packets"),
        (pcap([])[:10], "cut off in its header"), (pcap(frames, 147), "(number 147)"),
        (pcap([(at, frame[:12] + b"\x89\x15" + frame[14:]) for at, frame in frames]),
         "hold no valid packet"),
        (b"URNICTRC\x63" + bytes(5000), "version 99"),
    ]:
        file.write_bytes(content)
        assert cause in refusal(file, "-o", scratch / "page")
    run(["editcap", "-s", "50", capture("rc-write"), file])
    assert "snap length of 128" in refusal(file, "--text")
    assert "No such file" in refusal(scratch / "absent", "--text")
    assert "is a directory" in refusal(SHARED, "--text")
    assert "not a range" in refusal(capture("uc"), "--text", "--ops", "5-2")
    assert "only 7 operations" in refusal(capture("uc"), "--text", "--ops", "8")
    assert list(scratch.iterdir()) == [file]


def test_a_recording_is_never_overwritten(scratch: Path) -> None:
    file = scratch / "file"
    file.write_bytes(capture("uc").read_bytes())
    assert "would be lost" in refusal(file, "-o", file)
    assert file.read_bytes() == capture("uc").read_bytes()


def test_perfetto_gets_a_slice_for_each_operation() -> None:
    events = json.loads(view("--perfetto", capture("rc-nak-access"), "-o", "-"))["traceEvents"]
    begun, ended = ([event for event in events if event["ph"] == phase] for phase in "be")
    assert [(event["name"], event["args"]["status"]) for event in begun] == [
        ("WRITE", "ok"), ("WRITE", "failed"), ("SEND", "flushed")]
    assert [event["id2"] for event in begun] == [event["id2"] for event in ended]
    times = [time for time, _ in read_frames(capture("rc-nak-access"))]
    assert ended[0]["ts"] - begun[0]["ts"] == times[1] - times[0]
    assert "NAK (remote access error) PSN 257" in [event["name"] for event in events]
    assert {event["args"]["name"] for event in events if event["ph"] == "M"} == {
        "10.79.0.2", "10.79.0.3", "QP 0x2e", "QP 0x1f"}
