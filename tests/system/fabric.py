"""A fabric for one test, and what tests need from the machine."""

import contextlib
import json
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from bench.processes import ROOT, Command, free_port, fresh_fabric, run, run_pair, started

SHARED = ROOT.parent / "shared"
CONDA = ROOT / "build/conda"
FORCE_VERBS = "--mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs,self"
AS_NOBODY = ["prlimit", "--memlock=65536", "setpriv", "--reuid=nobody", "--regid=nogroup",
             "--clear-groups", "env", "HOME=/tmp"]


def require(present: bool, what: str) -> None:
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def with_usual_memlock(prefix: list[str]) -> list[str]:
    """Raises the limit on locked memory to Linux's default, which `--strict` enforces."""
    return [word.replace("memlock=65536", f"memlock={8 << 20}") for word in prefix]


def eventually(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def attempt(command: Command) -> tuple[int, str]:
    with started(command) as process:
        return process.popen.wait(120), process.output()


@dataclass
class Fabric:
    """`tree` is a copy of the build that any user can read."""

    tree: Path
    options: list[str]
    prefix: list[str]
    name: str = field(default_factory=fresh_fabric)

    def urnic(self, *words: str | Path) -> list[str | Path]:
        return [*self.prefix, self.tree / "bin/urnic", words[0], "--fabric", self.name, *words[1:]]

    def command(self, line: str | Command, *options: str | Path) -> list[str | Path]:
        words = shlex.split(line) if isinstance(line, str) else line
        return self.urnic("run", *self.options, *options, "--", *words)

    def run(self, line: str | Command, *options: str | Path) -> str:
        return run(self.command(line, *options))

    def run_healthy(self, line: str | Command, *options: str | Path) -> str:
        return self.healthy(self.run(line, *options))

    def attempt(self, line: str | Command, *options: str | Path) -> tuple[int, str]:
        """The status and the output of a program that may fail."""
        return attempt(self.command(line, *options))

    def with_own_tmp(self) -> "Fabric":
        """The same fabric, where each program sees a /tmp that has only the tree. Needs root."""
        script = (f"cd {self.tree}; mount -t tmpfs none /tmp; mkdir {self.tree}; "
                  f'mount --no-canonicalize --bind . {self.tree}; cd /; exec "$@"')
        return replace(self, prefix=["unshare", "--mount", "sh", "-ec", script, "-", *self.prefix])

    def program(self, name: str) -> Path:
        return self.tree / "tests" / name

    def files(self) -> Path:
        """The directory that stands in for sysfs."""
        return Path(self.run("sh -ec 'cd /sys/class/infiniband; /bin/pwd -P'").strip()).parents[2]

    def daemons(self) -> list[int]:
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if ((process / "cmdline").read_bytes().endswith(b"\0daemon\0") and
                        f"URNIC_FABRIC={self.name}\0".encode()
                        in (process / "environ").read_bytes()):
                    found.append(int(process.name))
        return found

    def stats(self) -> Any:
        chosen = [option for option in self.options
                  if not option.startswith("--") or option in ("--interface", "--udp-port")]
        return json.loads(run(self.urnic("stats", "--json", *chosen)))

    def over_tcp(self, server: str, client: str = "", *options: str | Path) -> str:
        """Runs two programs that meet on the TCP port `{port}`. The client defaults to the
        server's command and an address."""
        port = free_port()
        lines = [line.format(port=port) for line in (server, client or server + " 127.0.0.1")]
        return self.healthy(run_pair(self.command(lines[0], *options),
                                     self.command(lines[1], *options), port))

    def over_cm(self, server: str, client: str) -> str:
        return self.healthy(run_pair(self.command(server), self.command(client),
                                     lambda: bool(self.stats()["listeners"])))

    @staticmethod
    def healthy(output: str) -> str:
        assert "urnic:" not in output, output
        return output

    def assert_carried(self, multicast: bool = False, at_least: int = 1) -> None:
        """The adapter moved the bytes, and on the path under test."""
        stats = self.stats()
        on_wire = multicast or any(option.startswith(("--wire", "--interface", "--faults"))
                                   for option in self.options)
        assert stats["wire" if on_wire else "direct"]["bytes"] >= at_least, stats
        assert "--wire" not in self.options or stats["direct"]["requests"] == 0, stats
