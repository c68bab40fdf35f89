"""Questions to a build of urnic. record.py stores a release's answers, and the tests compare."""

import contextlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.processes import free_port, fresh_fabric, started

DROP_INS = ["libibverbs.so.1", "librdmacm.so.1", "liburnic-sysfs.so.1"]


@dataclass
class Build:
    folder: Path
    fabric: str = field(default_factory=fresh_fabric)

    def command(self, *words: str | Path) -> list[str | Path]:
        return ["env", f"URNIC_FABRIC={self.fabric}", self.folder / "bin/urnic", *words]

    def attempt(self, *words: str | Path,
                variables: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.folder / "bin/urnic", *words], capture_output=True, text=True, timeout=120,
            stdin=subprocess.DEVNULL,
            env={**os.environ, "URNIC_FABRIC": self.fabric, **(variables or {})})

    def output(self, *words: str | Path, variables: Mapping[str, str] | None = None) -> str:
        result = self.attempt(*words, variables=variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def flags(self) -> dict[str, list[str]]:
        """Each command's flags, short ones included. The key "" has those of `urnic` itself."""
        commands = re.findall(r"(?m)^  (\w+)  ", self.output("--help"))
        found = {}
        for command in ["", *commands]:
            groups = re.findall(r"(?m)^  (-[\w,-]+)", self.output(*command.split(), "--help"))
            found[command] = [flag for group in groups for flag in group.split(",")]
        return found

    def variables(self) -> dict[str, str]:
        """The variable of each option that has one."""
        return dict(re.findall(r"(?m)^  (--[\w-]+) .*\[(URNIC_\w+)\]$",
                               self.output("env", "--help")))

    def exports(self, *options: str | Path) -> dict[str, str]:
        """The variables that `urnic env` sets."""
        words = shlex.split(self.output("env", *options))
        return dict(word.split("=", 1) for word in words if word != "export")

    def symbols(self, library: str) -> list[str]:
        """What a drop-in library exports, with versions. Version nodes are in the list too."""
        return subprocess.check_output(
            ["nm", "--dynamic", "--defined-only", "--format=just-symbols",
             self.folder / "lib/urnic" / library], text=True).split()

    def stats_of_a_busy_fabric(self) -> Any:
        """`stats --json` with two connected RC QPs, and a UD QP that has no peer."""
        def stats() -> Any:
            return json.loads(self.output("stats", "--json"))

        def is_ready() -> bool:
            members = [member for member in stats()["members"] if member["regions"]]
            qps = [qp for member in members for qp in member["qps"]]
            return len(qps) == 3 and any(qp["rnrs"] for qp in qps)

        programs: list[list[str | Path]] = [
            ["ibv_ud_pingpong", "-p", str(free_port())],
            [self.folder / "tests/mistakes", "no-receive-for-ever"]]
        with contextlib.ExitStack() as running:
            for program in programs:
                process = running.enter_context(started(self.command("run", "--", *program)))
            process.wait_until(is_ready)
            return stats()
