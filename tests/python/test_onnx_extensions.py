"""ONNX nodes of other toolkits and of users. operator_cases/plugins.py has the plugins' values."""

import subprocess
import sys

import numpy as np
import pytest

import offramp
from support import checks, models
from support.models import floats

DETECTOR = """(float[N,9,4] boxes, float[N,9,2] scores) => (count, corners, best, labels) {{
    count, corners, best, labels = {}EfficientNMS_TRT<{}>(boxes, scores) }}"""
DETECTIONS = {"boxes": floats(2, 9, 4), "scores": floats(2, 9, 2)}


def detector(domain="TRT.", fields="max_output_boxes=4"):
    return models.model(DETECTOR.format(domain, fields))


@pytest.mark.parametrize("domain", ["", "TRT.", "tensorrt."])
def test_a_plugin_may_have_any_domain(domain):
    expected = offramp.compile(detector("trt.plugins.")).run(DETECTIONS)
    checks.assert_same(offramp.compile(detector(domain)).run(DETECTIONS), [*expected.values()])


def test_an_image_may_have_no_detections_and_a_program_is_saved(tmp_path):
    offramp.compile(detector()).save(tmp_path / "detector.ofr")
    feed = DETECTIONS | {"scores": DETECTIONS["scores"] - np.float32([0, 9])[:, None, None]}
    count, *others = offramp.load(tmp_path / "detector.ofr").run(feed).values()
    assert count.tolist() == [[4], [0]]
    assert not any(x[1].any() for x in others)


@pytest.mark.parametrize("target", ["cuda", "tensorrt"])
def test_no_part_of_a_detector_is_left_on_the_host(target):
    report = offramp.explain(detector(), backends=sorted({target, "cuda"})[::-1], target="sm90")
    assert set(checks.backends_of(report)) <= {"cuda", "tensorrt"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('plugin_version="7"', 'version "7" of the plugin'),
        ("max_output_boxes=0", "boxes to keep cannot be 0"),
        ("max_output_boxes=[1, 2]", "must be one number"),
        ("max_output_boxes=1.5", "must hold integers"),
        ('box_coding="corners"', "must hold numbers"),
        ("box_coding=2", "box_coding cannot be 2"),
        ("soft=1", "soft"),
    ],
)
def test_a_field_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.compile(detector(fields=fields))


def scaled(domain, declared="<float[N,3] b>"):
    return models.model(f"""(float[N,3] x) => (y) {declared} {{
        a = Neg(x) b = {domain}.Scale<factor=2.0, axes=[1, 2], mode="up", shift=float[1] {{5}}>(a)
        y = Relu(b) }}""")


def _scale(inputs, outputs, _stream, factor, axes, mode):
    assert (axes, mode) == ([1, 2], "up")
    x, shift = inputs
    outputs[0][...] = x * factor + shift


def _run_a_kernel(folder):
    with pytest.raises(offramp.Error, match=r'unsupported operator "mine\.Scale"'):
        offramp.compile(scaled("mine"))
    offramp.register_kernel("mine::Scale", _scale)
    offramp.compile(scaled("mine")).save(f"{folder}/scaled.ofr")
    program = offramp.load(f"{folder}/scaled.ofr")
    assert "custom" in checks.backends_of(program.report)
    for x in (floats(2, 3), floats(5, 3)):
        checks.assert_same([program(x)], [np.maximum(5 - 2 * x, 0)])
    for declared in ("", "<float[K,3] b>"):
        with pytest.raises(offramp.Error, match="add it to value_info"):
            offramp.compile(scaled("mine", declared))


def _replace_a_cached_operator(folder):
    model = models.model("(float[3] x) => (float[3] y) { y = Abs(x) }")
    checks.assert_same([offramp.compile(model, cache_dir=folder)(floats(3))], [abs(floats(3))])
    offramp.register_kernel("ai.onnx::Abs", lambda _inputs, outputs, _stream: outputs[0].fill(7))
    assert offramp.compile(model, cache_dir=folder)(floats(3)).tolist() == [7] * 3


def test_registered_kernels(tmp_path):
    # A registration lasts for the process.
    subprocess.run([sys.executable, __file__, tmp_path], check=True)


if __name__ == "__main__":
    _replace_a_cached_operator(sys.argv[1])
    _run_a_kernel(sys.argv[1])
