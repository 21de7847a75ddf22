"""Every value of every narrow float type, and every rounding boundary, against ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import offramp
from support import models

every_type = pytest.mark.parametrize(
    "name",
    [
        "FLOAT16",
        "BFLOAT16",
        "FLOAT8E4M3FN",
        "FLOAT8E4M3FNUZ",
        "FLOAT8E5M2",
        "FLOAT8E5M2FNUZ",
        "FLOAT4E2M1",
    ],
)


def all_values(name):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name))
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)


def cast(x, source, target):
    node = f"Cast <to = {getattr(onnx.TensorProto, target)}, saturate = 0> (x)"
    model = models.model(f"({source.lower()}[N] x) => (y) {{ y = {node} }}", opset=24)
    return offramp.compile(model, backends=["reference"]).run({"x": x})["y"]


def assert_identical(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


@every_type
def test_every_value_widens_exactly(name):
    values = all_values(name)
    assert_identical(cast(values, name, "FLOAT"), values.astype(np.float32))


@every_type
def test_rounding_on_both_sides_of_every_tie(name):
    values = all_values(name)
    steps = values.astype(np.float32)
    steps = np.unique(steps[np.isfinite(steps) & (steps >= 0)])
    gaps = np.diff(steps)
    ties = steps + np.append(gaps, gaps[-1]) / 2
    x = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf]])
    x = np.concatenate([x, -x]).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = x.astype(values.dtype)
    assert_identical(cast(x, "FLOAT", name), expected)
