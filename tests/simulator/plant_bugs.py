"""Plants bugs in the engines, one at a time, and checks that the simulator finds each.

usage: python3 -m tests.simulator.plant_bugs [KIND]   where KIND is seeds, iwarp or direct
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.simulator.bugs import BUGS, ROOT, Bug

BUILD = ROOT / "build/release"
SEEDS = {"seeds": 3000, "iwarp": 3000, "direct": 10000}


def compile_with(bug: Bug, folder: Path) -> Path:
    """Compiles the bug's whole folder as one unit, from a copy that comes first in the path."""
    planted = folder / bug.path.relative_to(ROOT / "src")
    shutil.copytree(bug.path.parent, planted.parent)
    planted.write_text(bug.planted_text())
    unit, output = folder / "unit.cpp", folder / "planted.o"
    unit.write_text("".join(f'#include "{file}"\n' for file in planted.parent.glob("*.cpp")))
    [command] = [shlex.split(entry["command"])
                 for entry in json.loads((BUILD / "compile_commands.json").read_text())
                 if entry["file"].endswith("tests/simulator/main.cpp")]
    subprocess.run([*command[:command.index("-o")], "-iquote", folder, "-w", "-g0", "-O1",
                    "-ffunction-sections", "-c", unit, "-o", output], check=True)
    return output


def link_with(planted: Path) -> Path:
    """The planted object comes first, so the linker never takes the right one from the archive."""
    steps = subprocess.check_output(["ninja", "-t", "commands", "-s", "tests/simulator"], cwd=BUILD)
    words = [word for word in shlex.split(steps.decode()) if word not in (":", "&&")]
    program = planted.with_name("simulator")
    words[words.index("-o") + 1] = str(program)
    # The folder may also have code that uses real sockets, which the simulator does not link.
    subprocess.run([words[0], "-s", "-Wl,--gc-sections", planted, *words[1:]], cwd=BUILD,
                   check=True)
    return program


def is_caught(bug: Bug) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        program = link_with(compile_with(bug, Path(folder)))
        result = subprocess.run([program, bug.kind, "0", str(SEEDS[bug.kind])], text=True,
                                capture_output=True)
    if "to replay" not in result.stderr:
        print(f"MISSED (status {result.returncode}): {bug.name}", flush=True)
        return False
    verdict = result.stderr.splitlines()[0].split(": ", 1)[-1]
    print(f"caught by seed {result.stderr.split()[-1]}: {bug.name} ({verdict[-70:]})", flush=True)
    return True


if __name__ == "__main__":
    chosen = [bug for bug in BUGS if sys.argv[1:] in ([], [bug.kind], bug.name.split())]
    if not chosen:
        sys.exit(__doc__)
    sys.exit(0 if all([is_caught(bug) for bug in chosen]) else 1)
