"""The packages that `./dev package` makes, which need glibc 2.28 and nothing else."""

import os
import re
import shutil
from pathlib import Path

import pytest

from bench.processes import PATHS, ROOT, run
from tests.system.fabric import Fabric, require
from tests.system.installing import install_wheel, origin, run_perftest

PACKAGES = ROOT / "build/packages"
GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0",
         "ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"}


def package(pattern: str) -> Path:
    found = list(PACKAGES.glob(pattern))
    require(bool(found), "the packages from ./dev package")
    return found[0]


def untar(prefix: Path) -> Path:
    prefix.mkdir(exist_ok=True)
    run(["tar", "-xzf", package("*.tar.gz"), "-C", prefix, "--strip-components=1"])
    return prefix


def assert_has_notices(prefix: Path) -> None:
    notices = {file.name for file in (prefix / "share/doc/urnic/notices").iterdir()}
    assert notices >= {"CLI11", "GCC", "fmt", "libdeflate", "nlohmann-json", "zlib"}


def test_every_file_needs_only_an_old_glibc(scratch: Path) -> None:
    files = [file for file in untar(scratch).rglob("*")
             if file.is_file() and file.read_bytes().startswith(b"\x7fELF")]
    assert {"urnic", "libibverbs.so.1", "librdmacm.so.1"} <= {file.name for file in files}
    ours = {file.name for file in files}
    for file in files:
        headers = run(["objdump", "--private-headers", file])
        assert set(re.findall(r"NEEDED +(\S+)", headers)) <= GLIBC | ours, file
        assert set(re.findall(r"R\w*PATH +(\S+)", headers)) <= {"$ORIGIN"}, file
        for minor in re.findall(r"\bGLIBC_(?:2\.)?(\w+)", headers):
            assert minor.isdigit() and int(minor) <= 28, file
    assert_has_notices(scratch)


@pytest.mark.parametrize("path", PATHS)
def test_the_tarball_in_a_root_with_an_old_glibc(conda: Path, scratch: Path, path: str) -> None:
    require(os.geteuid() == 0, "root, for chroot")
    untar(scratch / "opt")
    [sysroot] = ROOT.glob("build/portable/tools/*/sysroot")
    shutil.copytree(sysroot / "lib64", scratch / "lib64", symlinks=True)
    assert (scratch / "lib64/libc.so.6").resolve().name == "libc-2.28.so"
    # conda-forge's programs run on this glibc. Debian's do not.
    for program in ("ibv_rc_pingpong", "rping"):
        shutil.copy(conda / "bin" / program, scratch)
    shutil.copy(conda / "lib/libgcc_s.so.1", scratch / "lib64")  # For rping's pthread_cancel.
    enter = ('cd "$0"; mkdir -p dev proc sys; mkdir -pm 1777 tmp; '
             'for folder in dev proc sys; do mount --rbind /$folder $folder; done; '
             'exec chroot --userspec=65534:65534 . "$@"')
    fabric = Fabric(Path("/opt"), PATHS[path], ["unshare", "-m", "sh", "-ec", enter, str(scratch)])
    assert "1000 iters" in fabric.over_tcp("/ibv_rc_pingpong -c -p {port}")
    fabric.over_cm("/rping -s -V -C 20 -S 60000", "/rping -c -a 127.0.0.1 -V -C 20 -S 60000")
    fabric.assert_carried(at_least=20 * 60000)


def test_the_wheel(plain: Fabric, scratch: Path) -> None:
    install_wheel(package("*.whl"), scratch)
    assert_has_notices(scratch)
    run_perftest(plain, scratch)


def test_the_deb(plain: Fabric, scratch: Path) -> None:
    deb = package("*.deb")
    assert re.fullmatch(r"libc6 \(>= [\d.]+\)\n", run(["dpkg-deb", "--field", deb, "Depends"]))
    run(["dpkg-deb", "--extract", deb, scratch])
    assert_has_notices(scratch / "usr")
    run_perftest(plain, scratch / "usr")


def test_the_rpm(plain: Fabric, scratch: Path) -> None:
    require(os.geteuid() == 0, "root, for rpm --root")
    rpm = package("*.rpm")
    assert "libibverbs" not in run(["rpm", "--query", "--provides", "--requires", rpm])
    run(["rpm", "--install", "--nodeps", "--root", scratch, rpm])
    assert_has_notices(scratch / "usr")
    run_perftest(plain, scratch / "usr")


def test_a_build_from_a_git_url(plain: Fabric, scratch: Path) -> None:
    run(["git", "clone", origin(scratch), scratch / "clone"])
    run(["cmake", "-G", "Ninja", "-S", scratch / "clone", "-B", scratch / "build",
         "-DURNIC_WERROR=ON"])
    run(["cmake", "--build", scratch / "build"], 1200)
    run(["cmake", "--install", scratch / "build", "--prefix", scratch / "prefix"])
    shutil.rmtree(scratch / "build")
    run_perftest(plain, scratch / "prefix")
