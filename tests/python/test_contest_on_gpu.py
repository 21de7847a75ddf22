"""TensorRT against the cuda back end, and the profile of each. Either may win."""

import json

import numpy as np
import onnx
import pytest

import offramp
from support import checks, command, models

pytestmark = checks.needs_gpu

W = models.floats(64, 64) / 8
X = models.floats(8, 64)
MODEL = models.model(
    "(float[8,64] x) => (y) { a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = Relu(c) }", w=W
)
NAMES = ["inner", "squash", "outer", "rectify"]
for node, name in zip(MODEL.graph.node, NAMES, strict=True):
    node.name = name


def assert_right(program):
    checks.assert_same([program(X)], [np.maximum(np.tanh(X @ W) @ W, 0)])


@pytest.mark.parametrize("driver", checks.drivers())
def test_the_verdict_has_both_times_and_is_saved(driver, tmp_path, capfd, debug_log):
    program = offramp.compile(MODEL, tensorrt_driver=driver)
    (contest,) = program.report.to_dict()["contests"]
    assert [entry["candidate"] for entry in contest["entries"]] == ["tensorrt", "cuda"]
    assert all(entry["ms"] > 0 for entry in contest["entries"])
    assert checks.backends_of(program.report) == [contest["winner"]]
    assert_right(program)
    assert all(entry["error"] < 0.01 for entry in contest["entries"])
    capfd.readouterr()

    program.save(tmp_path / "m.ofr")
    loaded = offramp.load(tmp_path / "m.ofr", tensorrt_driver=driver)
    assert loaded.report.to_dict()["contests"] == [contest]
    assert "timed tensorrt" not in capfd.readouterr().err
    assert_right(loaded)


def test_each_of_several_regions_is_contested():
    program = offramp.compile(MODEL, fallback_ops=["Tanh"])
    contests = program.report.to_dict()["contests"]
    assert [contest["nodes"] for contest in contests] == [["inner"], ["outer", "rectify"], []]
    assert_right(program)


def test_explain_says_whether_a_contest_would_decide():
    assert "would time tensorrt against cuda" in repr(offramp.explain(MODEL))
    assert offramp.explain(MODEL, reproducible=True).to_dict()["contenders"] == []


@pytest.mark.parametrize("driver", checks.drivers())
def test_an_engines_profile_names_the_models_nodes(driver, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    flags = ["--backends", "tensorrt", "--tensorrt-driver", driver, "--profile", "--json"]
    layers = json.loads(command.succeeds("bench", tmp_path / "m.onnx", *flags).stdout)["layers"]
    assert all(layer["kernel"] for layer in layers)
    assert {name for layer in layers for name in layer["nodes"]} >= {"inner", "outer"}


def test_the_winner_in_float16_is_about_as_accurate_as_eager():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    layers = [
        (nn.GroupNorm(32, 640), nn.SiLU(), nn.Conv2d(640, 640, 3, padding=1)) for _ in range(3)
    ]
    module = (
        nn.Sequential(*(x for layer in layers for x in layer)).requires_grad_(False).half().cuda()
    )
    x = torch.randn(2, 640, 16, 16).half().cuda()
    program = offramp.compile(module, example_inputs=(x,))
    ours, eager = (y.float().cpu().numpy() for y in (program(x), module(x)))
    exact = module.double()(x.double()).cpu().numpy()
    assert checks.relative_error(ours, exact) <= max(0.005, 3 * checks.relative_error(eager, exact))
    (contest,) = program.report.to_dict()["contests"]
    assert all(entry["error"] > 0 for entry in contest["entries"])


def test_the_ends_of_a_range_are_timed_too():
    model = models.model("(float[n,64] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", w=W)
    program = offramp.compile(model, shapes={"x": ((1, 64), (8, 64), (300, 64))})
    (contest,) = program.report.to_dict()["contests"]
    assert contest["sizes"] == [{"n": 8}, {"n": 1}, {"n": 300}]
    assert not any(entry["failure"] for entry in contest["entries"])


def test_with_no_range_no_call_builds_an_engine(tmp_path):
    model = models.model("(float[n,64] x) => (y) { a = MatMul(x, w) y = Tanh(a) }", w=W)
    offramp.compile(model, reproducible=True).save(tmp_path / "m.ofr")
    program = offramp.load(tmp_path / "m.ofr", no_rebuild=True)
    (region,) = program.report.to_dict()["regions"]
    assert (region["backend"], region["standby"]) == ("tensorrt", "cuda")
    for rows in (3, 5000, 5000, 5000, 64, 65, 3, 3, 5000):
        x = models.floats(rows, 64)
        checks.assert_same([program(x)], [np.tanh(x @ W)])


def test_a_repeated_block_is_timed_once():
    layer = "a{0} = MatMul(h{0}, w) b{0} = Tanh(a{0}) c{0} = Add(b{0}, h{0}) h{1} = Sin(c{0})"
    body = " ".join(layer.format(index, index + 1) for index in range(20))
    model = models.model(f"(float[8,64] h0) => (h20) {{ {body} }}", w=W / 8)
    program = offramp.compile(model)
    block, whole = program.report.to_dict()["contests"]
    assert (len(block["nodes"]), block["repeats"], whole["nodes"]) == (4, 20, [])
    assert not any(entry["failure"] for entry in block["entries"] + whole["entries"])
    checks.assert_same([program(X)], checks.onnx_runtime(model, {"h0": X}))
