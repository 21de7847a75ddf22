import numpy as np

from support.cases import Case

UNITS = {
    "celu": "Celu <alpha = 2.0>",
    "elu": "Elu <alpha = 0.5>",
    "hard_sigmoid": "HardSigmoid <alpha = 0.3, beta = 0.4>",
    "hard_swish": "HardSwish",
    "leaky": "LeakyRelu <alpha = 1.5>",
    "mish": "Mish",
    "selu": "Selu",
    "shrink": "Shrink <bias = 0.25>",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "thresholded": "ThresholdedRelu <alpha = 0.5>",
}
EVERY_UNIT = f"({', '.join(UNITS)}) {{ {' '.join(f'{y} = {op} (x)' for y, op in UNITS.items())} }}"


def softmax_family(axis):
    return f"""(float[N,M,4] x) => (soft, log, hard) {{
        soft = Softmax {axis} (x)  log = LogSoftmax {axis} (x)  hard = Hardmax {axis} (x)
    }}"""


def in_double(x):
    x = x.astype(float)
    results = np.logaddexp(x, 0) * 1e4, np.where(x < 0, np.expm1(x), x) * 1e4
    return [y.astype(np.float32) for y in results]


CASES = [
    Case("activations", f"(float[N,T] x) => {EVERY_UNIT}"),
    Case(
        "activations_far_from_zero",
        f"(float[6] x) => {EVERY_UNIT}",
        inputs={"x": np.array([-1e4, -100, -20, 20, 100, 1e4], np.float32)},
    ),
    Case(
        "activations_keep_small_results",
        """(float[6] x) => (y, z) {
            soft = Softplus(x)  y = Mul(soft, lens)  elu = Elu(x)  z = Mul(elu, lens)
        }""",
        weights={"lens": np.float32(1e4)},
        inputs={"x": np.array([-16, -12, -5, -9e-3, -1e-5, -1e-8], np.float32)},
        oracle=in_double,
    ),
    Case("softmax_family_on_one_axis", softmax_family("<axis = 1>")),
    Case("softmax_family_merges_axes_before_opset_13", softmax_family(""), opset=11),
    Case(
        "prelu_by_channel",
        """(float[N,3,H,W] x, float[3,1,1] slope, int32[4] i) => (y, j) {
            y = PRelu(x, slope)  j = PRelu(i, three)
        }""",
        weights={"three": np.int32(3)},
        inputs={"i": np.array([-5, -1, 0, 5], np.int32)},
        oracle=lambda x, slope, i: [np.where(x < 0, x * slope, x), np.where(i < 0, i * 3, i)],
    ),
    Case(
        "dropout_has_a_float_mask_before_opset_10",
        "(float[N,3] x) => (y, mask) { y, mask = Dropout <ratio = 0.3> (x) }",
        opset=7,
        oracle=lambda x: [x, np.ones_like(x)],
    ),
]
