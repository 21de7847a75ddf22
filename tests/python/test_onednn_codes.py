"""Quantized models on the CPU, whose codes stay bytes and are multiplied as bytes."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import offramp
from support import checks, models
from support.checks import HAS_VNNI

BYTES = [np.int8, np.uint8]
NAMES = {np.int8: "int8", np.uint8: "uint8"}


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(len(shape)).integers(limits.min, limits.max + 1, shape, dtype)


def middle(dtype):
    return 128 if dtype == np.uint8 else 0


def on_onednn(model):
    program = offramp.compile(model, **checks.CPU)
    assert not HAS_VNNI or checks.backends_of(program.report) == ["onednn"]
    return program


def by_definition(model, feed):
    """The nodes as written, since ONNX Runtime's 8-bit kernels saturate on some processors."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, feed)


LAYERS = {
    "Conv<pads=[1, 1, 1, 1]>(a, w, b)": ((2, 8, 9, 7), (24, 8, 3, 3), 0),
    "Conv<strides=[2, 2], pads=[3, 3, 2, 2]>(a, w)": ((1, 3, 20, 20), (24, 3, 7, 7), 0),
    "Conv<group=24, pads=[1, 1, 1, 1]>(a, w, b)": ((1, 24, 6, 6), (24, 1, 3, 3), 0),
    "Conv<group=2, dilations=[2], pads=[2, 1]>(a, w, b)": ((2, 6, 17), (24, 3, 3), 0),
    "Conv(a, w, b)": ((1, 4, 3, 4, 5), (24, 4, 2, 2, 2), 0),
    "MatMul(a, w)": ((2, 5, 70), (70, 24), 1),
    "Gemm(a, w, b)": ((1, 24), (24, 24), 1),
    "Gemm<transB=1>(a, w, b)": ((40, 48), (24, 48), 0),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("dtype", "zero", "weights_type", "by_column"),
    [(np.uint8, 0, np.int8, True), (np.uint8, 101, np.uint8, False), (np.int8, -27, np.int8, True)],
)
@pytest.mark.parametrize("result", ["Identity(c)", "QuantizeLinear(c, sy, zx)"])
def test_a_layer_between_codes(layer, dtype, zero, weights_type, by_column, result):
    x_shape, w_shape, axis = LAYERS[layer]
    scales = np.linspace(0.001, 0.003, 24, dtype=np.float32) if by_column else np.float32(0.002)
    model = models.model(
        f"""({NAMES[dtype]}{list(x_shape)} x) => (y) {{
            a = DequantizeLinear(x, sx, zx) w = DequantizeLinear<axis={axis}>(q, sw, zw)
            c = {layer} y = {result} }}""",
        q=codes(weights_type, *w_shape),
        sw=scales,
        zw=np.full(scales.shape, middle(weights_type), weights_type),
        sx=np.float32(0.013),
        zx=dtype(zero),
        sy=np.float32(0.047),
        b=models.floats(24),
    )
    feed = {"x": codes(dtype, *x_shape)}
    program = on_onednn(model)
    reasons = [entry["reason"] for entry in program.report.to_dict()["quantized"]]
    assert not HAS_VNNI or reasons == [""]
    got, (expected,) = program.run(feed)["y"], by_definition(model, feed)
    if got.dtype == np.float32:
        np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max())
    else:
        # A sum of floats may fall on the other side of a tie.
        errors = np.abs(got.astype(int) - expected)
        assert errors.max() <= 1
        assert errors.mean() < 0.002


@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize("zero_points", ["", ", zx", ", zx, one", ", zx, each"])
def test_an_integer_product_is_exact(left, right, zero_points):
    weights, x = codes(right, 1100, 19), codes(left, 2, 7, 1100)
    # The largest sums, which float32 could not hold.
    weights[:, 0], x[0, 0] = np.iinfo(right).max, np.iinfo(left).max
    points = {"zx": left(3), "one": right(7), "each": codes(right, 19)}
    model = models.model(
        f"""({NAMES[left]}[2, N, 1100] x, {NAMES[left]} zx) => (int32[2, N, 19] y) {{
            y = MatMulInteger(x, w{zero_points}) }}""",
        w=weights,
        one=points["one"],
        each=points["each"],
    )
    _, x_zero, w_zero = [*(points.get(name, 0) for name in zero_points.split(", ")), 0, 0][:3]
    program = on_onednn(model)
    for rows in (7, 1):
        got = program.run({"x": x[:, :rows], "zx": np.array(points["zx"])})["y"]
        expected = (x[:, :rows].astype(int) - x_zero) @ (weights.astype(int) - w_zero)
        np.testing.assert_array_equal(got, expected)


def test_a_dynamically_quantized_model_keeps_its_bytes(tmp_path):
    weights = codes(np.int8, 512, 512)
    model = models.model(
        """(float[N, 512] x) => (y) {
            q, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, zero)
            real = Cast<to=1>(sums) y = Mul(real, scale) }""",
        w=weights,
    )
    on_onednn(model).save(tmp_path / "model.ofr")
    assert (tmp_path / "model.ofr").stat().st_size < 1.1 * weights.nbytes
    feed = {"x": models.floats(5, 512)}
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(offramp.load(tmp_path / "model.ofr").run(feed)["y"], expected, 1e-6)


@pytest.mark.parametrize("dtype", BYTES)
def test_codes_pass_through_moves_pools_and_sums(dtype):
    model = models.model(
        """(float[2, 3, 8, 8] x) => (y, z) {
            q = QuantizeLinear<axis=1>(x, scales, zeros)
            pooled = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(q)
            turned = Transpose<perm=[0, 1, 3, 2]>(pooled)
            a = DequantizeLinear<axis=1>(turned, scales, zeros)
            b = DequantizeLinear(pooled, scale)
            z = Add(a, b)
            again = QuantizeLinear<axis=1>(z, scales, zeros)
            y = Concat<axis=2>(again, turned) }""",
        scales=np.float32([0.01, 0.5, 2]),
        zeros=np.array([1, 100, 127], dtype),
        scale=np.float32(0.25),
    )
    x = np.round(4 * models.floats(2, 3, 8, 8) * 4) / 4
    x[0, :, 0, :2] = [np.inf, -np.inf]
    got = on_onednn(model).run({"x": x})
    for actual, expected in zip(got.values(), by_definition(model, {"x": x}), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.skipif(not HAS_VNNI, reason="this processor has no VNNI to switch off")
def test_the_same_without_vnni():
    chosen = "exact or keeps_its_bytes or (between_codes and uint8-101)"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        chosen,
    ]
    subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)
