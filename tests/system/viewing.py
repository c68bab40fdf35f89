"""Runs `urnic view`, and parses its text output."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from bench.processes import RELEASE
from tests.system.fabric import SHARED, require


@dataclass
class Op:
    requester: str
    responder: str
    kind: str
    details: str
    route: str
    status: str
    findings: dict[str, str] = field(default_factory=dict)

    def summary(self) -> str:
        return f"{self.kind} {self.details}" + ("" if self.status == "ok" else f" {self.status}")


def capture(name: str) -> Path:
    require((SHARED / "captures").exists(), "../shared/captures")
    return SHARED / "captures" / f"{name}.pcap"


def attempt(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([RELEASE / "bin/urnic", *words], capture_output=True, text=True,
                          errors="replace", timeout=240)


def view(*words: str | Path) -> str:
    result = attempt("view", *words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(*words: str | Path) -> str:
    result = attempt("view", *words)
    assert result.returncode in (2, 125) and result.stdout == "", result
    return result.stderr


def ops_in(*files: Path) -> list[Op]:
    ops: list[Op] = []
    for line in view("--text", *files).splitlines():
        label, *columns = line.split("  ")
        if label.startswith("op "):
            _, ends, kind, details, *route, _, status = columns
            requester, responder = ends.split(" > ")
            ops.append(Op(requester, responder, kind, details, "".join(route), status))
        elif label.startswith("finding "):
            ops[-1].findings[columns[0]] = columns[1]
    return ops
