"""Where nodes go, and what the report says of it."""

import numpy as np
import pytest

import offramp
from support import checks, models


def layers():
    model = models.model(
        "(float[N,4] x) => (y) { a = MatMul(x, w) b = Tanh(a) c = Exp(b) y = Mul(c, a) }",
        w=models.floats(4, 4),
    )
    for node, module in zip(model.graph.node, ["fc", "act.1", "act.10", "gate"], strict=True):
        node.name = f"/block/{module}/{node.op_type}"
    return model


def fallen(report):
    return {node["op"]: node["reason"] for node in report.to_dict()["nodes"] if node["reason"]}


@pytest.mark.parametrize(
    ("option", "entry"),
    [
        ("fallback_ops", "Tanh"),
        ("fallback_ops", "tanh"),
        ("fallback_nodes", "/block/act.1/Tanh"),
        ("fallback_modules", "block.act.1"),
    ],
)
def test_forced_fallback(option, entry):
    program = offramp.compile(layers(), **checks.TENSORRT, **{option: [entry]})
    assert fallen(program.report) == {
        "tanh": f'tensorrt: forced to fall back by {option} "{entry}"'
    }
    assert checks.backends_of(program.report) == ["tensorrt", "reference", "tensorrt"]
    x = models.floats(3, 4)
    checks.assert_same([program(x)], checks.onnx_runtime(layers(), {"x": x}))


def test_a_composite_that_is_forced_by_its_own_name_takes_its_parts_along():
    model = models.model("(float[N,4] x) => (y) { a = Gelu(x) y = Neg(a) }")
    report = offramp.explain(model, **checks.CPU, fallback_ops=["gelu"])
    assert checks.backends_of(report) == ["reference", "onednn"]


def test_a_fallback_that_matches_nothing_is_warned_of(capfd):
    offramp.explain(layers(), target="sm89", fallback_ops=["Tahn"])
    assert 'fallback_ops "Tahn" matches no node' in capfd.readouterr().err


def test_min_block_size():
    report = offramp.explain(layers(), target="sm89", fallback_ops=["Tanh"], min_block_size=2)
    assert fallen(report)["matmul"] == "tensorrt: its region has 1 node, and min_block_size is 2"
    assert checks.backends_of(report) == ["cuda", "tensorrt"]


def test_require_full_names_every_node_and_reason():
    with pytest.raises(
        offramp.Error, match=r"(?s)2 nodes.*act\.1/Tanh.*forced.*act\.10/Exp.*forced"
    ):
        offramp.compile(layers(), target="sm89", require_full=True, fallback_ops=["Tanh", "Exp"])


def test_backends_go_by_priority():
    model = models.model("(float[N,4] x) => (y) { a = Tanh(x) y = Sign(a) }")
    report = offramp.explain(model, target="sm89", backends=["onednn", "tensorrt"])
    assert checks.backends_of(report) == ["onednn", "tensorrt"]
    assert checks.backends_of(offramp.explain(layers(), backends=["reference"])) == ["reference"]


@pytest.mark.skipif(checks.HAS_GPU, reason="it is about a machine with no GPU")
def test_a_named_back_end_that_is_missing_is_the_reason():
    assert "tensorrt: " in fallen(offramp.explain(layers(), backends=["tensorrt"]))["matmul"]
    with pytest.raises(offramp.Error, match="tensorrt is unavailable"):
        offramp.compile(layers(), backends=["tensorrt"], require_full=True)


def test_a_composite_falls_back_for_the_reason_of_its_parts():
    model = models.model("(double[1,2,3,4] q) => (y) { y = Attention(q, q, q) }", opset=23)
    (reason,) = fallen(offramp.explain(model, **checks.TENSORRT)).values()
    assert reason == "tensorrt: TensorRT has no float64"


def test_a_size_crosses_regions_and_a_saved_file(tmp_path):
    model = models.model(
        """(float[N] x) => (y, total, n) {
             total = ReduceSum<keepdims=0>(x)
             shape = Shape(x)
             n = Squeeze(shape)
             steps = Range(zero, n, one)
             shifted = Add(steps, n)
             ramp = Cast<to=1>(shifted)
             y = Mul(ramp, total) }""",
        zero=0,
        one=1,
    )
    offramp.compile(model, **checks.TENSORRT, fallback_ops=["Range"]).save(tmp_path / "m.ofr")
    program = offramp.load(tmp_path / "m.ofr")
    assert checks.backends_of(program.report) == ["reference", "tensorrt"]
    for size in (5, 1, 8):
        x = np.arange(size, dtype=np.float32)
        checks.assert_same(program(x), checks.onnx_runtime(model, {"x": x}))


def test_a_part_that_the_report_names_can_be_forced_to_fall_back():
    model = models.model(
        """(float[N,2,T,8] x) => (y) { t = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, t)
            p = Softmax(s)  [mix] z = MatMul(p, x)  y = Relu(z) }"""
    )
    nodes = offramp.explain(model, **checks.TENSORRT).to_dict()["nodes"]
    (part,) = [node["name"] for node in nodes if node["op"] == "softmax"]
    assert part.startswith("mix#")
    report = offramp.explain(model, **checks.TENSORRT, fallback_nodes=[part])
    assert checks.backends_of(report) == ["reference", "tensorrt"]
