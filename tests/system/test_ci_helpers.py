"""The pytest fixture and the GitHub Action, used as docs/ci.md shows them."""

import re
from pathlib import Path

import yaml

from bench.processes import ROOT, run
from tests.system.fabric import Fabric, attempt
from tests.system.installing import blocks, install_wheel, packages, run_perftest

PING = """rping -s -C 3 &
until urnic stats --json | grep -q '"listeners": 1'; do sleep 0.02; done
rping -c -a 127.0.0.1 -C 3 && wait $!"""
MORE_TESTS = """
import os, subprocess, pytest

servers = []

@pytest.mark.parametrize("turn", range(2))
def test_each_has_its_own_fabric(urnic, turn):
    assert urnic.stats()["direct"]["bytes"] == 0
    servers.append(urnic.start("rping", "-s", "-P").pid)
    urnic.wait_for_listener()
    urnic.run("rping", "-c", "-a", "127.0.0.1", "-C", 3)
    urnic.fault("urnic0", "port-down")
    assert "PORT_DOWN" in urnic.run("ibv_devinfo")

def test_nothing_is_left_running():
    assert len(servers) == 2 and not any(os.path.exists(f"/proc/{pid}") for pid in servers)

def test_failures_are_raised(urnic):
    with pytest.raises(subprocess.CalledProcessError):
        urnic.run("false")
    with pytest.raises(subprocess.TimeoutExpired):
        urnic.run("sleep", 60, timeout=0.1)
    with pytest.raises(TimeoutError):
        urnic.wait_for_listener(0.1)
"""


def test_the_wheel_gives_the_command_and_the_fixture(plain: Fabric, scratch: Path) -> None:
    [wheel] = packages(plain.tree).glob("*.whl")
    install_wheel(wheel, scratch)
    [example] = blocks("docs/ci.md", "python")
    (scratch / "test_mine.py").write_text(example + MORE_TESTS)
    assert "5 passed" in run([*plain.prefix, "env", "-C", scratch, "PATH=/usr/bin:/bin",
                              scratch / "bin/python", "-m", "pytest", "test_mine.py"])
    run_perftest(plain, scratch)


def run_action(folder: Path, inputs: dict[str, str]) -> tuple[int, str]:
    """Runs the action's step as GitHub's runner does."""
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    assert inputs.keys() <= action["inputs"].keys()
    values = {name: about["default"] for name, about in action["inputs"].items()} | inputs
    [step] = action["runs"]["steps"]
    variables = [name + "=" + re.sub(r"\$\{\{ inputs\.(\w+) }}", lambda at: values[at[1]], value)
                 for name, value in step["env"].items()]
    return attempt(["env", "-C", folder, f"GITHUB_ACTION_PATH={ROOT}", f"RUNNER_TEMP={folder}",
                    f"GITHUB_PATH={folder}/path", f"GITHUB_ENV={folder}/env", *variables,
                    step["shell"], "-eo", "pipefail", "-c", step["run"]])


def test_the_action(tree: Path, scratch: Path) -> None:
    [tarball] = packages(tree).glob("*.tar.gz")
    [workflow] = blocks("docs/ci.md", "yaml")
    [inputs] = [step["with"] for step in yaml.safe_load(workflow)["steps"] if "with" in step]
    (scratch / inputs["package"]).symlink_to(tarball)

    # The example asks for traffic, so it passes only with tests that use the adapter.
    for script, expected in ((PING, 0), ("ibv_devices", 66)):
        (scratch / "run-my-tests").write_text(f"#!/bin/sh\n{script}\n")
        (scratch / "run-my-tests").chmod(0o755)
        status, output = run_action(scratch, inputs)
        assert status == expected, output

    assert len(set((scratch / "env").read_text().splitlines())) == 2
    assert "urnic0" in run([Path((scratch / "path").read_text().split()[0], "urnic"), "run", "--",
                            "ibv_devices"])
    status, output = run_action(scratch, {"package": "$(touch run)"})
    assert status == 1 and "not a file" in output and not (scratch / "run").exists()
