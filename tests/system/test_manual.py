"""The README and the pages under docs/: their commands run, and what they name exists."""

import re
import shutil
from pathlib import Path

import pytest

from bench.processes import ROOT, run
from tests.system.fabric import Fabric
from tests.system.installing import blocks, packages

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]

# In the docs `sleep` waits for a server, which on a busy machine takes longer than they say.
AWAIT_SERVER = """
sleep() {
  until ss -Hltn | grep -q . || urnic stats --json | grep -q '"listeners": [1-9]'; do
    command sleep 0.02
  done
}
"""
PROGRAM = f"""#!/bin/bash -e
{AWAIT_SERVER}
rping -s -V -C 3 &
sleep
rping -c -a 127.0.0.1 -V -C 3
wait $!
"""
AWAIT_JOBS = 'for job in $(jobs -p); do wait "$job"; done'


def lay_out_what_the_docs_assume(tree: Path, folder: Path) -> None:
    """A built checkout, and the reader's own files. This `dev` only checks its command."""
    commands = "|".join(re.findall(r"(?m)^  (\w+) ", run([ROOT / "dev", "--help"])))
    scripts = {"dev": f"#!/bin/bash\n[[ $1 =~ ^({commands})$ ]]\n",
               **dict.fromkeys(("PROGRAM", "program", "run-my-tests"), PROGRAM)}
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    (folder / "build").mkdir()
    (folder / "build/release").symlink_to(tree)
    (folder / "build/packages").symlink_to(packages(tree))
    for tarball in packages(tree).glob("*.tar.gz"):
        (folder / tarball.name).symlink_to(tarball)
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples/hello.cpp", folder / "app.cpp")
    (folder / "plan.txt").write_text("loss=1%\n")


def without_identifiers(text: str) -> str:
    """Addresses, keys, QP numbers, pids, PSNs and times change from run to run."""
    return re.sub(r"0x\w+|pid \d+|PSN \d+|(?<= )\d+(\.\d+)? [muµn]?s\b|(?<= )\d\.\d{6}", "_", text)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_the_commands_of_a_page(hosts: list[Fabric], scratch: Path, page: str) -> None:
    host = hosts[0]
    lay_out_what_the_docs_assume(host.tree, scratch)
    script = "".join(blocks(page, "sh"))
    if "capture.pcap" in script:
        script = "urnic run --pcap capture.pcap -- PROGRAM\n" + script
    output = run([*host.prefix, "env", "-C", scratch, f"HOME={scratch}",
                  f"URNIC_FABRIC={host.name}", f"PATH={host.tree}/bin:{scratch}:/usr/bin:/bin",
                  "OMPI_MCA_rmaps_base_oversubscribe=1",
                  "bash", "-exo", "pipefail", "-c", AWAIT_SERVER + script + AWAIT_JOBS], 120)
    for shown in "".join(blocks(page, "output")).splitlines():
        assert without_identifiers(shown) in without_identifiers(output)


def anchors_of(page: Path) -> list[str]:
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", page.read_text())]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_blocks_are_not_hidden(page: str) -> None:
    text = (ROOT / page).read_text()
    assert not re.search(r"(?m)^```(bash|shell|console)", text), "only `sh` blocks are run"
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page() -> None:
    table = (ROOT / "README.md").read_text().split("## Pages")[1]
    assert [page for page in PAGES[1:] if f"({page})" not in table] == []


def test_the_table_of_options_is_the_commands_own(tree: Path) -> None:
    table = (ROOT / "docs/command.md").read_text().split("## Options")[1].split("\n## ")[0]
    rows = " ".join(re.findall(r"(?m)^\| (`--.*? \| `URNIC_.*?) \|", table))
    names = r"(?<![\w-])--[a-z-]+|URNIC_\w+"
    assert set(re.findall(names, rows)) == set(
        re.findall(names, run([tree / "bin/urnic", "env", "--help"]))) - {"--help"}
