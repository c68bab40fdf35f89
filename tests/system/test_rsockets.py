"""rdma-core's rsockets programs, and its preload library."""

import random
from pathlib import Path

import pytest

from bench.processes import started
from tests.system.fabric import Fabric

PRELOAD = next(Path("/usr/lib").glob("*/rsocket/librspreload.so"))
CASES = [(f"{tool} -I 2 -C 20 -S 70000", f"{tool} -I 2 -C 20 -S 70000 -s 127.0.0.1")
         for tool in ("rstream -T v", "rstream -T v -T b", "riostream -T v")]


@pytest.mark.parametrize("server, client", CASES)
def test_streams(fabric: Fabric, server: str, client: str) -> None:
    assert "failed" not in fabric.over_cm(server, client)
    fabric.assert_carried(at_least=4 * 20 * 70000)


def test_a_stream_on_iwarp(iwarp: Fabric) -> None:
    iwarp.over_cm(*CASES[0])
    iwarp.assert_carried(at_least=4 * 20 * 70000)


def test_rcopy(fabric: Fabric, scratch: Path) -> None:
    (scratch / "sent").write_bytes(random.Random(1).randbytes(3_000_000))
    (scratch / "sent").chmod(0o644)
    with started(fabric.command("stdbuf -oL rcopy")) as server:
        server.wait_until(lambda: bool(fabric.stats()["listeners"]))
        fabric.run_healthy(["rcopy", scratch / "sent", f"127.0.0.1:{scratch}/copied"])
    assert (scratch / "copied").read_bytes() == (scratch / "sent").read_bytes()
    fabric.assert_carried(at_least=3_000_000)


def test_datagrams(fabric: Fabric) -> None:
    with started(fabric.command("udpong -p 7199 -b 127.0.0.1")) as server:
        server.wait_until(lambda: ":1C1F " in Path("/proc/net/udp").read_text())
        fabric.run_healthy("udpong -p 7199 -s 127.0.0.1 -C 200 -S 100 -T e")
    fabric.assert_carried(at_least=100 * 100)


def test_the_preload_library_moves_plain_sockets_onto_the_adapter(fabric: Fabric) -> None:
    fabric.prefix = [*fabric.prefix, "env", f"LD_PRELOAD={PRELOAD}"]
    fabric.over_cm(*(f"{command} -T s" for command in CASES[0]))
    fabric.assert_carried(at_least=4 * 20 * 70000)


def test_rsockets_can_be_taken_away(plain: Fabric) -> None:
    status, output = plain.attempt("rstream -s 127.0.0.1", "--without", "rsockets")
    assert status != 0 and "rsocket failed with EOPNOTSUPP" in output, output
