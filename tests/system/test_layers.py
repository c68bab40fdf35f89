"""The folders under src/ keep to the tables of layers in docs/architecture.md."""

import graphlib
import re

from bench.processes import ROOT

SOURCES = ROOT / "src"
FILES = [path for path in SOURCES.rglob("*") if path.is_file() and path.name != "CMakeLists.txt"]
PAGE = (ROOT / "docs/architecture.md").read_text()
TABLE = PAGE.split("## Layers")[1].split("\n## ")[0]
ROWS = [(re.findall(r"`([\w/]+)/`", folders), job)
        for folders, job in re.findall(r"(?m)^\| (`.*?) \| (.*) \|$", TABLE)]
DEPTH = {folder: depth for depth, (folders, _) in enumerate(ROWS) for folder in folders}


def matches(folder: str, pattern: str) -> list[tuple[str, str]]:
    """Each file directly in `folder`, with each thing that `pattern` finds in it."""
    return [(str(file.relative_to(ROOT)), found) for file in FILES
            if file.parent == SOURCES / folder for found in re.findall(pattern, file.read_text())]


def reaches(folder: str) -> list[tuple[str, str]]:
    return [(file, other) for file, other in matches(folder, r'#include ["<]([\w/]+)/\w+\.')
            if other in DEPTH and other != folder]


def is_library(folder: str) -> bool:
    return folder.startswith("zerocopy")


def test_the_tables_name_every_folder() -> None:
    assert set(DEPTH) == {str(file.parent.relative_to(SOURCES)) for file in FILES}


def test_no_include_is_relative() -> None:
    assert [found for folder in DEPTH for found in matches(folder, r'#include "\.\./')] == []


def test_no_folder_reaches_upward() -> None:
    assert [(file, other) for folder in DEPTH for file, other in reaches(folder)
            if DEPTH[other] < DEPTH[folder]] == []


def test_folders_of_one_row_make_no_cycle() -> None:
    uses = {folder: {other for _, other in reaches(folder)} for folder in DEPTH}
    assert set(graphlib.TopologicalSorter(uses).static_order()) == set(DEPTH)


def test_the_library_stands_apart() -> None:
    assert [(file, other) for folder in DEPTH for file, other in reaches(folder)
            if is_library(folder) != is_library(other)] == []


def test_engines_have_no_sockets_clock_or_threads() -> None:
    engines = [folder for folders, job in ROWS if "The engine" in job for folder in folders]
    assert {folder for folder in DEPTH if folder.endswith("/engine")} < set(engines)
    forbidden = (r"<(?:thread|mutex|pthread\.h|unistd\.h|poll\.h|sys/\w+\.h)>|clock::now|"
                 r'"base/(?:descriptor|poller|listener|local_socket|lock)\.hpp"')
    assert [found for folder in engines for found in matches(folder, forbidden)] == []


def test_the_walks_through_the_code_name_files_that_exist() -> None:
    walks = PAGE.split("## One SEND")[1].split("## The rules")[0]
    named = re.findall(r"`([\w/]+\.[ch]pp)`", walks)
    assert named and [name for name in named if not (SOURCES / "adapter" / name).exists()] == []
