import numpy as np

from operator_cases.movement import ints
from support.cases import Case

REASON = "depend on the data"


def unique_with_nan(x):
    return np.unique(x, return_index=True, return_inverse=True, return_counts=True)


CASES = [
    Case(
        "mask_index",
        """(float[4] x) => (y) {
            mask = Less(x, half)
            found = NonZero(mask)
            at = Transpose(found)
            y = GatherND(x, at)
        }""",
        weights={"half": np.float32(0.5)},
        inputs={"x": np.float32([0.9, 0.1, 0.7, 0.2])},
        oracle=lambda x: [np.float32([0.1, 0.2])],
        falls_back=REASON,
    ),
    Case(
        "nonzero",
        """(bool[N,M,T] flags, float[5] odd, int32[2,2] zeros) => (a, b, c) {
            a = NonZero(flags)
            b = NonZero(odd)
            c = NonZero(zeros)
        }""",
        inputs={"odd": np.float32([0, -0.0, np.nan, 1e-30, -1]), "zeros": np.zeros((2, 2), "i4")},
        falls_back=REASON,
    ),
    Case(
        "compress",
        """(float[H,W] x, bool[T] keep) => (a, b) {
            a = Compress<axis=-1>(x, keep)
            b = Compress(x, keep)
        }""",
        falls_back=REASON,
    ),
    Case(
        "unique_slices",
        """(int64[1,H,2] x) => (a, b, c, d, e, f, g, h) {
            a, b, c, d = Unique<axis=1>(x)
            e, f, g, h = Unique<axis=-2, sorted=0>(x)
        }""",
        falls_back=REASON,
    ),
    Case(
        "unique_with_nan_and_both_zeros",
        "(float[6] x) => (a, b, c, d) { a, b, c, d = Unique(x) }",
        inputs={"x": np.float32([np.nan, 0, -1, -0.0, np.nan, np.inf])},
        oracle=unique_with_nan,
        falls_back=REASON,
    ),
    Case(
        "non_max_suppression",
        """(float[N,H,4] boxes, float[N,M,H] scores) => (a, b, none) {
            a = NonMaxSuppression(boxes, scores, three, overlap)
            positive = Abs(boxes)
            b = NonMaxSuppression<center_point_box=1>(positive, scores, all, overlap, overlap)
            none = NonMaxSuppression(boxes, scores)
        }""",
        weights=ints(three=[3], all=[2**63 - 1]) | {"overlap": np.float32([0.1])},
        falls_back=REASON,
    ),
]
