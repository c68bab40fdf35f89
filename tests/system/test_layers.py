"""The folders under src/ keep to the table of layers in docs/architecture.md."""

import graphlib
import re

from bench.processes import ROOT

SOURCES = ROOT / "src"
FOLDERS = {path.name for path in SOURCES.iterdir() if path.is_dir()}
TABLE = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
ROWS = [(re.findall(r"`(\w+)/`", folders), job)
        for folders, job in re.findall(r"(?m)^\| (`.*?) \| (.*) \|$", TABLE)]
DEPTH = {folder: depth for depth, (folders, _) in enumerate(ROWS) for folder in folders}


def matches(folder: str, pattern: str) -> list[tuple[str, str]]:
    """Each file of `folder` with each thing that `pattern` finds in it."""
    return [(str(file.relative_to(ROOT)), found)
            for file in (SOURCES / folder).glob("*.[chi][pn][pc]")
            for found in re.findall(pattern, file.read_text())]


def reaches(folder: str) -> list[tuple[str, str]]:
    return [(file, other) for file, other in matches(folder, r'#include ["<](?:\.\./)*(\w+)/')
            if other in FOLDERS - {folder}]


def test_the_table_names_every_folder() -> None:
    assert set(DEPTH) | {"zerocopy"} == FOLDERS


def test_no_folder_reaches_upward() -> None:
    assert [(file, other) for folder in DEPTH for file, other in reaches(folder)
            if DEPTH.get(other, -1) < DEPTH[folder]] == []


def test_folders_of_one_row_make_no_cycle() -> None:
    uses = {folder: {other for _, other in reaches(folder)} for folder in DEPTH}
    assert set(graphlib.TopologicalSorter(uses).static_order()) == set(DEPTH)


def test_the_library_stands_apart() -> None:
    assert reaches("zerocopy") == []


def test_engines_have_no_sockets_clock_or_threads() -> None:
    [engines] = [folders for folders, job in ROWS if "no sockets" in job]
    forbidden = (r"<(?:thread|mutex|pthread\.h|unistd\.h|poll\.h|sys/\w+\.h)>|clock::now|"
                 r'"base/(?:descriptor|poller|listener|local_socket|lock)\.hpp"')
    assert [found for folder in engines for found in matches(folder, forbidden)] == []
