"""Relax's operators against TVM's own results on the CPU.

For a machine that has a GPU but no TVM, this file is also a script:

    python tests/python/test_relax_operators.py write FOLDER    # where TVM is
    python tests/python/test_relax_operators.py check FOLDER    # where the GPU is
"""

import argparse
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx

import offramp
from offramp import _relax
from support.checks import HAS_GPU, assert_same, check_on_tensorrt


def all_cases():
    from relax_cases import CASES

    return CASES


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", all_cases())


def write(folder, case):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(_relax.translate(case.build()), folder / "model.onnx")
    for call, (inputs, outputs) in enumerate(zip(case.feeds, case.expected(), strict=True)):
        np.savez(folder / f"inputs_{call}.npz", **inputs)
        np.savez(folder / f"outputs_{call}.npz", *outputs)


def check(folder):
    model = onnx.load(folder / "model.onnx")
    feeds = [dict(np.load(path)) for path in sorted(folder.glob("inputs_*.npz"))]
    expected = [list(np.load(path).values()) for path in sorted(folder.glob("outputs_*.npz"))]
    assert feeds
    on_cpu = offramp.compile(model, backends=["reference"])
    for inputs, outputs in zip(feeds, expected, strict=True):
        assert_same(on_cpu.run(inputs), outputs)
    check_on_tensorrt(model, feeds, expected)


def test_matches_tvm_in_one_engine(name, tmp_path):
    write(tmp_path, all_cases()[name])
    check(tmp_path)


def test_every_operator_that_tvm_offloads_has_a_case():
    from tvm import relax
    from tvm.relax.backend import get_patterns_with_prefix
    from tvm.relax.backend.contrib import tensorrt  # noqa: F401 (It registers the patterns.)

    offloaded = {entry.pattern.op.expr.name for entry in get_patterns_with_prefix("tensorrt")}
    tested = set()
    for name, case in all_cases().items():
        if not name.startswith("from_"):
            relax.analysis.post_order_visit(
                case.build()["main"], lambda x: tested.add(getattr(x, "name", None))
            )
    assert len(offloaded) >= 51
    assert offloaded - tested == set()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["write", "check"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "write":
        for name, case in all_cases().items():
            write(arguments.folder / name, case)
        return 0

    folders = sorted(path.parent for path in arguments.folder.glob("*/model.onnx"))
    passed = 0
    for folder in folders:
        try:
            check(folder)
        except (AssertionError, offramp.Error):
            print(f"{folder.name}: failed\n{traceback.format_exc(limit=0)}")
        else:
            passed += 1
    print(f"{passed} of {len(folders)} passed, {'on the GPU' if HAS_GPU else 'with no GPU'}")
    return 0 if 0 < passed == len(folders) else 1


if __name__ == "__main__":
    sys.exit(main())
