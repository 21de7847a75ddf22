"""float64 and int64 are narrowed only on request, and ranks above 8 are folded."""

import numpy as np
import pytest

import offramp
from support import checks, models

DOUBLES = models.model(
    "(double[N,4] x) => (y) { a = MatMul(x, w) b = Tanh(a) y = Add(a, b) }",
    w=models.floats(4, 4, dtype=float),
)
LONGS = "(int64[N] x) => (y) { a = Mul(x, x) b = Abs(a) y = Min(b, limit) }"


def ops_on(backend, program):
    return [node["op"] for node in program.report.to_dict()["nodes"] if node["backend"] == backend]


def test_float64_falls_back_and_keeps_its_precision():
    program = offramp.compile(DOUBLES, **checks.TENSORRT)
    assert all("no float64" in node["reason"] for node in program.report.to_dict()["nodes"])
    inputs = models.seeded_inputs(DOUBLES, N=3)
    checks.assert_same(program.run(inputs), checks.onnx_runtime(DOUBLES, inputs), 1e-12, 0)


def test_truncate_double_leaves_only_the_casts_at_the_edges():
    program = offramp.compile(DOUBLES, **checks.TENSORRT, truncate_double=True)
    assert ops_on("tensorrt", program) == ["matmul", "tanh", "add"]
    assert ops_on("reference", program) == ["cast", "cast"]
    inputs = models.seeded_inputs(DOUBLES, N=3)
    checks.assert_same(program.run(inputs), checks.onnx_runtime(DOUBLES, inputs))


@pytest.mark.parametrize(("truncate", "square"), [(False, 65537**2), (True, 65537**2 % 2**32)])
def test_int64_wraps_at_32_bits_only_with_truncate_long(truncate, square):
    # The limit does not fit 32 bits, so its node stays wide either way.
    model = models.model(LONGS, limit=2**40)
    program = offramp.compile(model, **checks.TENSORRT, truncate_long=truncate)
    checks.assert_one_engine(program)
    checks.assert_same([program([3, 65537])], [np.array([9, square])])


HIGH = [0, 2, 2, 1, 2, 3, 2, 2, 2, 2]
CONSTANTS = {
    "high": HIGH,
    "flat": [-1],
    "rows": models.floats(1, 1, 1, 1, 1, 3, 2, 2, 1, 1),
    "matrix": models.floats(2, 5),
    "axes": [1, 2, 6],
    "ones": [1, 1, 1],
    "ends": [2, 2, 2],
    "wider": [1, 1, 1, 4, 1, 1, 1, 1, 1, 1],
    "indices": [[1, 0], [-1, 0]],
}


@pytest.mark.parametrize(
    "node",
    [
        "Transpose<perm=[0,1,2,6,7,3,4,5,8,9]>(h)",
        "Transpose<perm=[9,7,5,3,1,8,6,4,2,0]>(h)",
        "Mul(h, rows)",
        "MatMul(h, matrix)",
        "ReduceSum(h, axes)",
        "Slice(h, ones, ends, axes)",
        "Expand(h, wider)",
        "Concat<axis=3>(h, h)",
        "Softmax<axis=5>(h)",
        "Gather<axis=4>(h, indices)",
    ],
)
def test_rank_10_runs_in_one_engine(node):
    text = f"(float[N,384] x) => (y) {{ h = Reshape(x, high) r = {node} y = Reshape(r, flat) }}"
    model = models.model(text, **{k: v for k, v in CONSTANTS.items() if k in text})
    feeds = [models.seeded_inputs(model, N=size) for size in (3, 1)]
    checks.check_on_tensorrt(model, feeds, [checks.onnx_runtime(model, feed) for feed in feeds])
