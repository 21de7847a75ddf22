"""What the table of operator cases cannot say of operators that move and make elements."""

import numpy as np
import onnx
import pytest

import offramp
from support import checks, models


@pytest.mark.parametrize("computed", [False, True], ids=["constant", "computed"])
@pytest.mark.parametrize("position", range(3))
def test_a_reshape_stays_in_the_engine_wherever_its_open_extent_is(position, computed):
    parts = ["batch" if computed else "zero", "four", "six"]
    parts[position] = "open"
    model = models.model(
        f"""(float[N,2,12] x) => (y) {{
            batch = Shape<end=1>(x)
            shape = Concat<axis=0>({", ".join(parts)})
            positive = Relu(x)
            reshaped = Reshape(positive, shape)
            y = Neg(reshaped)
        }}""",
        zero=[0],
        four=[4],
        six=[6],
        open=[-1],
    )
    feeds = [models.seeded_inputs(model, N=n) for n in (1, 5)]
    expected = [checks.onnx_runtime(model, inputs) for inputs in feeds]
    program = checks.check_on_tensorrt(model, feeds, expected)
    assert [node["op"] for node in program.report.to_dict()["nodes"]] == ["relu", "reshape", "neg"]


@pytest.mark.parametrize(
    ("op", "nodes"),
    [
        ("nonzero", "found = NonZero(positive) picked = Cast<to=1>(found)"),
        ("nonzero", "keep = Cast<to=9>(positive) picked = Compress(x, keep)"),
        ("unique", "picked = Unique(positive)"),
        (
            "non_max_suppression",
            """boxes = Reshape(x, as_boxes)
            scores = Reshape(positive, as_scores)
            found = NonMaxSuppression(boxes, scores, limit)
            picked = Cast<to=1>(found)""",
        ),
    ],
    ids=["NonZero", "Compress", "Unique", "NonMaxSuppression"],
)
def test_only_the_node_that_finds_a_size_falls_back(op, nodes):
    model = models.model(
        f"(float[24] x) => (y) {{ positive = Relu(x) {nodes} y = Neg(picked) }}",
        as_boxes=[1, 6, 4],
        as_scores=[1, 4, 6],
        limit=[2],
    )
    program = offramp.compile(model, **checks.TENSORRT)
    report = program.report.to_dict()
    assert [node["op"] for node in report["nodes"] if node["backend"] != "tensorrt"] == [op]
    assert checks.backends_of(program.report) == ["tensorrt", "reference", "tensorrt"]
    assert [region["engine_bytes"] > 0 for region in report["regions"]] == [True, False, True]
    for x in (models.floats(24), np.zeros(24, np.float32)):
        checks.assert_same(program.run({"x": x}), checks.onnx_runtime(model, {"x": x}))


def test_a_size_too_large_for_a_float_is_refused_rather_than_rounded_differently():
    model = models.model(
        """(float[0,N] x) => (y) {
            shape = Shape(x)
            real = Cast<to=1>(shape)
            y = Cast<to=7>(real)
        }"""
    )
    program = offramp.compile(model, **checks.CPU)
    with pytest.raises(offramp.Error, match="16777215"):
        program(np.zeros((0, 2**24 + 1), np.float32))


def test_a_sparse_constant():
    model = models.model("(float[4] x) => (y) { sparse = Constant() y = Add(x, sparse) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([7, 8]), np.int64([1, 3])))
    value = onnx.helper.make_sparse_tensor(*parts, [4])
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", value))
    assert offramp.compile(model, **checks.CPU)(np.ones(4, np.float32)).tolist() == [1, 8, 1, 9]
