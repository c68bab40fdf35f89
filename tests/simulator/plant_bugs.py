"""Plants protocol bugs in the engines, one at a time, and checks that the simulator finds each."""

import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/debug"
SEEDS = 3000


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug("a repeated atomic runs again", "adapter/transport/roce/engine/responder.cpp",
        "if (saved.psn == psn) send_word_response(psn, request.operation, saved.original);",
        "uint64_t old = 0; if (saved.psn != psn) continue;"
        "qp_.responder().execute(request, {}, old);"
        "send_word_response(psn, request.operation, saved.original);"),
    Bug("a repeated atomic gets another's result", "adapter/transport/roce/engine/responder.cpp",
        "request.operation, saved.original);",
        "request.operation, atomic_results_.back().original);"),
    Bug("a duplicate is not acknowledged", "adapter/transport/roce/engine/responder.cpp", "return owe_ack();", "return;"),
    Bug("a packet after a gap is accepted", "adapter/transport/roce/engine/responder.cpp",
        "if (psn > expected_) return answer_gap(psn);",
        "if (psn > expected_ + 1) return answer_gap(psn);"),
    Bug("an ACK covers one PSN too many", "adapter/transport/roce/engine/responder.cpp",
        "const wire::Packet ack = response(Role::acknowledge, expected_ - 1);",
        "const wire::Packet ack = response(Role::acknowledge, expected_);"),
    Bug("a later ACK completes an unanswered READ", "adapter/transport/roce/engine/requester.cpp",
        "if (awaits_response(entry.request().operation)) return false;", ""),
    Bug("a resumed READ starts at its first byte", "adapter/transport/roce/engine/requester.cpp",
        "packet.request.address += offset;",
        "if (next_ >= unsent_) packet.request.address += offset;"),
    Bug("PSNs do not wrap", "adapter/transport/roce/engine/requester.cpp", "packet.psn.near(unacknowledged_);",
        "packet.psn.widened();"),
    Bug("progress does not refill the retries", "adapter/transport/roce/engine/requester.cpp", "retries_.refill();", ""),
    Bug("nothing is resent after an RNR wait", "adapter/transport/roce/engine/requester.cpp",
        "timer_.start(nic::rnr_delay(syndrome.detail()));", "timer_.stop();"),
    Bug("a fence does not wait", "adapter/core/send_queue.cpp", "(entry.fenced && head_ < fence_)", "false"),
    Bug("an error leaves a request unflushed", "adapter/core/send_queue.cpp",
        "while (head_ != tail_) retire_oldest", "while (head_ + 1 < tail_) retire_oldest"),
    Bug("UC splices a message across a gap", "adapter/transport/roce/engine/unreliable.cpp",
        "packet.psn != expected_ || opens_message(position)", "opens_message(position)"),
    Bug("a repeated REQ is taken for a new one", "adapter/cm/ib_manager.cpp",
        "if (!active) passive_[name] = connection.get();", ""),
    Bug("a lost RTU is not sent again", "adapter/cm/ib_connection.cpp", ": kind == Kind::rtu;", ": false;"),
    Bug("iWARP takes an FPDU with a wrong CRC", "adapter/transport/iwarp/engine/endpoint.cpp",
        "!wire::has_good_crc(whole)", "false"),
    Bug("iWARP sends more READs than the peer takes", "adapter/transport/iwarp/engine/requester.cpp",
        "questions_ >= qp_.read_depth()", "false"),
    Bug("an iWARP listener speaks first", "adapter/transport/iwarp/engine/connection.cpp", "qp.listen_first();", ""),
    Bug("Immediate Data tells the last segment's length", "adapter/transport/iwarp/engine/responder.cpp",
        "write_bytes_ += request.length", "write_bytes_ = request.length"),
]


def compile_with(bug: Bug, folder: Path) -> Path:
    original = ROOT / "src" / bug.file
    text = original.read_text()
    if text.count(bug.right) != 1:
        sys.exit(f"{bug.file} no longer has this once: {bug.right}")
    source, output = folder / original.name, folder / "planted.o"
    source.write_text(text.replace(bug.right, bug.wrong))
    [command] = [shlex.split(entry["command"])
                 for entry in json.loads((BUILD / "compile_commands.json").read_text())
                 if entry["file"] == str(original)]
    subprocess.run([*command[:command.index("-o")], "-w", "-g0", "-c", source, "-o", output],
                   check=True)
    return output


def link_with(planted: Path) -> Path:
    """The planted object comes first, so the linker never takes the right one from the archive."""
    steps = subprocess.check_output(["ninja", "-t", "commands", "-s", "tests/simulator"], cwd=BUILD)
    words = [word for word in shlex.split(steps.decode()) if word not in (":", "&&")]
    program = planted.with_name("simulator")
    words[words.index("-o") + 1] = str(program)
    subprocess.run([words[0], "-s", planted, *words[1:]], cwd=BUILD, check=True)
    return program


def main() -> None:
    missed = 0
    for bug in BUGS:
        if not bug.name.startswith(" ".join(sys.argv[1:])):
            continue
        with tempfile.TemporaryDirectory() as folder:
            program = link_with(compile_with(bug, Path(folder)))
            kind = "iwarp" if bug.file.startswith("iwarp/") else "seeds"
            result = subprocess.run([program, kind, "0", str(SEEDS)], text=True,
                                    capture_output=True)
        if "to replay" in result.stderr:
            print(f"caught by seed {result.stderr.split()[-1]}: {bug.name}", flush=True)
        else:
            print(f"MISSED (status {result.returncode}): {bug.name}", flush=True)
            missed += 1
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
