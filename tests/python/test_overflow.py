"""A lowered program that makes inf or NaN fails, unless float32 would make them too."""

import numpy as np
import pytest

import offramp
from support import checks, models

W = models.floats(8, 8)
X = models.floats(2, 8)


def lowered(options, nodes, **weights):
    model = models.model(f"(float[2,8] x) => (y) {{ a = MatMul(x, w) {nodes} }}", w=W, **weights)
    return model, offramp.compile(model, **options, precision="fp16")


OVERFLOWING = {
    "floats": "y = MatMul(a, w)",
    "classes": "b = MatMul(a, w) y = ArgMax<axis=1>(b)",
    "masked": "b = MatMul(a, w) y = Where(keep, b, never)",
}
MASK = {"keep": np.arange(8) < 5, "never": np.float32(-np.inf)}


def overflowing(options, case):
    model, program = lowered(options, OVERFLOWING[case], **MASK)
    with pytest.raises(offramp.Error, match=r"(?s)infinite or NaN in fp16.*samples.*bf16"):
        program(X * 2e4)
    checks.assert_same([program(X)], checks.onnx_runtime(model, {"x": X}), rtol=0.01, atol=0.05)


@checks.on_each_backend
@pytest.mark.parametrize("case", OVERFLOWING)
def test_data_far_larger_than_the_probe(case, backend):
    checks.call_on(backend, overflowing, case)


def not_finite_anyway(options):
    model, program = lowered(options, "b = Relu(a) c = Div(b, b) y = MatMul(c, w)")
    for x in (X * 0, np.where(np.eye(2, 8) > 0, np.nan, X), np.full_like(X, np.inf)):
        (expected,) = checks.onnx_runtime(model, {"x": x})
        assert np.isnan(expected).all() or np.isnan(x).any()
        assert np.isnan(program(x)).all()


@checks.on_each_backend
def test_what_is_not_finite_in_fp32_either_is_no_error(backend):
    checks.call_on(backend, not_finite_anyway)


def overflowing_beside_a_nan(options):
    _, program = lowered(options, "b = MatMul(a, w) c = Abs(b) d = Div(c, c) y = Mul(b, d)")
    for other in (X[0] * 0, X[0] * np.nan):
        assert np.isnan(program(np.stack([other, X[1]]))).any(1).tolist() == [True, False]
        with pytest.raises(offramp.Error, match="infinite or NaN in fp16"):
            program(np.stack([other, X[1] * 2e4]))


@checks.on_each_backend
def test_one_rows_own_nan_hides_no_overflow_in_another(backend):
    checks.call_on(backend, overflowing_beside_a_nan)


def test_the_samples_that_the_error_asks_for_mend_it():
    model, _ = lowered(checks.CPU, OVERFLOWING["floats"])
    inputs = {"x": X * 2e4}
    program = offramp.compile(model, **checks.CPU, precision="fp16", samples=inputs)
    (expected,) = checks.onnx_runtime(model, inputs)
    assert checks.relative_error(program.run(inputs)["y"], expected) < 0.01
