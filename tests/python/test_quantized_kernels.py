"""Products of codes on the GPU, against ONNX Runtime on the same quantized models."""

import functools
import os
import re
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest

import offramp
from support import checks, emulator, models

CUDA = checks.CUDA | {"require_full": True, "reproducible": True}
FP8 = ml_dtypes.float8_e4m3fn

# The emulator multiplies in plain loops.
TALL = 20_001 if checks.HAS_GPU else 37


def codes(dtype, *shape):
    values = models.floats(*shape) * 30
    return (
        np.abs(values).astype(dtype) if dtype == np.uint8 else values.clip(-127, 127).astype(dtype)
    )


def scales(count, dtype):
    return ((1 + np.abs(models.floats(count))) / 1000).astype(dtype)


def declared(name, x):
    kind = {"float32": "float", "float8_e4m3fn": "float8e4m3fn"}.get(x.dtype.name, x.dtype.name)
    return f"{kind}[{','.join(map(str, x.shape))}] {name}"


def layer(operator, x, weights, axis, zero=0, floats=np.float16):
    """A layer on codes with a ReLU. Its result is returned in floats, and in codes too."""
    kind = "float16" if floats == np.float16 else "float"
    coded = "float8e4m3fn" if x.dtype == FP8 else x.dtype.name
    free = ",".join("?" * x.ndim)
    text = f"""({declared("x", x)}) => ({kind}[{free}] y, {coded}[{free}] q) {{
        left = DequantizeLinear(x, step, zero)
        right = DequantizeLinear<axis={axis}>(weights, steps)
        {operator}
        y = Relu(sums)
        q = QuantizeLinear(y, coarse, centre)
    }}"""
    constants = {
        "weights": weights,
        "steps": scales(weights.shape[axis], floats),
        "step": floats(0.03),
        "coarse": floats(0.02),
        "zero": np.array(zero).astype(x.dtype),
        "centre": np.zeros((), x.dtype),
    }
    return models.model(text, opset=21, **constants), {"x": x}


def product(dtype, rows, depth, columns, **settings):
    weights = codes(FP8 if dtype == FP8 else np.int8, depth, columns)
    return layer("sums = MatMul(left, right)", codes(dtype, *rows, depth), weights, 1, **settings)


def convolution(dtype, channels, attributes, **settings):
    weights = codes(FP8 if dtype == FP8 else np.int8, 40, channels, 3, 2)
    operator = f"sums = Conv<{attributes}>(left, right)"
    return layer(operator, codes(dtype, 3, channels, 9, 11), weights, 0, **settings)


def transposed():
    operator = "sums = Gemm<transB=1>(left, right)"
    return layer(operator, codes(np.int8, 9, 48), codes(np.int8, 20, 48), 0)


CASES = {
    "deep": lambda: product(np.int8, (2, 75), 2192, 200),
    "tall": lambda: product(np.int8, (TALL,), 400, 264),
    "odd": lambda: product(np.int8, (1,), 37, 61),
    "float8": lambda: product(FP8, (150,), 1104, 136),
    "unsigned": lambda: product(np.uint8, (70,), 72, 40, zero=21, floats=np.float32),
    "unsigned in fp16": lambda: product(np.uint8, (70,), 80, 40),
    "transposed": transposed,
    "convolution": lambda: convolution(np.int8, 144, "pads=[2,1,2,0], dilations=[2,1]"),
    "float8 convolution": lambda: convolution(FP8, 24, "pads=[1,0,1,0], strides=[1,2]"),
    "padded with the zero point": lambda: convolution(
        np.int8, 16, "pads=[1,1,1,1]", zero=-128, floats=np.float32
    ),
}


@functools.cache
def prepared(name):
    model, inputs = CASES[name]()
    return model, inputs, oracle(model, inputs)


def oracle(model, inputs):
    """ONNX Runtime's Python API passes no float8, so the input is a constant and only y is read."""
    closed = onnx.ModelProto.FromString(model.SerializeToString())
    closed.graph.initializer.append(onnx.numpy_helper.from_array(inputs["x"], "x"))
    del closed.graph.input[:], closed.graph.output[1:], closed.graph.node[-1]
    return checks.onnx_runtime(closed, {})[0]


def run(model, inputs, way=""):
    with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=way):
        program = offramp.compile(model, **CUDA)
    return program.report.to_dict()["quantized"], list(program.run(inputs).values())


def assert_right(name, way=""):
    model, inputs, expected = prepared(name)
    (entry,), (y, q) = emulator.on_a_gpu(run, model, inputs, way)
    assert (entry["backend"], entry["reason"]) == ("cuda", ""), "it needs sm90, or the emulator"
    assert checks.relative_error(y, expected) < (4e-3 if q.dtype == FP8 else 2e-3), way
    exact = (y.astype(float) / float(y.dtype.type(0.02))).clip(
        max=448 if q.dtype == FP8 else np.iinfo(q.dtype).max
    )
    half_a_step = np.maximum(exact / 16, 2**-10) if q.dtype == FP8 else 0.5
    assert (np.abs(q.astype(float) - exact) <= half_a_step + exact / 1000).all(), way


@pytest.mark.parametrize("name", CASES)
def test_layers_match_onnx_runtime(name):
    assert_right(name)


@pytest.mark.parametrize("name", ["deep", "float8", "transposed", "float8 convolution"])
def test_tensorrt_does_not_overflow_on_sums_of_codes(name):
    model, inputs, expected = prepared(name)
    program = offramp.compile(model, **checks.TENSORRT, require_full=True)
    checks.assert_one_engine(program)
    assert checks.relative_error(program.run(inputs)["y"], expected) < 4e-3


def steps_for_sm90(model, capfd, way=""):
    with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=way):
        offramp.compile(model, **CUDA, target="sm90")
    return re.findall(r"a step does (.*) by one of: (.*)", capfd.readouterr().err)


@pytest.mark.parametrize("name", ["deep", "tall", "float8", "convolution"])
def test_every_way(name, full, debug_log, capfd):
    steps = steps_for_sm90(prepared(name)[0], capfd)
    (ways,) = (ways for _, ways in steps if "wgmma" in ways)
    offramp.set_log_level("warning")
    for way in ways.split(", ")[:: 1 if full else 29]:
        if checks.HAS_GPU:
            assert_right(name, way)
        else:
            steps_for_sm90(prepared(name)[0], capfd, way)


def blocks(dtype, rows):
    weights = (models.floats(96, 24) * 2).clip(-6, 6).astype(dtype)
    steps = scales(3 * 24, np.float32).reshape(3, 24)
    text = f"""(float[{rows},96] x) => (float[{rows},24] y) {{
        right = DequantizeLinear<axis=0, block_size=32>(weights, steps)
        y = MatMul(x, right)
    }}"""
    x = models.floats(rows, 96)
    expected = x @ (weights.astype(np.float32) * steps.repeat(32, axis=0))
    return models.model(text, opset=23, weights=weights, steps=steps), {"x": x}, expected


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float4_e2m1fn], ids=["int4", "fp4"])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_product_reads_blocks_as_they_are(dtype, rows):
    model, inputs, expected = blocks(dtype, rows)
    (entry,), (y,) = emulator.on_a_gpu(run, model, inputs)
    assert checks.relative_error(y, expected) < 1e-5
    assert not entry["reason"]
