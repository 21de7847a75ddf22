import ml_dtypes
import numpy as np
from onnx.reference import ReferenceEvaluator

from support.cases import Case
from support.models import floats


def codes(*shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    """Powers of two, so that no result hangs on how a division rounds."""
    return np.exp2(-np.random.default_rng(shape).integers(4, 8, shape)).astype(np.float32)


def by_the_specification(name, text, **settings):
    """ONNX Runtime lacks some of these types, and its 8-bit products saturate on some CPUs."""
    case = Case(name, text, opset=23, **settings)
    case.oracle = lambda **inputs: ReferenceEvaluator(case.model()).run(None, inputs)
    return case


def quantized_layer(name, dtype, weights):
    return by_the_specification(
        name,
        """(float[N,32] x) => (y) {
            q = QuantizeLinear(x, step, zero)  rounded = DequantizeLinear(q, step, zero)
            w = DequantizeLinear <axis = -1> (codes, steps)  y = MatMul(rounded, w)
        }""",
        weights={
            "step": np.float32(1 / 64),
            "zero": np.zeros((), dtype),
            "codes": weights.astype(dtype),
            "steps": scales(16),
        },
    )


CASES = [
    quantized_layer("int8_matmul", np.int8, codes(32, 16, dtype=np.int8)),
    quantized_layer("float8_matmul", ml_dtypes.float8_e4m3fn, floats(32, 16) * 50),
    by_the_specification(
        "int4_weights_in_blocks",
        """(float[N,128] x) => (y) {
            w = DequantizeLinear <axis = 0, block_size = 64> (codes, steps)  y = MatMul(x, w)
        }""",
        weights={"codes": codes(128, 16, dtype=ml_dtypes.int4), "steps": scales(2, 16)},
    ),
    by_the_specification(
        "weights_that_the_model_quantizes",
        """(float[N,32] x) => (y) {
            q = QuantizeLinear <output_dtype = 3> (trained, steps)
            w = DequantizeLinear(q, steps)  y = MatMul(x, w)
        }""",
        weights={"trained": floats(32, 16), "steps": scales(16)},
    ),
    by_the_specification(
        "int8_convolution",
        """(float[N,4,H,W] x) => (y) {
            q = QuantizeLinear <output_dtype = 3> (x, step)  rounded = DequantizeLinear(q, step)
            w = DequantizeLinear <axis = 0> (codes, steps)  y = Conv(rounded, w)
        }""",
        weights={
            "step": np.float32(1 / 32),
            "codes": codes(8, 4, 3, 3, dtype=np.int8),
            "steps": scales(8),
        },
    ),
    by_the_specification(
        "asymmetric_by_axis_and_by_short_blocks",
        """(float[N,5] x, float[2,5] fixed) => (q, y, blocked, z) {
            q = QuantizeLinear(x, steps, zeros)  y = DequantizeLinear(q, steps, zeros)
            blocked = QuantizeLinear <block_size = 2> (fixed, table, offsets)
            z = DequantizeLinear <block_size = 2> (blocked, table, offsets)
        }""",
        weights={
            "steps": scales(5),
            "zeros": codes(5, dtype=np.uint8),
            "table": scales(2, 3),
            "offsets": codes(2, 3, dtype=np.int8),
        },
    ),
    by_the_specification(
        "quantizing_takes_ties_to_even_and_saturates",
        """(float[8] x) => (symmetric, odd) {
            symmetric = QuantizeLinear(x, step, zero)  odd = QuantizeLinear(x, step, one)
        }""",
        weights={"step": np.float32(2), "zero": np.int8(0), "one": np.int8(1)},
        inputs={"x": np.array([-1e6, -5, -3, -1, 1, 3, 253, 1e6], np.float32)},
    ),
    Case(
        "dynamic_quantization",
        """(float[N,8] x) => (y, step, flat) {
            q, step, zero = DynamicQuantizeLinear(x)  y = MatMulInteger(q, w, zero, offsets)
            nothing = Sub(x, x)  flat, unused, ignored = DynamicQuantizeLinear(nothing)
        }""",
        weights={"w": codes(8, 3, dtype=np.uint8), "offsets": codes(3, dtype=np.uint8)},
    ),
    by_the_specification(
        "integer_matmul_is_exact_beyond_float32",
        "(uint8[2,1001] x) => (y) { y = MatMulInteger(x, w) }",
        weights={"w": codes(1001, 5, dtype=np.uint8) | 0xF0},
        inputs={"x": codes(2, 1001, dtype=np.uint8) | 0xF0},
    ),
    Case(
        "integer_convolution_with_every_setting",
        """(uint8[N,4,H,W] x) => (y) {
            y = ConvInteger <group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]>
                (x, w, zero, zero)
        }""",
        weights={"w": codes(6, 2, 3, 2, dtype=np.uint8), "zero": np.uint8(7)},
    ),
    Case(
        "qlinear_convolution_with_a_bias",
        """(uint8[N,2,T] x) => (y) {
            y = QLinearConv <pads = [1, 1]> (x, step, zero, w, steps, zeros, step, middle, bias)
        }""",
        weights={
            "step": np.float32(0.5),
            "zero": np.uint8(2),
            "w": codes(3, 2, 3, dtype=np.uint8),
            "steps": scales(3),
            "zeros": np.full(3, 120, np.uint8),
            "middle": np.uint8(128),
            "bias": np.array([-900, 0, 700], np.int32),
        },
    ),
]
