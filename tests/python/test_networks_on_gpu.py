"""ResNet-50 and BERT-base on real engines, in fp32, where TF32 would show as 3e-4 or more."""

import numpy as np
import pytest

import offramp
from support import checks, exported, models

pytestmark = [checks.needs_gpu, pytest.mark.parametrize("driver", checks.drivers())]


def resnet():
    return exported.seeded("resnet50", {0: "batch"})


def bert():
    return exported.seeded("bert-base", {0: "batch", 1: "length"})


def tokens(*shape):
    return np.random.default_rng(shape).integers(30000, size=shape)


def assert_matches_the_cpu(program, path, x):
    (expected,) = checks.onnx_runtime(path, {"x": x})
    for _ in range(3):  # A direct run, a capture and a replay.
        error = checks.relative_error(program(x), expected)
        assert error <= 1e-4
    print(f"{path.stem} {x.shape}: relative error {error:.1e}")


def test_resnet(driver):
    program = offramp.compile(resnet(), **checks.TENSORRT, tensorrt_driver=driver)
    checks.assert_one_engine(program)
    for batch in (1, 3):
        assert_matches_the_cpu(program, resnet(), models.floats(batch, 3, 224, 224))


def test_one_bert_engine_serves_several_shapes(driver):
    shapes = {"x": ((1, 1), (4, 128), (8, 512))}
    program = offramp.compile(bert(), shapes=shapes, **checks.TENSORRT, tensorrt_driver=driver)
    checks.assert_one_engine(program)
    built = program.report.to_dict()["regions"]
    for shape in [(1, 128), (8, 17), (2, 384), (1, 128)]:
        assert_matches_the_cpu(program, bert(), tokens(*shape))
    assert program.report.to_dict()["regions"] == built


def test_resnet_with_a_forced_fallback(driver):
    program = offramp.compile(
        resnet(), fallback_ops=["MaxPool"], **checks.TENSORRT, tensorrt_driver=driver
    )
    first, middle, last = checks.backends_of(program.report)
    assert first == last == "tensorrt" != middle
    assert_matches_the_cpu(program, resnet(), models.floats(2, 3, 224, 224))


def test_bert_with_a_forced_fallback(driver):
    nodes = offramp.explain(bert(), **checks.TENSORRT).to_dict()["nodes"]
    softmax = [node["name"] for node in nodes if node["op"] == "softmax"][5]
    program = offramp.compile(
        bert(), fallback_nodes=[softmax], **checks.TENSORRT, tensorrt_driver=driver
    )
    assert checks.backends_of(program.report) == ["tensorrt", "reference", "tensorrt"]
    assert_matches_the_cpu(program, bert(), tokens(2, 40))
