"""Runs clang-tidy on every file of a build: python3 tools/tidy.py BUILD [PATH...]

Nearly all its time goes to the headers that files share. So a folder's files are first checked
joined into one. A file with a finding there is checked again alone, since the finding may be no
more than a name that two files use.
"""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENTRY_POINT = re.compile(r"^(int main|void fuzz)\(", re.M)
DECLARED_FOR_CONVENIENCE = re.compile(r"^\s*(?:using [\w:]+::(\w+);|namespace (\w+) =)", re.M)


@dataclass
class Batch:
    """Files of one folder that are compiled alike."""

    directory: str
    flags: tuple[str, ...]
    files: list[Path]

    def tidy(self, file: Path) -> tuple[bool, str]:
        result = subprocess.run(
            ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", file, "--",
             *self.flags, f"-iquote{self.files[0].parent}"],
            cwd=self.directory, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return result.returncode == 0, re.sub(r"(?m)^\d+ .* generated\.\n", "", result.stdout)

    def with_findings_among(self, files: list[Path]) -> list[Path]:
        texts = [file.read_text() + "\n" for file in files]
        with tempfile.TemporaryDirectory() as folder:
            joined = Path(folder, "joined.cpp")
            joined.write_text("".join(texts))
            is_clean, output = self.tidy(joined)
        if is_clean:
            return []
        owners = [file for file, text in zip(files, texts) for _ in range(text.count("\n"))]
        lines = re.findall(r"joined\.cpp:(\d+):\d+: error", output)
        return sorted({owners[int(line) - 1] for line in lines}) or files

    def failures(self) -> list[str]:
        alone = [file for file in self.files if needs_to_be_alone(file)]
        together = [file for file in self.files if file not in alone]
        while len(together) > 1 and (suspects := self.with_findings_among(together)):
            alone += suspects
            together = [file for file in together if file not in suspects]
        if len(together) == 1:
            alone += together
        outcomes = [self.tidy(file) for file in alone]
        return [output for is_clean, output in outcomes if not is_clean]


def needs_to_be_alone(file: Path) -> bool:
    """Another file would clash with its entry point, or could hide an unused alias by using it."""
    text = file.read_text()
    names = itertools.chain.from_iterable(DECLARED_FOR_CONVENIENCE.findall(text))
    return bool(ENTRY_POINT.search(text)) or any(
        len(re.findall(rf"\b{name}\b", text)) < 2 for name in names if name)


def batches_of(build: Path, wanted: list[Path]) -> list[Batch]:
    groups: dict[tuple[str, tuple[str, ...], Path], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if any(file.is_relative_to(path) for path in wanted):
            words = shlex.split(entry["command"])
            groups[entry["directory"], tuple(words[1:words.index("-o")]), file.parent].append(file)
    return [Batch(directory, flags, files) for (directory, flags, _), files in groups.items()]


def main() -> None:
    build, *wanted = (Path(word).resolve() for word in sys.argv[1:])
    batches = sorted(batches_of(build, wanted or [ROOT]), key=lambda batch: -len(batch.files))
    if not batches:
        sys.exit(f"tidy: {build} compiles no such file")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(itertools.chain.from_iterable(pool.map(Batch.failures, batches)))
    if failures:
        sys.exit("".join(failures))


if __name__ == "__main__":
    main()
