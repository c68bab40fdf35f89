"""Makes a release's fixtures with its own build. README.md says how to run it."""

import json
import lzma
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.processes import free_port, run_pair
from tests.release.build import DROP_INS, Build

# Options whose last word has an unknown name, so that the refusal lists all known ones.
UNKNOWN = "z" * 12
NAMES = {
    "limit": ["--limit", f"{UNKNOWN}=1"],
    "without": ["--without", UNKNOWN],
    "strict-skip": ["--strict", "--strict-skip", UNKNOWN],
    "fault": ["--faults", f"{UNKNOWN}=1"],
    "opcode": ["--faults", f"drop={UNKNOWN}@1"],
    "call": ["--faults", f"fail-call={UNKNOWN}@1"],
    "error": ["--faults", f"fail-call=ibv_reg_mr@1:{UNKNOWN}"],
    "status": ["--faults", f"fail-request={UNKNOWN}@1"],
}

ROCE_PLAN = """version=1
loss=1%
reorder=0.02
duplicate=1e-2
corrupt=0.1%
ecn=0
delay=50us
buffer=208KiB
drop=rc_write_last@3
fail-call=ibv_reg_mr@2:EFAULT
fail-request=RETRY_EXC_ERR@100
port-down=10min
port-up=11min
fatal=12min
"""
SPELLINGS_PLAN = """# A comment, a blank line, and each other way to write an item.

LOSS = 1 %  # A comment after an item
Delay=1.5 MS; buffer=1mib, ECN=100%
fail_call=REG-MR@1000 : enomem
fail call = ibv reg mr @ 2000
fail-request=12@1000, fail-request=ibv_wc_rem_access_err@2000, fail-request=rnr retry exc err@3000
drop=write_first@1, drop=RC-SEND-ONLY@2
port_down=1000000000000ns, port_up=2000000000us, port_down=3000000000\u00b5s, port_up=4000000ms
port-down=5000s, port-up=100min
"""


def plans(names: dict[str, list[str]]) -> dict[str, bytes]:
    """The plans whose names start with iwarp need that transport."""
    every_name = [
        *(f"drop={opcode}@1000" for opcode in names["opcode"]),
        *(f"fail-call={call}@1000" for call in names["call"]),
        *(f"fail-call=ibv_reg_mr@{nth}:{error}" for nth, error in enumerate(names["error"], 2000)),
        *(f"fail-request={status}@{nth}" for nth, status in enumerate(names["status"], 1000))]
    return {
        "roce": ROCE_PLAN.encode(),
        "spellings": SPELLINGS_PLAN.encode(),
        "every-name": "\n".join(every_name).encode(),
        "buffer-in-bytes": b"buffer=65536",
        "cr": ROCE_PLAN.replace("\n", "\r").encode(),
        "crlf-with-bom": SPELLINGS_PLAN.replace("\n", "\r\n").encode("utf-8-sig"),
        "utf-16le": ("\ufeff" + SPELLINGS_PLAN).encode("utf-16le"),
        "utf-16be": ("\ufeff" + SPELLINGS_PLAN).encode("utf-16be"),
        "iwarp-by-chance": b"reset=0.1%,corrupt=0.1%,delay=2ms\n",
        "iwarp-at-an-fpdu": b"reset=@100\n",
    }


def known_names(build: Build, options: list[str]) -> list[str]:
    [names] = re.findall(r"choose from (.*)", build.attempt("env", *options).stderr)
    return str(names).split(", ")


def exercise(build: Build, options: list[str | Path], words: str) -> None:
    port = free_port()
    command = build.command("run", *options, "--", build.folder / "tests/exerciser", "rounds=1",
                            "timeout=18", *words.split())
    run_pair([*command, f"port={port}"], [*command, f"127.0.0.1:{port}"], port)


def make_mistakes(build: Build, options: list[str | Path], names: str) -> None:
    for name in names.split():
        build.attempt("run", *options, "--", build.folder / "tests/mistakes", name)


def connect_by_cm(build: Build, options: list[str | Path]) -> None:
    command = build.command("run", *options, "--", "rping", "-V", "-C", "2", "-S", "9000",
                            "-a", "127.0.0.1")
    run_pair([*command, "-s"], [*command, "-c"],
             lambda: bool(json.loads(build.output("stats", "--json"))["listeners"]))
    make_mistakes(build, options, "remote-range no-receive rejected")


def roce_traffic(build: Build, options: list[str | Path]) -> None:
    for words in ("bytes=70000 atomic-write=1", "type=3 bytes=5000", "type=4 bytes=900 gid=1"):
        exercise(build, options, words)
    connect_by_cm(build, options)
    make_mistakes(build, options, "wrong-psn")


def faulty_traffic(build: Build, options: list[str | Path]) -> None:
    plan = "loss=5%,reorder=5%,duplicate=5%,corrupt=2%,ecn=10%"
    exercise(build, [*options, "--faults", plan, "--seed", "7"], "bytes=20000")


def traffic_beyond_the_limit(build: Build, options: list[str | Path]) -> None:
    exercise(build, [*options, "--trace-limit", "1"], "rounds=100 bytes=70000")


Traffic = Callable[[Build, list[str | Path]], None]
TRACES: dict[str, tuple[Traffic, list[str]]] = {
    "direct": (roce_traffic, []),
    "wire": (roce_traffic, ["--wire"]),
    "faults": (faulty_traffic, []),
    "limit": (traffic_beyond_the_limit, ["--wire"]),
    "iwarp-direct": (connect_by_cm, ["--transport", "iwarp"]),
    "iwarp-wire": (connect_by_cm, ["--transport", "iwarp", "--wire"]),
}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_compressed(path: Path, data: bytes) -> None:
    path.write_bytes(lzma.compress(data))


def record_traces(build_folder: Path, folder: Path) -> None:
    folder.mkdir()
    for name, (traffic, options) in TRACES.items():
        build = Build(build_folder)
        with tempfile.TemporaryDirectory() as scratch:
            trace = Path(scratch, "trace")
            traffic(build, [*options, "--trace", trace])
            write_compressed(folder / f"{name}.trace.xz", trace.read_bytes())
            write_compressed(folder / f"{name}.txt.xz",
                             build.output("view", "--text", trace).encode())
            write_compressed(folder / f"{name}.perfetto.json.xz",
                             build.output("view", "--perfetto", "-o", "-", trace).encode())


def record_plans(build: Build, folder: Path, names: dict[str, list[str]]) -> None:
    folder.mkdir()
    exported = {}
    for name, text in plans(names).items():
        plan = folder / f"{name}.plan"
        plan.write_bytes(text)
        transport = "iwarp" if name.startswith("iwarp") else "roce"
        exported[name] = build.exports("--transport", transport, "--faults", plan)["URNIC_FAULTS"]
    write_json(folder / "exported.json", exported)


def main() -> None:
    build = Build(Path(sys.argv[1]).resolve())
    folder = Path(__file__).parent / build.output("--version").split()[1]
    folder.mkdir()
    names = {kind: known_names(build, options) for kind, options in NAMES.items()}
    write_json(folder / "command.json",
               {"flags": build.flags(), "variables": build.variables(), "names": names})
    write_json(folder / "symbols.json", {library: build.symbols(library) for library in DROP_INS})
    write_json(folder / "stats.json", Build(build.folder, "example").stats_of_a_busy_fabric())
    record_plans(build, folder / "plans", names)
    record_traces(build.folder, folder / "traces")


if __name__ == "__main__":
    main()
