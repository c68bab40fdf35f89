"""rdma-core's own Python tests, and our libraries against its."""

import ctypes
import gzip
import re
import shutil
from pathlib import Path

import pytest

from bench.processes import RELEASE, run, started
from tests.system.fabric import CONDA, SHARED, Fabric, require

OURS = RELEASE / "lib/urnic"
DEBIAN = next(Path("/usr/lib").glob("*/libibverbs.so.1")).parent

# Prints one line for each test, with its full name.
RUNNER = """
import sys, unittest
sys.path.append(sys.path[0] + "/tests")
from args_parser import parser
parser.parse_args()
def flatten(suite):
    return [t for s in suite for t in (flatten(s) if isinstance(s, unittest.TestSuite) else [s])]
for test in flatten(unittest.defaultTestLoader.loadTestsFromName("tests")):
    # That test races with its own traffic.
    for attempt in range(5 if "test_resize_cq" in test.id() else 1):
        result = test.run()
        if result.wasSuccessful():
            break
    outcome = "skip" if result.skipped else "pass" if result.wasSuccessful() else "fail"
    print("\\nOUTCOME", outcome, test.id(), *[why for _, why in result.errors + result.failures],
          flush=True)
"""


def test_python_suite(hosts: list[Fabric], fabric: Fabric, scratch: Path) -> None:
    baseline = SHARED / "baselines/rxe-pyverbs.txt"
    require(baseline.exists(), "../shared")
    suite = Path(shutil.copytree("/usr/share/doc/rdma-core/tests", scratch / "tests"))
    for packed in suite.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    (scratch / "runner.py").write_text(RUNNER)

    # In a namespace, so that the connection manager's tests get a real interface's address.
    output = hosts[0].run(["/usr/bin/python3", scratch / "runner.py", "--dev", "urnic0",
                           "--gid", "0"], *fabric.options)
    outcomes = {name: outcome for outcome, name in re.findall(r"OUTCOME (\w+) (\S+)", output)}
    passed = {name for name, outcome in outcomes.items() if outcome == "pass"}
    assert "fail" not in outcomes.values(), output
    assert set(re.findall(r"^tests\.\S+", baseline.read_text(), re.MULTILINE)) <= passed
    of_cm = {name for name in outcomes if ".test_rdmacm." in name}
    assert len(of_cm) >= 10 and of_cm <= passed
    shared = {name for name in outcomes if re.search("xrc|shared_pd|tag_matching", name)
              and "mlx5" not in name}
    assert len(shared) >= 10 and shared <= passed, shared - passed
    assert len(passed - of_cm) >= 120


def exports(library: Path) -> set[str]:
    """Names with their default versions, or bare if they have none or a private one."""
    rows = (line.split() for line in run(["nm", "-D", "--defined-only", library]).splitlines())
    names = {name for _, kind, name in rows if kind != "A"}
    return {re.sub(r"@@(IBVERBS_PRIVATE.*|Base)|(?<!@)@[^@]+$", "", name) for name in names}


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
def test_we_export_what_rdma_core_does_and_nothing_stray(name: str) -> None:
    require(CONDA.exists(), "conda-forge's rdma-core")
    ours = exports(OURS / name)
    theirs = exports(DEBIAN / name) | exports(CONDA / "lib" / name)
    # A bare name beside a versioned one is the layout of before 2007.
    assert {each for each in theirs - ours if "@" in each} == set()
    assert {each.split("@")[0] for each in theirs} <= {each.split("@")[0] for each in ours}
    assert [each for each in ours - theirs
            if not each.startswith(("verbs_register_driver_", "urnic_"))] == []


def test_nothing_but_libc_is_brought_into_a_program() -> None:
    for library in OURS.glob("liburnic-*.so"):
        needed = re.findall(r"NEEDED.*\[(.*)\]", run(["readelf", "-d", library]))
        allowed = ("libc.so", "libm.so", "ld-linux", "libibverbs.so", "librdmacm.so")
        assert all(each.startswith(allowed) for each in needed), (library, needed)


@pytest.mark.parametrize("function", ["ibv_wc_status_str", "ibv_event_type_str",
                                      "ibv_port_state_str", "ibv_node_type_str",
                                      "ibv_rate_to_mult", "ibv_rate_to_mbps", "mult_to_ibv_rate"])
def test_names_and_rates_agree_with_rdma_core(function: str) -> None:
    answers = []
    for folder in (OURS, DEBIAN):
        call = getattr(ctypes.CDLL(str(folder / "libibverbs.so.1")), function)
        call.restype = ctypes.c_char_p if function.endswith("_str") else ctypes.c_int
        answers.append([call(value) for value in range(-1, 50)])
    assert answers[0] == answers[1]


def test_the_names_of_opcodes_agree_with_a_newer_rdma_core() -> None:
    require(CONDA.exists(), "conda-forge's rdma-core")
    answers = []
    for folder in (OURS, CONDA / "lib"):
        call = ctypes.CDLL(str(folder / "libibverbs.so.1")).ibv_wr_opcode_str
        call.restype = ctypes.c_char_p
        # rdma-core gives null for the two numbers that no opcode has.
        answers.append([call(value) or b"unknown" for value in range(-1, 20)])
    assert answers[0] == answers[1]


def test_250_processes_share_an_address(plain: Fabric) -> None:
    script = "for n in $(seq 250); do ibv_asyncwatch > /dev/null & done; wait"
    with started(plain.command(["sh", "-c", script], "--wire")) as shell:
        shell.wait_until(lambda: plain.stats()["processes"] == 250)
        plain.over_tcp("ibv_rc_pingpong -c -n 50 -p {port}", "", "--wire")
