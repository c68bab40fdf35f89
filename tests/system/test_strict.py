"""`--strict`, `--shuffle`, and the smaller adapter of `--limit` and `--without`."""

import re
import signal

import pytest

from bench.processes import ROOT
from tests.system.fabric import Fabric

FOUND, FAILED = 66, 1

# Each case's check, the status that it ends with, and what urnic says.
CASES = {
    "keys": ("keys", FAILED, "is that region's lkey"),
    "send-buffers": ("send-buffers", FOUND, "the buffer of RDMA WRITE (wr_id 42)"),
    "send-slots": ("send-slots", FAILED, "wr_id 5 on QP"),
    "completion-fields": ("completion-fields", FAILED, "the failed completion of wr_id 42"),
    "sizes": ("sizes", FAILED, "8 inline bytes, but the QP was created with max_inline_data 0"),
    "addresses": ("addresses", FAILED, "an address has is_global 0"),
    "address-port": ("addresses", FAILED, "an address has port_num 0"),
    "wake-ups": ("wake-ups", FAILED, "an event with no completion behind it"),
    "receive-buffers": ("receive-buffers", FAILED, "land only when its completion is polled"),
    "read-order": ("read-order", FAILED, "may overtake the READ (wr_id 41)"),
    "lifetimes": ("lifetimes", FOUND, "while the receive (wr_id 42)"),
    "lifetimes-of-sends": ("lifetimes", FOUND, "while RDMA WRITE (wr_id 42)"),
    "memlock": ("memlock", FAILED, "pin 32 KiB on top of 64 KiB, but `ulimit -l` is 64"),
}
# Node's own buffer is larger than the limit that tests run with.
STRICT = ["--strict", "--strict-skip=memlock"]


def outcome(fabric: Fabric, words: str, *options: str) -> tuple[int, str]:
    return fabric.attempt([fabric.program("assumptions"), *words.split()], *options)


def assert_passes(fabric: Fabric, words: str, *options: str) -> None:
    status, output = outcome(fabric, words, *options)
    assert status == 0 and "urnic:" not in output, output


@pytest.mark.parametrize("case", CASES)
def test_assumption(fabric: Fabric, case: str) -> None:
    check, status, words = CASES[case]
    strict = STRICT[:1] if check == "memlock" else STRICT
    assert_passes(fabric, case)
    assert_passes(fabric, f"{case} corrected")
    assert_passes(fabric, f"{case} corrected", *strict)
    # A request that other checks hold back would fail if the program lingered after deregistering.
    holding = ",send-buffers,read-order" if case == "lifetimes-of-sends" else ""
    assert_passes(fabric, case, *strict, f"--strict-skip={check}{holding}")
    caught = outcome(fabric, case, *strict)
    assert caught[0] == status and f"strict ({check})" in caught[1] and words in caught[1], caught


def test_depths_are_exact(plain: Fabric) -> None:
    assert_passes(plain, "depths")
    assert_passes(plain, "depths corrected", *STRICT)
    assert "it was created for 3" in outcome(plain, "depths", *STRICT)[1]


def test_timeouts_count_for_a_stopped_local_peer(plain: Fabric) -> None:
    plain.options = ["--wire"]
    assert_passes(plain, "timeouts")
    assert_passes(plain, "timeouts corrected", *STRICT)
    assert_passes(plain, "timeouts", *STRICT, "--strict-skip=timeouts")
    assert "it was stopped, too slow" in outcome(plain, "timeouts", *STRICT)[1]


def test_a_finding_names_the_line_that_posted(plain: Fabric) -> None:
    source = (ROOT / "tests/programs/assumptions.cpp").read_text().splitlines()
    [line] = [number for number, text in enumerate(source, 1) if "status = ibv_post_send" in text]
    status, output = outcome(plain, "send-buffers", *STRICT, "--quiet")
    assert status == FOUND and re.search(rf"posted at \S*assumptions.cpp:{line} in ", output)


def test_a_finding_in_a_grandchild_counts_and_a_signal_stays_a_signal(plain: Fabric) -> None:
    program = plain.program("assumptions")
    assert plain.attempt(["sh", "-c", f"{program} lifetimes; true"], *STRICT)[0] == FOUND
    assert plain.attempt("sh -c 'kill $$'", *STRICT)[0] == -signal.SIGTERM


def test_shuffle(fabric: Fabric) -> None:
    assert_passes(fabric, "shuffle")
    assert_passes(fabric, "shuffle", *STRICT)
    assert_passes(fabric, "shuffle corrected", "--shuffle")
    _, output = outcome(fabric, "shuffle", "--shuffle")
    assert "the end of a message came before its start" in output


@pytest.mark.parametrize("option, reason", [
    ("--limit=max_sge=2", "max_send_sge is 30, but the limit is 2"),
    ("--without=srq", "ibv_create_srq failed with EOPNOTSUPP"),
    ("--without=atomics", "ibv_post_send failed with EOPNOTSUPP"),
])
def test_a_smaller_adapter(plain: Fabric, option: str, reason: str) -> None:
    assert_passes(plain, "smaller")
    assert_passes(plain, "smaller corrected", option)
    status, output = outcome(plain, "smaller", option)
    assert status == FAILED and reason in output


@pytest.mark.parametrize("options", ["atomic-write=1", "type=3", "type=4 bytes=4096"])
def test_every_byte_survives_strict_and_shuffle(fabric: Fabric, options: str) -> None:
    command = f"{fabric.program('exerciser')} rounds=10 timeout=18 {options}"
    shuffle = ["--shuffle"] if fabric.options else []
    fabric.over_tcp(f"{command} port={{port}}", f"{command} 127.0.0.1:{{port}}", *STRICT, *shuffle)
