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
