"""Graphs with little or nothing to compute, on the CPU and with TensorRT first."""

import numpy as np
import pytest

import offramp
from support import checks, models

GRAPHS = {
    "no nodes": "(float[N] x) => (x) {}",
    "an input as an output": "(float[N,3] x) => (x, t) { t = Transpose(x) }",
    "one value as several outputs": """(float[N] x) => (y, same, copy) {
        y = Exp(x) same = Cast<to=1>(y) copy = Identity(y) }""",
    "a constant output": "(float[N] x) => (c, y) { c = Constant<value_ints=[1,2]>() y = Neg(x) }",
    "no inputs": "() => (y) { c = Constant<value_float=4.0>() y = Sqrt(c) }",
    "unused inputs": "(float[M] a, float[N] b, int64 c) => (y) { y = Abs(b) }",
    "rank 0": "(float x, float[N] v) => (y, s) { y = Exp(x) s = ReduceSum<keepdims=0>(v) }",
    "only a shape": "(float[N,M] x) => (y) { y = Shape(x) }",
    "an empty output": "(float[0,3] x, float[N] v) => (y, w) { y = Relu(x) w = Relu(v) }",
    "an empty part": "(float[0,3] x, float[N,3] v) => (y) { y = Concat<axis=0>(x, v) }",
    "a sum of nothing": "(float[N,0] x) => (y) { y = ReduceSum(x) }",
    "a product over nothing": "(float[N,0] a, float[0,3] b) => (y) { y = MatMul(a, b) }",
    "a slice that may be 1 long": """(float[N] x) => (y) {
        zero = Constant<value_ints=[0]>() three = Constant<value_ints=[3]>()
        head = Slice(x, zero, three) c = Constant<value_floats=[1.0,2.0,3.0]>()
        y = Mul(head, c) }""",
    "a cycle of regions": """(float[N,4] x) => (y) {
        a, b = Split<axis=1, num_outputs=2>(x) c = Relu(a)
        wide = Cast<to=11>(b) e = Exp(wide) d = Cast<to=1>(e)
        y = Concat<axis=1>(c, d, a) }""",
}


@pytest.mark.parametrize("options", [checks.CPU, checks.TENSORRT], ids=["cpu", "tensorrt"])
@pytest.mark.parametrize("name", GRAPHS)
def test_matches_onnx_runtime_and_returns_fresh_memory(name, options):
    model = models.model(GRAPHS[name])
    program = offramp.compile(model, **options)
    nodes = program.report.to_dict()["nodes"]
    if options is checks.TENSORRT and nodes and name != "only a shape":
        assert any(node["backend"] == "tensorrt" for node in nodes), program.report
    for size in (3, 1, 3) if "slice" in name else (3, 1, 0, 3):
        inputs = models.seeded_inputs(model, N=size, M=2)
        outputs = program.run(inputs)
        checks.assert_same(outputs, checks.onnx_runtime(model, inputs))
        arrays = [*inputs.values(), *outputs.values()]
        for index, array in enumerate(arrays):
            assert not any(np.shares_memory(array, other) for other in arrays[:index])


def test_a_region_that_only_reshapes_gets_an_engine_only_if_required():
    model = models.model("(float[N,2,3] x) => (y) { y = Flatten(x) }")
    (node,) = offramp.explain(model, **checks.TENSORRT).to_dict()["nodes"]
    assert "not worth an engine" in node["reason"]
    x = models.floats(4, 2, 3)
    checks.check_on_tensorrt(model, [{"x": x}], [[x.reshape(4, 6)]])
