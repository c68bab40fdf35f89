"""XRC across processes, imports and tag matching under the tools."""

import contextlib
from pathlib import Path

from tests.system.fabric import Fabric, eventually
from tests.system.viewing import ops_in

SUITES = "--gtest_filter=SharedXrc.*:Import.*:TagMatching.*"


def keepers_of(fabric: Fabric) -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (b"/xrc-keeper\0" in (process / "cmdline").read_bytes() and
                    f"URNIC_FABRIC={fabric.name}\0".encode() in (process / "environ").read_bytes()):
                found.append(int(process.name))
    return found


def test_failures_are_explained_and_strict_finds_nothing(fabric: Fabric) -> None:
    output = fabric.run([fabric.program("conformance"), SUITES], "--strict",
                        "--strict-skip=memlock,resources")
    assert "strict (" not in output, output
    for words in ("the message has 16 bytes, but the receive with wr_id 1 (pid",
                  "that is a tagged buffer", "another process may have deregistered the region",
                  "the receive was posted at"):
        assert words in output, output
    assert eventually(lambda: not keepers_of(fabric))


def test_a_trace_shows_the_adapters_own_requests(fabric: Fabric, scratch: Path) -> None:
    fabric.run([fabric.program("conformance"), "--gtest_filter=*.TheAdapterFetches*:*.EachOp*"],
               "--trace", scratch / "trace")
    summaries = [op.summary() for op in ops_in(scratch / "trace")]
    assert summaries.count("RC READ 300000 B") == 40, summaries
    assert summaries.count("XRC WRITE 400000 B") == 4, summaries
