"""Today's build does what release 0.1.0 did. It may add to that, but may take nothing away."""

import json
import lzma
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from bench.processes import RELEASE, free_port
from tests.release.build import Build

FIXTURES = Path(__file__).parent / "0.1.0"
COMMAND = json.loads((FIXTURES / "command.json").read_text())
SYMBOLS = json.loads((FIXTURES / "symbols.json").read_text())
PLANS = json.loads((FIXTURES / "plans/exported.json").read_text())
TRACES = ["direct", "wire", "faults", "limit", "iwarp-direct", "iwarp-wire"]

# No variable takes this: it is neither a keyword nor a number, and is too long for a name.
INVALID = "?" * 5000


@pytest.fixture
def build() -> Build:
    return Build(RELEASE)


def unpacked(name: str) -> bytes:
    return lzma.decompress((FIXTURES / "traces" / name).read_bytes())


@pytest.fixture(params=TRACES)
def trace(request: pytest.FixtureRequest, tmp_path: Path) -> Path:
    path = tmp_path / request.param
    path.write_bytes(unpacked(f"{request.param}.trace.xz"))
    return path


def test_a_trace_gives_the_same_operations_findings_and_events(build: Build, trace: Path) -> None:
    released = unpacked(f"{trace.name}.txt.xz").decode()
    assert build.output("view", "--text", trace).splitlines() == released.splitlines()


def test_a_trace_gives_perfetto_every_step_with_the_same_keys(build: Build, trace: Path) -> None:
    released = json.loads(unpacked(f"{trace.name}.perfetto.json.xz"))
    today = json.loads(build.output("view", "--perfetto", "-o", "-", trace))
    assert set(keys_and_types(released)) <= set(keys_and_types(today))
    for old, new in zip(released["traceEvents"], today["traceEvents"], strict=True):
        assert old.items() <= new.items()


def test_a_trace_gives_a_page_with_every_operation(build: Build, trace: Path) -> None:
    operations = re.findall(rb"(?m)^op ", unpacked(f"{trace.name}.txt.xz"))
    [data] = re.findall(r'(?s)<script id="data"[^>]*>(.*?)</script>',
                        build.output("view", "-o", "-", trace))
    assert json.loads(data)["totals"]["ops"] == len(operations)


def keys_and_types(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    yield path, type(value).__name__
    if isinstance(value, dict):
        for key, member in value.items():
            yield from keys_and_types(member, f"{path}.{key}")
    elif isinstance(value, list):
        for element in value:
            yield from keys_and_types(element, f"{path}[]")


def test_stats_keep_their_keys_and_types(build: Build) -> None:
    released = json.loads((FIXTURES / "stats.json").read_text())
    today = build.stats_of_a_busy_fabric()
    assert set(keys_and_types(released)) - set(keys_and_types(today)) == set()
    assert today["version"] == released["version"]


@pytest.mark.parametrize("name", PLANS)
def test_every_item_of_a_plan_reaches_the_adapter(build: Build, name: str) -> None:
    transport = "iwarp" if name.startswith("iwarp") else "roce"
    options = ["--transport", transport, "--faults", str(FIXTURES / f"plans/{name}.plan")]
    assert build.exports(*options)["URNIC_FAULTS"] == PLANS[name]
    assert "PORT_ACTIVE" in build.output("run", *options, "--", "ibv_devinfo")


@pytest.mark.parametrize("command", COMMAND["flags"])
def test_a_command_keeps_its_flags(build: Build, command: str) -> None:
    assert set(COMMAND["flags"][command]) - set(build.flags()[command]) == set()


def test_each_option_sets_its_variable_and_the_adapter_takes_it(build: Build,
                                                                tmp_path: Path) -> None:
    values = {"--interface": "lo", "--udp-port": str(free_port()), "--fabric": build.fabric,
              "--transport": "roce", "--pcap": f"{tmp_path}/pcap", "--faults": "version=1,loss=1%",
              "--seed": "7", "--trace": f"{tmp_path}/trace", "--trace-limit": "9",
              "--strict-skip": "memlock", "--limit": "max_sge=2", "--without": "srq"}
    options = [f"{flag}={values[flag]}" if flag in values else flag
               for flag in COMMAND["variables"]]
    exported = build.attempt("run", *options, "--", "printenv").stdout
    variables = {variable: values.get(flag, "1") for flag, variable in COMMAND["variables"].items()}
    assert variables.items() <= dict(re.findall(r"(?m)^(URNIC_\w+)=(.*)", exported)).items()

    result = build.attempt("run", "--", "ibv_devinfo", "-v", variables=variables)
    assert re.search(r"max_sge:\s+2\n", result.stdout)
    assert re.search(r"max_srq:\s+0\n", result.stdout)
    # That is the status of --require-traffic, since ibv_devinfo sends nothing.
    assert result.returncode == 66
    assert {file.name for file in tmp_path.iterdir()} == {"pcap", "trace"}


@pytest.mark.parametrize("variable", COMMAND["variables"].values())
def test_a_variable_is_read(build: Build, variable: str) -> None:
    assert build.attempt("env", variables={variable: INVALID}).returncode in (2, 125)


@pytest.mark.parametrize("word, value", [
    *((word, True) for word in ("1", "true", "yes", "ON")),
    *((word, False) for word in ("0", "false", "no", "off"))])
def test_a_flags_variable_takes_each_word(build: Build, word: str, value: bool) -> None:
    result = build.attempt("run", "--", "true", variables={"URNIC_REQUIRE_TRAFFIC": word})
    assert result.returncode == (66 if value else 0)


def test_ranks_get_their_variables(build: Build) -> None:
    lines = build.output("run", "-n", "2", "--", "printenv", "URNIC_RANK", "URNIC_SIZE",
                         "URNIC_MEETING").splitlines()
    *numbers, first_address, second_address = sorted(lines, key=lambda line: not line.isdigit())
    assert sorted(numbers) == ["0", "1", "2", "2"] and first_address == second_address


@pytest.mark.parametrize("variable, valid", [
    *(("URNIC_ZEROCOPY_MODE", mode) for mode in ("automatic", "host", "network")),
    ("URNIC_ZEROCOPY_ADDRESS", "127.0.0.1")])
def test_the_library_reads_its_variables(build: Build, variable: str, valid: str) -> None:
    hello = RELEASE / "examples/hello"
    assert build.output("run", "-n", "2", hello, variables={variable: valid}).count(": ok") == 2
    assert "'???" in build.attempt("run", hello, variables={variable: INVALID}).stderr


@pytest.mark.parametrize("option", ["limit", "without", "strict-skip"])
def test_an_option_takes_each_name(build: Build, option: str) -> None:
    for name in COMMAND["names"][option]:
        value = f"{name}={256 if name == 'max_mtu' else 2}" if option == "limit" else name
        assert "urnic0" in build.output("run", "--strict", f"--{option}={value}", "ibv_devinfo")


@pytest.mark.parametrize("library", SYMBOLS)
def test_a_library_exports_each_symbol_with_its_version(build: Build, library: str) -> None:
    assert set(SYMBOLS[library]) - set(build.symbols(library)) == set()
