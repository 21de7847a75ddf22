"""Installs the build that the tests run on, as a user of C or C++ does."""

import shutil
from pathlib import Path

import pytest

from support import command

ROOT = Path(__file__).parents[3]


def install(prefix):
    cmake = shutil.which("cmake") or pytest.skip("CMake is not on the path")
    for build in ROOT / "build/cmake", ROOT / "build":
        if (build / "cmake_install.cmake").exists():
            command.succeeds("--install", build, "--prefix", prefix, program=[cmake])
            return prefix
    return pytest.skip("there is no build to install; scripts/test.sh leaves one")
