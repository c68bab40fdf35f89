"""Repacks the tarball as a wheel: make_wheel.py TARBALL FOLDER.

pip puts the command in the environment's bin/ and the rest beside it, which is the tarball's own
layout. So `urnic` is the program itself, with no Python in front of it.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def make_wheel(tarball: Path, folder: Path) -> None:
    [(version, machine)] = re.findall(r"urnic-(.*)-linux-(.*)\.tar\.gz", tarball.name)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(tarball) as archive:
        archive.extractall(scratch)
        [tree] = Path(scratch).iterdir()
        wheel = Path(scratch, "wheel")
        data, info = (wheel / f"urnic-{version}.{kind}" for kind in ("data", "dist-info"))
        # A wheel has no symbolic links, so those become copies.
        shutil.copytree(tree, data / "data")
        (data / "data/bin").rename(data / "scripts")
        shutil.copy(tree / "share/urnic/pytest_urnic.py", wheel)
        shutil.copytree(tree / "share/doc/urnic/notices", info / "licenses")
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: urnic\nVersion: {version}\n"
            "Summary: RDMA adapter in user space\n")
        (info / "WHEEL").write_text(
            "Wheel-Version: 1.0\nGenerator: make_wheel.py\nRoot-Is-Purelib: false\n"
            f"Tag: py3-none-manylinux_2_28_{machine}\n")
        (info / "entry_points.txt").write_text("[pytest11]\npytest_urnic = pytest_urnic\n")
        subprocess.check_call([sys.executable, "-m", "wheel", "pack", wheel, "-d", folder])


if __name__ == "__main__":
    make_wheel(*map(Path, sys.argv[1:]))
