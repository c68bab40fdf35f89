"""Each mistake's explanation names its true cause and the right numbers, on both paths."""

import re

import pytest

from bench.processes import ROOT, run
from tests.system.fabric import Fabric

WRITE = "RDMA WRITE (wr_id 42) on QP {qp} failed: "
RETRIES = WRITE + "transport retry counter exceeded"
REFUSED = WRITE + "remote access error"

# The names in braces are numbers that the program prints.
EXPLANATIONS = {
    "wrong-gid": [RETRIES, "192.0.2.77 is not on this host", "GID 0 is 127.0.0.1"],
    "wrong-qp-number": [RETRIES, "no process of this fabric has that QP",
                        "the QP that is connected to this one is {peer_qp} (pid {pid})"],
    "peer-has-wrong-qp-number": [RETRIES, "has dest_qp_num 0x123, but this QP is {qp}"],
    "wrong-psn": [RETRIES, "sq_psn is 0x10 (16)", "QP {peer_qp} (pid {pid}), has rq_psn 0x100"],
    "peer-not-ready": [RETRIES, "QP {peer_qp} (pid {pid}), is not ready: it is in INIT"],
    "peer-destroyed": [RETRIES, "process {pid} has destroyed QP {peer_qp}"],
    "peer-exited": [RETRIES, "process {pid}, which had QP {peer_qp}, has exited"],
    "peer-exited-timeout-0": ["process {pid}, which had QP {peer_qp}, has exited"],
    "peer-exited-timeout-20": ["process {pid}, which had QP {peer_qp}, has exited"],
    "read-depth-0": ["a depth of 0 for READs", "fix: set max_rd_atomic here"],
    "cm-read-depth-0": ["a depth of 0 for READs", "fix: in rdma_conn_param, set initiator_depth"],
    "cm-no-receive": ["(rnr_retry_count 0)", "set rnr_retry_count to 7 in the receiver's"],
    "cm-used-id": ["an id serves only one", "take a new one from rdma_create_id"],
    "cm-unanswered-disconnect": ["status -110", "the peer did not answer rdma_disconnect"],
    "missing-attribute": ["EINVAL: the move from RESET to INIT also needs IBV_QP_ACCESS_FLAGS"],
    "illegal-attribute": ["the move from RESET to INIT does not take IBV_QP_QKEY"],
    "illegal-transition": ["cannot go from RESET to RTS"],
    "bad-value": ["in the move from RESET to INIT, port_num is 0"],
    "queue-too-deep": ["max_send_wr is 100000, but the limit is 32768"],
    "inline-too-large": ["max_inline_data is 5000, but the limit is 1024"],
    "too-many-sges": ["max_recv_sge is 99, but the limit is 30"],
    "send-queue-full": ["ENOMEM: the send queue of QP {qp} is full (max_send_wr 4)",
                        "unfinished requests: 1; finished but not polled: 3; "
                        "unsignalled among them: 1"],
    "post-too-many-sges": ["has 5 SGEs, but the QP's max_send_sge is 4"],
    "post-inline-too-long": ["125 bytes are to go inline, but the QP's max_inline_data is 124"],
    "wrong-lkey": [WRITE + "local protection error", "SGE 0 of the request has 8 bytes at {buffer}",
                   "lkey 0x1234 names no region", "has lkey {lkey}"],
    "wrong-domain": ["belongs to protection domain 2, but the QP to domain 1"],
    "local-range": ["ends 10 bytes past its region: 110 bytes at {buffer}", "covers 100 bytes"],
    "local-right": ["was registered without IBV_ACCESS_LOCAL_WRITE"],
    "receive-lkey": ["SGE 1 of the receive (wr_id 7) has 4 bytes at {target}",
                     "lkey 0x1234 (pid {pid}) names no region"],
    "remote-range": [REFUSED, "it ends 1 byte past the peer's region: 3001 bytes at {target}",
                     "rkey {small_rkey} (pid {pid}) covers 3000 bytes from there",
                     "QP {peer_qp} refused an incoming RDMA WRITE from QP {qp}"],
    "long-read": ["it ends 5 bytes past the peer's region: 1048576 bytes"],
    "remote-right": [REFUSED, "(pid {pid}) was registered without IBV_ACCESS_REMOTE_WRITE; "
                              "it has IBV_ACCESS_REMOTE_READ"],
    "qp-right": ["QP (pid {pid}) lacks IBV_ACCESS_REMOTE_WRITE"],
    "stale-rkey": [REFUSED, "rkey {small_rkey} (pid {pid}) was deregistered; it covered 3000"],
    "wrong-rkey": [REFUSED, "rkey 0x1234 (pid {pid}) names no region", "has rkey {rkey}"],
    "old-window-key": [REFUSED, "is an old key of the window", "whose key is now {window_rkey}"],
    "window-bound-twice": ["the window is still bound", "fix: invalidate a type 2 window"],
    "keyless-fence": ["UCX 1.16 and later", "fix: set UCX_FENCE_MODE=weak"],
    "own-rkey": [REFUSED, "{lkey} is this process's own rkey"],
    "swapped-rkey": [REFUSED, "byte-swapped it is {rkey}"],
    "swapped-address": [REFUSED, "byte-swapped, the address is {target}, which would fit"],
    "no-receive": ["SEND (wr_id 42) on QP {qp} failed: RNR retry counter exceeded",
                   "the receive queue of QP {peer_qp} (pid {pid}) is empty", "asked 3 times in"],
    "no-receive-for-ever": ["SEND (wr_id 42) on QP {qp} has waited 2.",
                            "the SRQ of QP {peer_qp} (pid {pid}) is empty"],
    "flood-of-flushes": ["lkey 0x1234 names no region", "5 later requests were flushed"],
    "own-flush": ["wr_id 42 on QP {qp} was flushed, and nothing had failed"],
    "receive-too-small": ["the message has 20000 bytes, but the receive with wr_id 7 (pid {pid}) "
                          "holds 5000 bytes"],
    "no-room-for-header": ["the datagram has 100 bytes", "holds 100 bytes", "so it needs 140"],
    "datagram-without-receive": ["QP {peer_qp} dropped an incoming datagram", "no receive"],
    "wrong-qkey": ["QP {peer_qp} dropped a datagram from QP {qp}",
                   "Q_Key 0x2222, but the QP has 0x11111111"],
    "datagram-to-nobody": ["message for QP 0xfe0001 was dropped"],
    "cq-overrun": ["a CQ of QP {qp} has overrun", "its 3 completions were all unpolled"],
    "unacknowledged-events": ["ibv_destroy_cq has waited", "took 2 events from the CQ at {cq}"],
    "no-listener": ["port 7001 of 127.0.0.1", "status 8", "nobody listens there",
                    "it has listeners on port 7002 of 127.0.0.1"],
    "rejected": ["status 28", "called rdma_reject"],
    "no-device": ["192.0.2.77 is not on this host; give `urnic run` an --interface"],
    "register-unmapped": ["EFAULT: cannot register 8192 bytes at {buffer}", "is not mapped"],
    "register-read-only": ["{buffer} is read-only, but write access was asked for"],
    "mtus-differ": ["the requester has 4096, and the responder (pid {pid}) has 1024"],
    "mtus-differ-in-a-read": ["the requester has 4096, and the responder (pid {pid}) has 1024"],
    "read-depths-differ": ["(pid {pid}) takes 1 READ at once", "max_rd_atomic is 16"],
    "abort": ["ibv_create_cq failed with EINVAL: cqe is 1073741824"],
    "crash": ["ibv_create_cq failed with EINVAL: cqe is 1073741824"],
}


@pytest.mark.parametrize("mistake", EXPLANATIONS)
def test_mistake(fabric: Fabric, mistake: str) -> None:
    _, output = fabric.attempt(["prlimit", "--core=0", fabric.program("mistakes"), mistake])
    numbers = dict(reversed(re.findall(r"(\w+)=(\w+)", output)))
    said = "\n".join(line for line in output.splitlines() if line.startswith("urnic: "))
    for words in EXPLANATIONS[mistake]:
        assert words.format(**numbers) in said
    assert "Flushed Error" not in said
    assert not (mistake.startswith("cm-") and re.search(r"max_rd_atomic|rnr_retry\b", said))
    headlines = re.findall(r"^urnic: (\S.*?)(?:0x\w+|$)", said, re.MULTILINE)
    assert len(headlines) == len(set(headlines)) or mistake == "no-room-for-header"


def test_a_program_that_only_probes_gets_no_explanation(fabric: Fabric) -> None:
    assert fabric.attempt([fabric.program("mistakes"), "probe"]) == (0, "")


def test_datagrams_for_a_peer_that_has_finished_are_not_reported(fabric: Fabric) -> None:
    status, output = fabric.attempt([fabric.program("mistakes"), "datagram-after-the-end"])
    assert status == 0 and "urnic:" not in output, output


@pytest.mark.parametrize("mistake", ["remote-range", "bad-value", "wrong-qkey", "no-listener"])
def test_quiet(plain: Fabric, mistake: str) -> None:
    assert "urnic:" not in plain.attempt([plain.program("mistakes"), mistake], "--quiet")[1]


def test_the_page_of_errors_is_the_table(plain: Fabric) -> None:
    assert run([plain.program("errors_page")]) == (ROOT / "docs/errors.md").read_text()
