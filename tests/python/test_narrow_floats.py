"""Every value of every narrow float type, and every rounding boundary, against ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import offramp
from support import checks, models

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


def cast_model(source, target):
    node = f"Cast <to = {getattr(onnx.TensorProto, target)}, saturate = 0> (x)"
    return models.model(f"({source.lower()}[N] x) => (y) {{ y = {node} }}", opset=24)


def cast(x, source, target):
    return offramp.compile(cast_model(source, target), backends=["reference"]).run({"x": x})["y"]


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


def around_every_tie(values):
    steps = values.astype(np.float32)
    steps = np.unique(steps[np.isfinite(steps) & (steps >= 0)])
    gaps = np.diff(steps)
    ties = steps + np.append(gaps, gaps[-1]) / 2
    x = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf]])
    return np.concatenate([x, -x]).astype(np.float32)


@every_type
def test_rounding_on_both_sides_of_every_tie(name):
    values = all_values(name)
    x = around_every_tie(values)
    with np.errstate(over="ignore"):
        expected = x.astype(values.dtype)
    assert_identical(cast(x, "FLOAT", name), expected)


@pytest.mark.parametrize("name", ["FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"])
def test_tensorrt_casts_the_types_that_it_lacks_exactly(name):
    values = all_values(name)
    x = np.append(around_every_tie(values), np.float32("nan"))
    for given, source, target in [(values, name, "FLOAT"), (x, "FLOAT", name)]:
        expected = [[cast(given, source, target)]]
        model = cast_model(source, target)
        checks.check_on_tensorrt(model, [{"x": given}], expected, rtol=0, atol=0)
