"""Running a server and its client, with or without urnic."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "build/release"
PATHS: dict[str, list[str]] = {"direct": [], "wire": ["--wire"]}
SETUPS = PATHS | {"map-memory": ["--map-memory"], "iwarp": ["--transport", "iwarp", "--wire"]}

Command = Sequence[str | Path]
_fabrics = itertools.count()


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command: Command) -> None:
        self.command = [str(word) for word in command]
        self._output = tempfile.TemporaryFile()
        self.popen = subprocess.Popen(
            self.command, stdin=subprocess.DEVNULL, stdout=self._output,
            stderr=subprocess.STDOUT, start_new_session=True, cwd="/")

    def output(self) -> str:
        return os.pread(self._output.fileno(), 1 << 24, 0).decode(errors="replace")

    def finish(self, timeout: float = 240) -> str:
        """Returns the output, or raises if the command fails."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(timeout)
        if self.popen.returncode != 0:
            raise RuntimeError(
                f"{' '.join(self.command)}: status {self.popen.returncode}\n{self.output()}")
        return self.output()

    def wait_until(self, ready: Callable[[], bool], pause: float = 0.005) -> None:
        deadline = time.monotonic() + 60
        while not ready():
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{' '.join(self.command)} never got ready\n{self.output()}")
            time.sleep(pause)

    def listens_on(self, port: int) -> bool:
        """Whether a TCP port is listening in this process's network namespace."""
        for table in ("tcp", "tcp6"):
            with contextlib.suppress(OSError):
                for row in Path(f"/proc/{self.popen.pid}/net/{table}").read_text().splitlines():
                    _, local, _, state, *_ = row.split()
                    if state == "0A" and local.endswith(f":{port:04X}"):
                        return True
        return False

    def stop(self) -> None:
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self._output.close()


@contextlib.contextmanager
def started(command: Command) -> Iterator[Process]:
    process = Process(command)
    try:
        yield process
    finally:
        process.stop()


def run(command: Command, timeout: float = 240) -> str:
    with started(command) as process:
        return process.finish(timeout)


def run_pair(server: Command, client: Command, ready: int | Callable[[], bool]) -> str:
    """Returns both outputs. `ready` is the server's TCP port, or tells that it is listening."""
    with started(server) as serving:
        serving.wait_until(lambda: ready() if callable(ready) else serving.listens_on(ready))
        output = run(client)
        return serving.finish() + output


@contextlib.contextmanager
def two_namespaces(role: str, network: str) -> Iterator[list[Command]]:
    """What to put before a command to run it at either end of a veth with MTU 1500. The
    ends are `network`.1 and `network`.2."""
    names = [f"urnic-{role}-{os.getpid()}-{index}" for index in (1, 2)]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            run(["ip", "netns", "add", name])
            cleanup.callback(run, ["ip", "netns", "delete", name])
        run(["ip", "-n", names[0], "link", "add", "eth0", "type", "veth",
             "peer", "eth0", "netns", names[1]])
        for index, name in enumerate(names, 1):
            run(["ip", "netns", "exec", name, "sh", "-ec",
                 f"ip addr add {network}.{index}/24 dev eth0; ip link set lo up; "
                 "ip link set eth0 up"])
        yield [["ip", "netns", "exec", name] for name in names]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def fresh_fabric() -> str:
    return f"{os.getpid()}-{next(_fabrics)}"


def under_urnic(path: str, *options: str, build: Path = RELEASE) -> list[str | Path]:
    """What to put before a command to run it on `path`, in a new fabric."""
    return [build / "bin/urnic", "run", "--fabric", fresh_fabric(), *SETUPS[path], *options, "--"]
