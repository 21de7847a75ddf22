import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import offramp
from support import models

ROOT = Path(__file__).parents[2]


def run(*arguments, **settings):
    return subprocess.run(arguments, capture_output=True, text=True, check=False, **settings)


def succeeds(*arguments, **settings):
    result = run(*arguments, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def cmake():
    return shutil.which("cmake") or pytest.skip("CMake is not on the path")


@pytest.fixture
def build():
    for folder in ROOT / "build/cmake", ROOT / "build":
        if (folder / "cmake_install.cmake").exists():
            return folder
    return pytest.skip("there is no build to install; scripts/test.sh leaves one")


def test_a_cpp_program_finds_the_package_and_runs_a_saved_program(cmake, build, tmp_path):
    succeeds(cmake, "--install", build, "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    example = tmp_path / "example"
    succeeds(cmake, "-S", ROOT / "examples/cpp", "-B", example, f"-DCMAKE_PREFIX_PATH={prefix}")
    succeeds(cmake, "--build", example)

    weights = models.floats(3, 4)
    model = models.model("(float[N,3] x) => (y) { y = MatMul(x, w) }", w=weights)
    offramp.compile(model, backends=["reference"]).save(tmp_path / "m.ofr")
    name, *values = succeeds(example / "run_program", tmp_path / "m.ofr", env={}).split()
    assert name == "y:"
    np.testing.assert_allclose([float(value) for value in values], weights.sum(0), rtol=1e-4)

    libraries = succeeds(shutil.which("ldd"), example / "run_program", env={})
    assert f"{prefix}/offramp/libofframp.so" in libraries
    assert "libpython" not in libraries


def test_missing_system_packages_are_named_in_one_command(cmake, tmp_path):
    # Headers are looked for under an empty root but for fmt's, as on a machine that has only that.
    header = tmp_path / "root/usr/include/fmt/format.h"
    header.parent.mkdir(parents=True)
    header.touch()
    result = run(
        *(cmake, "-S", ROOT, "-B", tmp_path / "build", f"-DPython_EXECUTABLE={sys.executable}"),
        *(f"-DCMAKE_FIND_ROOT_PATH={tmp_path}/root", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"),
    )
    assert result.returncode != 0
    packages = "libcli11-dev libprotobuf-dev libxxhash-dev libzip-dev nlohmann-json3-dev"
    assert f"sudo apt-get install {packages}\n" in result.stderr
    assert "compiler identification" not in result.stdout
