import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import offramp
from support import installed, models

ROOT = Path(__file__).parents[2]
WEIGHTS = models.floats(3, 4)
PRODUCT = models.model("(float[N,3] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS)


def run(*arguments, **settings):
    return subprocess.run(arguments, capture_output=True, text=True, check=False, **settings)


def succeeds(*arguments, **settings):
    result = run(*arguments, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_printed_product(printed):
    name, *values = printed.split()
    assert name == "y:"
    np.testing.assert_allclose([float(value) for value in values], WEIGHTS.sum(0), rtol=1e-4)


@pytest.fixture
def cmake():
    return shutil.which("cmake") or pytest.skip("CMake is not on the path")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    return installed.install(folder / "installed").rename(folder / "moved")


def test_a_c_program_is_built_with_pkg_config_and_runs_a_model(prefix, tmp_path):
    search = os.environ | {"PKG_CONFIG_PATH": f"{prefix}/offramp/pkgconfig"}
    assert succeeds("pkg-config", "--modversion", "offramp", env=search).split() == [
        offramp.__version__
    ]
    flags = succeeds("pkg-config", "--cflags", "--libs", "offramp", env=search).split()
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
    succeeds("cc", *strict, ROOT / "examples/c/run.c", *flags, "-o", tmp_path / "run")

    (tmp_path / "m.onnx").write_bytes(PRODUCT.SerializeToString())
    assert_printed_product(succeeds(tmp_path / "run", tmp_path / "m.onnx", env={}))
    result = run(tmp_path / "run", tmp_path / "absent.onnx", env={})
    assert (result.returncode, "absent.onnx" in result.stderr) == (1, True)


def test_a_cpp_program_finds_the_package_and_runs_a_saved_program(cmake, prefix, tmp_path):
    example = tmp_path / "example"
    succeeds(cmake, "-S", ROOT / "examples/cpp", "-B", example, f"-DCMAKE_PREFIX_PATH={prefix}")
    succeeds(cmake, "--build", example)

    offramp.compile(PRODUCT, backends=["reference"]).save(tmp_path / "m.ofr")
    assert_printed_product(succeeds(example / "run_program", tmp_path / "m.ofr", env={}))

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
