import numpy as np

from operator_cases.movement import ints
from support.cases import Case

MODES = ("constant", "edge", "reflect", "wrap")


def in_every_mode(inputs, operands):
    nodes = " ".join(f'{mode} = Pad<mode="{mode}">({operands})' for mode in MODES)
    return f"({inputs}) => ({', '.join(MODES)}) {{ {nodes} }}"


def cropped_and_padded(x, **_):
    return [np.pad(x[:, 2:, :-1], [(0, 0), (0, 3), (10, 0)], mode) for mode in MODES]


CASES = [
    Case(
        "pad_further_than_the_input_is_long",
        in_every_mode("int32[N,1,T] x", "x, pads"),
        weights=ints(pads=[3, 2, 17, 0, 1, 9]),
        oracle=lambda x: [np.pad(x, [(3, 0), (2, 1), (17, 9)], mode) for mode in MODES],
    ),
    Case(
        "pad_and_crop_on_some_axes",
        in_every_mode("float[N,H,W] x", 'x, pads, "", axes'),
        weights=ints(pads=[10, -2, -1, 3], axes=[-1, 1]),
        oracle=cropped_and_padded,
    ),
    Case(
        "pad_by_run_time_amounts",
        in_every_mode("float[N,H,W] x, int64[4] pads, int64[2] axes", 'x, pads, "", axes'),
        inputs=ints(pads=[10, -2, -1, 3], axes=[-1, 1]),
        oracle=cropped_and_padded,
        falls_back="depend on the data",
    ),
    Case(
        "pad_with_each_type_of_value",
        """(float16[N,3] h, float16 v, int64[N,3] i, bool[N,3] b, float[0,3] e) => (p, q, r, s) {
            p = Pad(h, pads, v)
            q = Pad(i, pads, large)
            r = Pad(b, pads, yes)
            s = Pad(e, pads)
        }""",
        weights=ints(pads=[1, 0, 2, 1], large=2**53 + 1) | {"yes": True},
    ),
    Case(
        "pad_to_a_multiple",
        """(float[N,T] x) => (y) {
            length = Shape<start=1>(x)
            negated = Neg(length)
            missing = Mod(negated, four)
            pads = Concat<axis=0>(zeros, missing)
            y = Pad(x, pads)
        }""",
        weights=ints(four=[4], zeros=[0, 0, 0]),
    ),
    Case(
        "pad_in_opset_7",
        "(float[N,3] x) => (y) { y = Pad<pads=[1,-1,0,2], value=1.5>(x) }",
        opset=7,
    ),
    Case(
        "center_crop_or_pad",
        "(float[H,3,W] x) => (y) { y = CenterCropPad<axes=[-1,0]>(x, shape) }",
        weights=ints(shape=[11, 4]),
    ),
]
