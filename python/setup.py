"""Has the project's CMake build make the extension module."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent.parent


class BuildWithCMake(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        folder = Path(self.build_temp).resolve()
        pybind11 = subprocess.check_output([sys.executable, "-m", "pybind11", "--cmakedir"],
                                           text=True).strip()
        build_type = os.environ.get("CMAKE_BUILD_TYPE", "Release")
        subprocess.check_call(["cmake", "-S", ROOT, "-B", folder, "-DURNIC_ADAPTER=OFF",
                               "-DURNIC_PYTHON=ON", "-DURNIC_INSTALL=OFF",
                               f"-DCMAKE_BUILD_TYPE={build_type}",
                               f"-DPython_EXECUTABLE={sys.executable}",
                               f"-Dpybind11_DIR={pybind11}"])
        subprocess.check_call(["cmake", "--build", folder, "--target", "urnic_python"])
        [module] = folder.glob("python/urnic_zerocopy/_native*.so")
        destination = Path(self.get_ext_fullpath(extension.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(module, destination)


setup(ext_modules=[Extension("urnic_zerocopy._native", [])], cmdclass={"build_ext": BuildWithCMake})
