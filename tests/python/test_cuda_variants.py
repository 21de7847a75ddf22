"""The cuda back end's choice among a step's variants, which must not change its result."""

import os
import re
from unittest import mock

import numpy as np
import pytest

import offramp
from support import checks, emulator, models

CUDA = checks.CUDA | {"require_full": True}


def run(model, x, variant):
    with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=variant):
        return offramp.compile(model, **CUDA)(x)


def test_sizes_that_are_guessed_need_not_fit_the_gpu():
    text = "(float[a,b,c,d,e,f,g] x) => (y) { y = ReduceSum(x, axes) }"
    model = models.model(text, axes=np.int64([6]))
    x = models.floats(2, 1, 3, 1, 2, 1, 5)
    checks.assert_same([emulator.on_a_gpu(run, model, x, "")], [x.sum(6, keepdims=True)])


def test_the_totals_of_many_reductions_fit_shared_memory(debug_log, capfd):
    text = """(int8[600,64] x) => (y) {
        negated = Neg(x)
        a = ReduceMax(x, axes)
        b = ReduceMin(x, axes)
        c = ReduceMax(negated, axes)
        d = ReduceMin(negated, axes)
        y = Max(a, b, c, d)
    }"""
    model = models.model(text, axes=np.int64([0]))
    offramp.compile(model, **CUDA, target="sm89")
    ((operators, variants),) = re.findall(
        r"a step does (.*) by one of: (.*)", capfd.readouterr().err
    )
    assert operators.count("reduce") == 4
    x = (models.floats(600, 64) * 30).clip(-127, 127).astype(np.int8)
    y = emulator.on_a_gpu(run, model, x, variants.split(", ")[-2])
    checks.assert_same([y], [np.abs(x).max(0, keepdims=True)])


@checks.needs_gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("variant", "node", "image", "weights"),
    [
        ("cuBLASLt 0", "MatMul(x, w)", (256, 256), (256, 256)),
        ("cuDNN 0", "Conv(x, w)", (2, 32, 16, 16), (32, 32, 3, 3)),
    ],
)
def test_the_relu_of_a_library_passes_nan_on(variant, node, image, weights, dtype):
    declared = f"{dtype.removesuffix('32')}[{','.join(map(str, image))}] x"
    text = f"({declared}) => (y) {{ sums = {node} y = Relu(sums) }}"
    model = models.model(text, w=models.floats(*weights).astype(dtype))
    assert np.isnan(run(model, np.full(image, np.nan, dtype), variant)).all()


def test_a_kernel_whose_operands_are_all_tiles_builds(monkeypatch):
    """With fixed sizes, and a result that the copy engine stores, it has no other parameter."""
    monkeypatch.setenv("OFFRAMP_CUDA_VARIANT", "wgmma 128x192")
    weights = models.floats(2048, 768, dtype=np.float16)
    model = models.model("(float16[8192,2048] x) => (y) { y = MatMul (x, w) }", w=weights)
    program = offramp.compile(model, backends=["cuda"], target="sm90", require_full=True)
    assert checks.backends_of(program.report) == ["cuda"]
