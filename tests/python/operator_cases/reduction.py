import numpy as np

from operator_cases.movement import ints
from support.cases import Case

PLAIN = ("Sum", "Prod", "Min", "Max", "L1", "SumSquare")
ALL = (*PLAIN, "Mean", "L2", "LogSumExp")


def each_of(kinds, inputs, call):
    nodes = " ".join(f"{kind} = Reduce{kind}{call}" for kind in kinds)
    return f"({inputs}) => ({', '.join(kinds)}) {{ {nodes} }}"


def running_products(x):
    forwards = np.cumprod(x, 1)
    backwards = np.cumprod(x[:, :0:-1], 1)[:, ::-1]
    return [forwards, np.pad(backwards, [(0, 0), (0, 1)], constant_values=1)]


CASES = [
    Case(
        "reduce_varying_axes",
        each_of(ALL, "float[N,3,T] x", "<keepdims=0>(x, axes)"),
        weights=ints(axes=[-1, 0]),
    ),
    Case("reduce_in_opset_7", each_of(ALL, "float[N,3,T] x", "<axes=[1]>(x)"), opset=7),
    Case(
        "reduce_run_time_axes",
        each_of(ALL, "float[N,3,T,2] x, int64[2] axes", "<keepdims=0>(x, axes)"),
        inputs=ints(axes=[-2, 0]),
        falls_back="depend on the data",
    ),
    Case(
        "reduce_integers",
        each_of((*PLAIN, "Mean"), "int32[2,3] x", "(x, axes)"),
        weights=ints(axes=[1]),
        inputs={"x": np.int32([[-7, 2, -3], [4, 4, 3]])},
    ),
    Case(
        "reduce_no_axes",
        each_of(("Sum", "L1", "SumSquare"), "float[N,3] x", "<noop_with_empty_axes=1>(x)"),
        oracle=lambda x: [x, abs(x), x * x],
    ),
    Case(
        "reduce_to_rank_0",
        "(float[T] x) => (sum, length) { sum = ReduceSum<keepdims=0>(x) length = Size(x) }",
    ),
    Case(
        "reduce_bools",
        each_of(("Min", "Max"), "bool[H,2] x", "(x, axes)"),
        weights=ints(axes=[1]),
    ),
    Case(
        "reduce_no_elements",
        """(float[N,0] x, uint8[N,0] bytes, bool[N,0] flags) => (a, b, c, d, e) {
            a = ReduceProd(x, axes)
            b = ReduceMax(x, axes)
            c = ReduceMin(bytes, axes)
            d = ReduceMax(flags, axes)
            e = ReduceMin(flags, axes)
        }""",
        weights=ints(axes=[1]),
        oracle=lambda x, **_: [
            np.full((len(x), 1), identity)
            for identity in (np.float32(1), np.float32(-np.inf), np.uint8(255), False, True)
        ],
    ),
    Case(
        "reduce_float16_beyond_its_range",
        each_of(("Mean", "L2", "LogSumExp"), "float16[4096] x", "<keepdims=0>(x)"),
        inputs={"x": np.full(4096, 300, np.float16)},
        oracle=lambda x: np.float16([300, 300 * 64, 300 + np.log(4096)]),
    ),
    Case(
        "log_sum_exp_of_extremes",
        "(float[3,2] x) => (y) { y = ReduceLogSumExp<keepdims=0>(x, axes) }",
        weights=ints(axes=[1]),
        inputs={"x": np.float32([[1000, 1001], [-np.inf, -np.inf], [np.inf, 0]])},
        oracle=lambda x: [np.logaddexp(*x.T)],
    ),
    Case(
        "arg_extremes_with_ties",
        """(int32[H,W] x, float[N,T] y) => (a, b, c, d) {
            a = ArgMax(x)
            b = ArgMax<axis=-1, select_last_index=1, keepdims=0>(x)
            c = ArgMin<select_last_index=1>(x)
            d = ArgMin<axis=1, keepdims=0>(y)
        }""",
    ),
    Case(
        "running_sums",
        """(float[N,T] x, int64[N,T] whole) => (a, b, c) {
            a = CumSum(x, last)
            b = CumSum<exclusive=1, reverse=1>(x, last)
            c = CumSum<exclusive=1>(whole, first)
        }""",
        weights=ints(last=-1, first=0),
    ),
    Case(
        "running_sum_along_a_run_time_axis",
        "(float[N,T,3,2] x, int32 axis) => (y) { y = CumSum<reverse=1>(x, axis) }",
        inputs={"axis": np.array(-3, np.int32)},
        falls_back="depend on the data",
    ),
    Case(
        "running_products",
        """(float[N,11] x) => (a, b) {
            a = CumProd(x, axis)
            b = CumProd<exclusive=1, reverse=1>(x, axis)
        }""",
        weights=ints(axis=1),
        opset=26,
        oracle=running_products,
    ),
]
