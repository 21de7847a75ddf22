"""Graphs that TensorRT for RTX 1.6 fuses into wrong kernels, unless it is kept from doing so."""

import numpy as np

from operator_cases.attention import Specified
from support.cases import Case
from support.models import floats

IMAGE = "float[2,4,5,6] x"
INNER = {"inner": [2, 3]}

# Each of these gets a fence.
FENCED = [
    Case(
        "short_softmax_before_a_reduction",
        f"({IMAGE}) => (y) {{ s = Softmax<axis=1>(x) m = Mul(x, s) y = ReduceMax(m, inner) }}",
        weights=INNER,
    ),
    Case(
        "short_softmax_before_a_layer_norm",
        f"({IMAGE}) => (y) {{ s = Softmax<axis=2>(x) y = LayerNormalization<axis=1>(s, scale) }}",
        weights={"scale": floats(4, 5, 6)},
    ),
    Case(
        "two_short_log_softmaxes",
        "(float[2,2,5,6] x) => (y) { a = LogSoftmax<axis=0>(x) y = LogSoftmax<axis=3>(a) }",
    ),
    Case(
        "distance_from_the_first_row",
        """(float[N,9,5,6] x) => (y, z) {
            first = Slice(x, zero, one, one)
            offsets = Sub(x, first)
            y = ReduceL2(offsets, inner)
            picked = Gather<axis=1>(x, index)
            row = Unsqueeze(picked, one)
            sums = Add(x, row)
            z = ReduceMax(sums, inner)
        }""",
        weights=INNER | {"zero": [0], "one": [1], "index": 0},
    ),
    Case(
        "slices_with_one_start_and_two_steps",
        """(float[2,9,5,6] x) => (y) {
            near = Slice(x, one, five, one)
            far = Slice(x, one, nine, one, two)
            gaps = Sub(far, near)
            y = ReduceSum(gaps, inner)
        }""",
        weights=INNER | {"one": [1], "two": [2], "five": [5], "nine": [9]},
    ),
    Case(
        "integers_after_a_matmul",
        "(float[32,32] x) => (y) { p = MatMul(x, w) i = Cast<to=6>(p) y = Add(i, large) }",
        weights={"w": np.ones((32, 32), np.float32), "large": np.int32(2**30 + 1)},
        inputs={"x": np.round(floats(32, 32) * 4)},
    ),
    Case(
        "averages_that_differ_in_counting_the_padding",
        f"""({IMAGE}) => (y, z) {{
            y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=0>(x)
            z = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)
        }}""",
    ),
    Case(
        "two_resizes_to_varying_sizes",
        """(float[N,2,T,M] x, float[N,2,H,W] wide, float[N,2,N,H] thin) => (y, z) {
            large = Shape(wide)
            small = Shape(thin)
            y = Resize<mode="linear">(x, , , large)
            z = Resize<mode="linear">(x, , , small)
        }""",
    ),
    Specified(
        "short_products_in_a_loop",
        """(float[N,T,8] q, float[N,T,8] k, float[N,T,6] v) => (y, state) {
            y, state = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(q, k, v)
        }""",
        opset=27,
    ),
]

CASES = [
    *FENCED,
    Case(
        "nan_in_either_operand_of_an_extreme",
        "(float[3] a, float[3] b) => (y, z, w) { y = Max(a, b) z = Min(a, b) w = Max(zero, b) }",
        weights={"zero": np.float32(0)},
        inputs={"a": np.float32([np.nan, 1, 2]), "b": np.float32([1, np.nan, 3])},
    ),
    Case(
        "a_product_of_varying_shape_in_a_branch",
        """(float[N,4] x, bool yes) => (y) {
            y = If<then_branch = t () => (p) { p = MatMul(x, w) },
                   else_branch = f () => (p) { p = Neg(x) }>(yes)
        }""",
        weights={"w": floats(4, 4)},
        inputs={"yes": np.array(True)},
    ),
    Case(
        "a_step_over_a_reduced_axis",
        "(float[N,T] x) => (y) { m = ReduceMax(x, one) y = Slice(m, zero, one, one, two) }",
        weights={"zero": [0], "one": [1], "two": [2]},
    ),
]
