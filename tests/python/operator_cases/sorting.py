import numpy as np

from operator_cases.movement import ints
from support.cases import Case

CASES = [
    Case(
        "top_k_takes_the_earlier_of_ties",
        """(int32[H,W] x, int64[6,2,1,2,3] high) => (a, i, b, j, c, k) {
            a, i = TopK(x, five)
            real = Cast<to=1>(x)
            b, j = TopK<axis=0, largest=0>(real, five)
            c, k = TopK<axis=0>(high, five)
        }""",
        weights=ints(five=[5]),
    ),
    Case(
        "sort",
        """(float[N,6] x) => (sorted, order) {
            count = Shape<start=1>(x)
            sorted, order = TopK<largest=0>(x, count)
        }""",
        inputs={"x": np.float32([[0, np.inf, -0.0, -np.inf, 0, np.inf]])},
    ),
    Case(
        "top_k_of_as_many_as_there_are",
        """(float[N,T] x) => (values, indices) {
            count = Shape<start=1>(x)
            k = Min(count, six)
            values, indices = TopK(x, k)
        }""",
        weights=ints(six=[6]),
    ),
    Case(
        "sort_of_any_length",
        "(float[T] x) => (sorted, order) { k = Shape(x) sorted, order = TopK(x, k) }",
        falls_back="at most 3840",
    ),
    Case("top_k_in_opset_7", "(float[T] x) => (y, i) { y, i = TopK<k=1>(x) }", opset=7),
]
