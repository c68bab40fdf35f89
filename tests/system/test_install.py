"""The installed tree, the packages, and outside projects that use them as the docs say."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from bench.processes import RELEASE, ROOT, run
from tests.system.fabric import Fabric, attempt
from tests.system.installing import blocks, origin, packages, run_perftest, unpacked

BY_PACKAGE, BY_GIT = blocks("docs/install.md", "cmake")
[TESTS] = blocks("docs/ci.md", "cmake")


def configure_project(folder: Path, text: str, *options: str) -> tuple[int, str]:
    shutil.copy(ROOT / "examples/hello.cpp", folder / "app.cpp")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(outside CXX)\n" + text)
    return attempt(["cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *options])


def build_and_test_project(folder: Path, text: str, *options: str) -> str:
    status, output = configure_project(folder, text, *options)
    assert status == 0, output
    run(["cmake", "--build", folder / "build"])
    return run(["ctest", "--test-dir", folder / "build", "--verbose", "--parallel", "2"])


def test_an_installed_tree_can_be_moved(plain: Fabric, scratch: Path) -> None:
    run(["cmake", "--install", RELEASE, "--prefix", scratch / "first"])
    prefix = (scratch / "first").rename(scratch / "second")
    run_perftest(plain, prefix)
    (scratch / "link").symlink_to(prefix / "bin/urnic")
    assert "PROBLEM" not in run([*plain.prefix, scratch / "link", "doctor"])


def test_the_tarball_knows_nothing_of_the_checkout(plain: Fabric) -> None:
    prefix = unpacked(plain.tree)
    run_perftest(plain, prefix)
    for file in (*prefix.glob("lib/cmake/urnic/*"), *prefix.glob("lib/pkgconfig/*")):
        assert str(ROOT) not in file.read_text()
    dynamic = run(["readelf", "-d", prefix / "bin/urnic", *prefix.glob("lib/urnic/*")])
    assert set(re.findall(r"Library r\w*path: \[(.*)\]", dynamic)) == {"$ORIGIN"}


def test_the_deb_shadows_nothing_and_names_what_it_needs(plain: Fabric, scratch: Path) -> None:
    [deb] = packages(plain.tree).glob("urnic_*.deb")
    depends = run(["dpkg-deb", "--field", deb, "Depends"])
    assert {item.split()[0] for item in depends.split(",")} == {
        "libc6", "libgcc-s1", "libstdc++6", "zlib1g"}
    assert "librdmacm-dev" in run(["dpkg-deb", "--field", deb, "Recommends"])
    run(["dpkg-deb", "--extract", deb, scratch])
    assert {library.parent for library in scratch.rglob("*.so*")} == {scratch / "usr/lib/urnic"}
    run_perftest(plain, scratch / "usr")


def test_a_project_finds_the_package(tree: Path, scratch: Path) -> None:
    words = 'urnic_add_test(NAME words COMMAND printf "<%s>" "a b" "c;d")\n'
    output = build_and_test_project(scratch, BY_PACKAGE + TESTS + words,
                                    f"-DCMAKE_PREFIX_PATH={unpacked(tree)}")
    assert output.count('heard "hello from rank 1": ok') == 2 and "<a b><c;d>" in output
    assert len(set(re.findall(r'"--fabric" "(.*?)"', output))) == 3


def test_only_the_library_needs_the_libraries_that_it_links(tree: Path, scratch: Path) -> None:
    options = [f"-DCMAKE_PREFIX_PATH={unpacked(tree)}", f"-DCMAKE_FIND_ROOT_PATH={scratch}",
               "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    assert configure_project(scratch, TESTS, *options)[0] == 0
    status, output = configure_project(scratch, BY_PACKAGE, *options)
    assert status != 0 and "librdmacm-dev" in output


def test_a_project_fetches_the_library_alone_from_git(tree: Path, scratch: Path) -> None:
    unwanted = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON"
                for name in ("CLI11", "nlohmann_json", "ZLIB", "GTest", "PkgConfig")]
    output = build_and_test_project(
        scratch, BY_GIT + TESTS.replace("find_package(urnic REQUIRED)", ""),
        f"-DURNIC_URL={origin(scratch)}", f"-DURNIC_PROGRAM={tree}/bin/urnic", *unwanted)
    assert output.count('heard "hello from rank 1": ok') == 2
    assert [file.name for file in scratch.glob("build/**/*.a")] == ["liburnic-zerocopy.a"]


def test_the_manual_page_has_every_command_and_option(tree: Path) -> None:
    page = unpacked(tree) / "share/man/man1/urnic.1.gz"
    text = run(["sh", "-ec", 'zcat "$0" | groff -man -ww -Tascii -P-cbou -rLL=200n', page])
    assert "warning" not in text
    commands = re.findall(r"(?m)^  (\w+)  ", run([tree / "bin/urnic", "--help"]))
    assert "doctor" in commands
    for command in commands:
        section = re.split(r"\n {0,3}\S", text.split(f"\n   urnic {command}\n")[1])[0]
        options = re.findall(r"(?m)^  (?:-\w,)?(-[\w-]+)",
                             run([tree / "bin/urnic", command, "--help"]))
        assert set(options) - {"--help"} <= set(re.findall(r"-[\w-]+", section)), command


# Types a line and a tab into an interactive shell, and prints the line as it then stands.
PRESS_TAB = r"""
zmodload zsh/zpty
zpty shell "$1"
zpty -w shell "$2; echo RE''ADY"
zpty -r shell screen '*READY*'
zpty -w shell "$3"$'\t\C-a'"echo BEG''IN "$'\C-e'" EN''D"
zpty -r shell screen '*BEGIN*END*'
zpty -d shell
print -r -- ${${screen##*BEGIN }% END*}
"""
SHELLS = {
    "bash --norc": ". /usr/share/bash-completion/bash_completion; "
                   ". {share}/bash-completion/completions/urnic",
    "zsh -f": "bindkey -e; fpath+=({share}/zsh/vendor-completions); "
              "autoload compinit; compinit -D -u",
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("typed, completed", [
    ("urnic doc", "urnic doctor"),
    ("urnic run --wire --require", "urnic run --wire --require-traffic"),
    ("urnic stats --interface l", "urnic stats --interface lo"),
    ("urnic run --pcap=sam", "urnic run --pcap=sample.pcap"),
    ("urnic view sam", "urnic view sample.pcap"),
    ("urnic run --fabric x -- ibv_devin", "urnic run --fabric x -- ibv_devinfo"),
    ("urnic run -n 2 cat sam", "urnic run -n 2 cat sample.pcap"),
])
def test_completion(tree: Path, scratch: Path, shell: str, typed: str, completed: str) -> None:
    (scratch / "sample.pcap").touch()
    setup = SHELLS[shell].format(share=shlex.quote(str(unpacked(tree) / "share")))
    output = run(["env", "-i", "-C", scratch, f"HOME={scratch}", "TERM=xterm",
                  f"PATH={tree}/bin:/usr/bin:/bin", "zsh", "-fc", PRESS_TAB, "-", shell, setup,
                  typed], 60)
    assert output.strip() == completed
