"""Programs that end in a signal handler, close our descriptors, or run under limits and tools."""

from pathlib import Path

import pytest

from bench.processes import run
from tests.system.fabric import Fabric
from tests.system.viewing import view


def test_exit_in_a_signal_handler_ends_the_process(fabric: Fabric) -> None:
    for _ in range(10):
        run(fabric.command([fabric.program("habits"), "exit-in-handler"]), 30)


def test_a_program_that_closes_all_descriptors_keeps_its_own(fabric: Fabric) -> None:
    fabric.run_healthy([fabric.program("habits"), "closes-descriptors"])


def test_unversioned_names_load_our_libraries(plain: Fabric) -> None:
    plain.run_healthy([plain.program("habits"), "dlopen"])


@pytest.mark.parametrize("option", ["--trace", "--pcap"])
def test_recording_stops_at_the_file_limit(plain: Fabric, scratch: Path, option: str) -> None:
    output = plain.run([plain.program("habits"), "file-limit"], option, scratch / "record")
    assert output.count("it has reached `ulimit -f`") == 1
    assert "WRITE" in view("--text", scratch / "record")


def test_clients_are_clean_under_valgrind(fabric: Fabric) -> None:
    valgrind = "valgrind --quiet --error-exitcode=9"
    fabric.over_tcp(f"{valgrind} ibv_rc_pingpong -c -n 20 -p {{port}}")
    fabric.over_cm(f"{valgrind} rping -s -V -C 3", f"{valgrind} rping -c -a 127.0.0.1 -V -C 3")
