import numpy as np
from onnx.reference import ReferenceEvaluator

from operator_cases.movement import ints
from support.cases import Case
from support.models import model

KINDS = ("add", "mul", "min", "max")


def in_every_kind(inputs, op, attributes=""):
    nodes = " ".join(f'{k} = {op}<{attributes}reduction="{k}">(x, at, new)' for k in KINDS)
    return f"({inputs}) => ({', '.join(KINDS)}) {{ {nodes} }}"


def judged_by_onnx(name, text, opset, **rest):
    def oracle(**inputs):
        return ReferenceEvaluator(model(text, opset, **rest.get("weights", {}))).run(None, inputs)

    return Case(name, text, opset=opset, oracle=oracle, **rest)


CASES = [
    Case(
        "gather_counts_from_the_end",
        """(float[N,38,10] x, int64[3] given, int32[2,1] rows) => (a, b, c, d) {
            a = Gather<axis=1>(x, fixed)
            b = Gather<axis=1>(x, given)
            c = Gather(x, last)
            d = Gather(x, rows)
        }""",
        weights=ints(fixed=[-1, 0, -38], last=-1),
        inputs=ints(given=[-1, 0, -38]) | {"rows": np.int32([[-1], [0]])},
    ),
    Case(
        "elements_with_fewer_indices_than_data",
        """(float[H,W] x, bool[H,W] flags, int64[2,3] at, float[2,3] new) => (a, b, c, d) {
            a = GatherElements<axis=-1>(x, at)
            b = GatherElements(flags, at)
            c = ScatterElements<axis=1>(x, at, new)
            d = ScatterElements(flags, at, b)
        }""",
        inputs=ints(at=[[-1, 0, 2], [3, -2, 1]]),
    ),
    Case(
        "gather_nd",
        """(float[H,W,3] x, int64[2,2] at, float[2,3,T] y, int64[2,3,1] each) => (a, b, c, d) {
            a = GatherND(x, at)
            b = GatherND(x, point)
            c = GatherND<batch_dims=2>(y, each)
            d = GatherND<batch_dims=1>(y, at)
        }""",
        weights=ints(point=[-1, 2, -3]),
        inputs=ints(at=[[-1, 4], [2, -5]]),
    ),
    Case(
        "scatter_nd",
        """(float[H,W,3] x, int64[2,2] at, float[2,3] rows, float one) => (a, b) {
            a = ScatterND(x, at, rows)
            b = ScatterND(x, point, one)
        }""",
        weights=ints(point=[-1, 2, -3]),
        inputs=ints(at=[[-1, 4], [2, -5]]),
    ),
    Case(
        "scatter_in_opset_9",
        "(float[4,T] x, int32[1,2] at, float[1,2] new) => (y) { y = Scatter(x, at, new) }",
        inputs={"at": np.int32([[3, 0]])},
        opset=9,
    ),
    Case(
        "scatter_elements_combines_repeats",
        in_every_kind("float[H,5] x, float[2,4] new", "ScatterElements", "axis=1, "),
        weights=ints(at=[[1, -4, 1, 0], [4, 2, -1, 3]]),
    ),
    judged_by_onnx(
        "scatter_nd_combines_repeats",
        in_every_kind("int32[4,T] x, int32[3,T] new", "ScatterND"),
        opset=18,
        weights=ints(at=[[3], [0], [-1]]),
    ),
    Case(
        "scatter_combines_at_run_time_indices",
        in_every_kind("float[H,3] x, int64[W,3] at, float[W,3] new", "ScatterElements"),
        falls_back="places known while compiling",
    ),
    Case(
        "indices_of_argmax_and_top_k_feed_a_scatter",
        """(float[N,T] x) => (best, top, a, b) {
            best = ArgMax<axis=1>(x)
            peak = ReduceMin(x, one)
            a = ScatterElements<axis=1>(x, best, peak)
            values, top = TopK(x, two)
            negated = Neg(values)
            b = ScatterElements<axis=1>(x, top, negated)
        }""",
        weights=ints(one=[1], two=[2]),
    ),
    Case(
        "index_write",
        """(float[2,N,16,8] cache, float[2,N,3,8] new) => (y) {
            shape = Shape(new)
            at = Expand(places, shape)
            y = ScatterElements<axis=2>(cache, at, new)
        }""",
        weights=ints(places=[[3], [4], [9]]),
    ),
    judged_by_onnx(
        "tensor_scatter",
        """(float[2,M,H,4] cache, float[2,M,T,4] new, int64[2] at, int64[2] late) => (a, b, c) {
            a = TensorScatter(cache, new)
            b = TensorScatter(cache, new, at)
            c = TensorScatter<mode="circular">(cache, new, late)
        }""",
        opset=24,
        inputs=ints(at=[4, 0], late=[8, 30]),
    ),
    Case(
        "one_hot",
        """(int64[5] at, float[N,T] x, float[2] values) => (a, b) {
            a = OneHot<axis=0>(at, four, fixed)
            depth = Shape<start=1>(x)
            b = OneHot(at, depth, values)
        }""",
        weights=ints(four=4, fixed=[-1, 2**40]),
        inputs=ints(at=[0, -1, 4, -5, 30]),
        oracle=lambda at, x, values: [
            np.where(np.arange(4)[:, None] == at + 4 * (at < 0), 2**40, -1),
            np.where(np.arange(n := x.shape[1]) == (at + n * (at < 0))[:, None], *values[::-1]),
        ],
    ),
    Case(
        "triangles",
        """(float[N,T,W] x, int64[M,T] whole, bool[T,T] flags, int64 k) => (a, b, c, d) {
            a = Trilu(x, k)
            b = Trilu(whole, below)
            c = Trilu<upper=0>(flags)
            d = Trilu<upper=0>(x, far)
        }""",
        weights=ints(below=-1, far=2**40),
    ),
]
