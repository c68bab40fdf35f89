"""A pytest plugin. Its fixture `urnic` gives each test a fabric of its own."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import pytest


class Fabric:
    """Runs programs that see each other's adapters, and no other test's."""

    def __init__(self, program: str) -> None:
        self.program = program
        self.name = f"test-{uuid.uuid4().hex}"
        self._started: list[subprocess.Popen[str]] = []

    def command(self, *words: object, options: Sequence[str] = ()) -> list[str]:
        """The words that run a program in this fabric, with `options` for `urnic run`."""
        return [self.program, "run", "--fabric", self.name, *options, "--", *map(str, words)]

    def start(self, *words: object, options: Sequence[str] = ()) -> subprocess.Popen[str]:
        """Starts a program. It is killed, with its children, when the test ends."""
        process = subprocess.Popen(self.command(*words, options=options), text=True,
                                   start_new_session=True)
        self._started.append(process)
        return process

    def run(self, *words: object, options: Sequence[str] = (), timeout: float = 60) -> str:
        """Runs a program and returns its output. Raises if it fails or takes too long."""
        command = self.command(*words, options=options)
        process = subprocess.Popen(command, text=True, errors="replace", stdout=subprocess.PIPE,
                                   start_new_session=True)
        self._started.append(process)
        output, _ = process.communicate(timeout=timeout)
        if process.returncode != 0:
            print(output)
            raise subprocess.CalledProcessError(process.returncode, command, output)
        return output

    def stats(self) -> Any:
        """What `urnic stats --json` gives."""
        return json.loads(self._control("stats", "--json"))

    def fault(self, target: str, *faults: str) -> None:
        """Changes the fabric, as `urnic fault` does."""
        self._control("fault", target, *faults)

    def wait_for_listener(self, timeout: float = 10) -> None:
        """Returns once a program of this fabric listens through librdmacm."""
        deadline = time.monotonic() + timeout
        while not self.stats()["listeners"]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no program has listened through librdmacm in {timeout} s")
            time.sleep(0.01)

    def close(self) -> None:
        for process in self._started:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if process.stdout is not None:
                process.stdout.close()

    def _control(self, command: str, *words: str) -> str:
        return subprocess.check_output([self.program, command, "--fabric", self.name, *words],
                                       text=True)


@pytest.fixture
def urnic() -> Iterator[Fabric]:
    """A fabric that no other test uses."""
    # A virtual environment need not be activated.
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which(os.environ.get("URNIC_PROGRAM", "urnic"), path=folders)
    if program is None:
        pytest.fail("the command urnic is missing: install it, or name it in URNIC_PROGRAM",
                    pytrace=False)
    with contextlib.closing(Fabric(str(program))) as fabric:
        yield fabric
