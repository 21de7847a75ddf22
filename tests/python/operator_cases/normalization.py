import numpy as np

from support.cases import Case
from support.models import floats

WIDE_HALVES = {"x": (floats(4, 256) * 100).astype(np.float16)}
CHANNELS = {"scale": floats(6), "bias": floats(6, seed=1)}


def normalized(x, axes, epsilon, centre=True):
    wide = x.astype(float)
    wide -= wide.mean(axes, keepdims=True) if centre else 0
    return (wide / np.sqrt(np.mean(wide**2, axes, keepdims=True) + epsilon)).astype(x.dtype)


def layer_and_rms(x):
    return [normalized(x, -1, 1e-12), normalized(x, -1, 1e-12, centre=False)]


def by_shared_groups(x, scale, bias):
    groups = normalized(x.reshape(len(x), 2, -1), -1, 1e-5)
    return [(groups * scale[:, None] + bias[:, None]).reshape(x.shape)]


def local_response(x):
    squares = np.pad(x**2, [(0, 0), (1, 2), (0, 0)])
    sums = sum(squares[:, first : first + x.shape[1]] for first in range(4))
    return [x / (2 + 0.5 / 4 * sums) ** 0.75]


CASES = [
    Case(
        "layer_norm_over_several_axes",
        """(float[N,3,6] x) => (y, mean, inverse, whole) {
            y, mean, inverse = LayerNormalization <axis = 1> (x, table, table)
            whole = LayerNormalization <axis = 0> (x, scale)
        }""",
        weights={"table": floats(3, 6), "scale": CHANNELS["scale"]},
    ),
    Case(
        "norms_over_extents_that_vary",
        """(float[N,T] x, float[T] scale) => (layer, rms) {
            layer = LayerNormalization(x, scale, scale)  rms = RMSNormalization(x, scale)
        }""",
        opset=23,
    ),
    Case(
        "float16_norms_do_not_overflow",
        """(float16[4,256] x) => (layer, rms) {
            layer = LayerNormalization <epsilon = 1e-12> (x, ones)
            rms = RMSNormalization <epsilon = 1e-12> (x, ones)
        }""",
        weights={"ones": np.ones(256, np.float16)},
        opset=23,
        inputs=WIDE_HALVES,
        oracle=layer_and_rms,
    ),
    Case(
        "float16_norms_spelled_out_do_not_overflow",
        """(float16[4,256] x) => (layer, rms) {
            mean = ReduceMean <axes = [-1]> (x)  centred = Sub(x, mean)
            squares = Pow(centred, two)  variance = ReduceMean <axes = [-1]> (squares)
            padded = Add(variance, epsilon)  deviation = Sqrt(padded)
            layer = Div(centred, deviation)
            a = Mul(x, x)  b = ReduceMean <axes = [1]> (a)  c = Add(epsilon, b)  d = Sqrt(c)
            e = Reciprocal(d)  rms = Mul(e, x)
        }""",
        weights={"two": np.float32(2), "epsilon": np.float16(1e-12)},
        opset=13,
        inputs=WIDE_HALVES,
        oracle=layer_and_rms,
    ),
    Case(
        "formulas_that_only_resemble_a_layer_norm",
        """(float[N,4,4] x) => (other_axis, other_value) {
            mean = ReduceMean <axes = [1]> (x)  centred = Sub(x, mean)
            squares = Mul(centred, centred)  variance = ReduceMean <axes = [2]> (squares)
            padded = Add(variance, epsilon)  deviation = Sqrt(padded)
            other_axis = Div(centred, deviation)  other_value = Div(x, deviation)
        }""",
        weights={"epsilon": np.float32(0.1)},
        opset=13,
    ),
    Case(
        "instance_and_group_norm",
        """(float[N,6,T] line, float[N,6,H,W] image, float[N,6,2,M,3] volume) => (a, b, c, d) {
            a = InstanceNormalization(line, scale, bias)
            b = InstanceNormalization(image, scale, bias)
            c = InstanceNormalization <epsilon = 0.1> (volume, scale, bias)
            d = GroupNormalization <num_groups = 3> (image, scale, bias)
        }""",
        weights=CHANNELS,
        opset=21,
    ),
    Case(
        "group_norm_shares_parameters_before_opset_21",
        """(float[N,6,T] x, float[2] scale, float[2] bias) => (y) {
            y = GroupNormalization <num_groups = 2> (x, scale, bias)
        }""",
        opset=18,
        oracle=by_shared_groups,
    ),
    Case(
        "batch_norm_for_each_position",
        """(float[N,2,3] x, float[2,3] p) => (y) {
            y = BatchNormalization <spatial = 0> (x, p, p, p, variance)
        }""",
        weights={"variance": floats(2, 3) ** 2},
        opset=7,
    ),
    Case(
        "local_response_norm_of_an_even_size",
        "(float[N,T,W] x) => (y) { y = LRN <size = 4, alpha = 0.5, bias = 2.0> (x) }",
        oracle=local_response,
    ),
    Case(
        "lp_and_mean_variance_norm",
        """(float[N,T] x) => (l1, l2, standard) {
            some = Relu(x)  l1 = LpNormalization <p = 1, axis = 0> (some)  l2 = LpNormalization(x)
            standard = MeanVarianceNormalization <axes = [1]> (x)
        }""",
    ),
]
